"""Config files, their bases and `-o`, as far as a first step and an evaluation."""

import pytest
import yaml

from ppdet_lite.config import dump_yaml, load_config
from ppdet_lite.config.settings import SETTING_KEYS
from ppdet_lite.engine import StopTraining, Trainer
from tests.engine import toy
from tests.engine.project import At
from tests.fuzzing.mutation import TOKENS, VALUES, fuzz, fuzz_files

pytestmark = pytest.mark.slow

BY_HAND = """\
_BASE_: [toy.yml, shapes]
size: &size [64, 64]
eval_size: *size
epoch: 10
LearningRate:
  schedulers:
    - !PiecewiseDecay {gamma: 0.1, milestones: [50%, 8]}
    - !LinearWarmup
      steps: 1e2
TrainReader: {<<: {batch_size: 2}, mixup_epoch: -1}
"""
# These choose what the machine does: its processes, its files and its network.
SAFE = ("worker_num=0", "compute_threads=1", "save_dir=output", "filename=toy", "mirror=null")
NOT_RUN = {"output_eval", "vdl_log_dir", "watchdog_minutes", "fleet", "to_static"}


@pytest.fixture(autouse=True)
def toy_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return toy.write_project(tmp_path)


def stop(*_):
    raise StopTraining("one step")


def take_a_step(file, *overrides):
    trainer = Trainer(load_config(file, [*overrides, *SAFE]), "train")
    trainer.register_callbacks([At(1, stop)])
    trainer.train(validate=True, overwrite=True)


def check(file, *overrides):
    dump_yaml(Trainer(load_config(file, overrides), "train").cfg)


def test_a_file_with_bases_anchors_and_tags(tmp_path):
    def read(data):
        (tmp_path / "own.yml").write_bytes(data)
        check("own.yml")

    fuzz(read, [BY_HAND.encode()], inputs=10)


def test_a_file_that_trains(toy_file):
    fuzz_files(lambda: take_a_step(toy_file), [toy_file], inputs=6)


def test_overrides(toy_file):
    keys = {key for key, _, _ in load_config(toy_file).leaves()} | SETTING_KEYS
    keys |= {"Toy", "Toy.plain", "LearningRate", "TrainReader", "TrainDataset", "_BASE_"}
    texts = [yaml.safe_dump(value, default_flow_style=True) for value in VALUES]
    texts += [token.decode(errors="surrogateescape") for token in TOKENS]

    def override(_, rng):
        return f"{rng.choice(sorted(keys))}={rng.choice(texts)}"

    def read(text):
        key = text.partition("=")[0]
        is_run = key not in NOT_RUN and not any(one.startswith(f"{key}=") for one in SAFE)
        (take_a_step if is_run else check)(toy_file, text)

    fuzz(read, ["epoch=1"], [override], inputs=6)
