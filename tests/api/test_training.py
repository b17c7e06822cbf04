import os
import pickle
import signal
import sys

import albumentations as A
import numpy as np
import pytest

import ppdet_lite
from ppdet_lite import UserError
from ppdet_lite.checkpoint import read_weights
from ppdet_lite.config import register
from ppdet_lite.engine import Callback
from ppdet_lite.transforms import RandomFlip
from tests.engine.launching import run
from tests.engine.project import ROOT, At, Counter, same_weights

UNAUGMENTED = {
    "sample_transforms": [{"Decode": {}}],
    "batch_transforms": [{"NormalizeImage": {"norm_type": "none"}}, {"Permute": {}}],
}


class Batches(Callback):
    def on_train_begin(self, state):
        self.images, self.boxes = [], []

    def on_step_end(self, state):
        self.images.append(state.batches[0].images.image.numpy())
        self.boxes.append(state.batches[0].targets.boxes.numpy())


@register
class NamedInConfig(Callback):
    def on_train_end(self, state):
        (self.run.folder / "called").touch()


@pytest.fixture
def model(project, monkeypatch):
    monkeypatch.setattr("ppdet_lite.stopping._BURST_SECONDS", 0)
    return ppdet_lite.load(project.config_file, epochs=2)


def interrupt(model, **options):
    with pytest.raises(SystemExit):
        model.train(callbacks=[At(3, lambda *_: os.kill(os.getpid(), signal.SIGTERM))], **options)


def final(folder):
    return read_weights(folder / "model_final").arrays


def test_a_model_and_its_folder_have_the_runs_results(trained, model):
    best = max(trained.rows("eval"), key=lambda row: row["bbox_ap"])
    assert model.run is None
    for one in (trained.model, ppdet_lite.load(trained.folder())):
        assert one.run.folder == trained.folder()
        assert one.run.best_scores["bbox_ap"] == best["bbox_ap"]
        assert one.run.best_epoch == best["epoch"]
        assert [row["step"] for row in one.run.history] == [row["step"] for row in trained.rows()]
        assert one.run.report == trained.folder() / "eval_report.html"
    assert pickle.loads(pickle.dumps(trained.model)).run == trained.model.run


@pytest.mark.slow
def test_each_call_starts_a_numbered_run_from_the_same_weights(project, model, caplog):
    caplog.set_level("INFO")
    first = model.train(project.data)
    before = first.read_bytes()
    second = model.train()
    assert (first.parent.name, second.parent.name) == ("toy", "toy_2")
    assert model.run.folder == second.parent and f"goes to {second.parent}" in caplog.text
    assert first.read_bytes() == before and same_weights(final(first.parent), final(second.parent))

    again = ppdet_lite.load(project.config_file)
    interrupt(again, data=project.data, epochs=2)
    with pytest.raises(UserError, match=r'toy_3 is unfinished.* name="toy_3"'):
        ppdet_lite.load(project.config_file).train(project.data, resume=True)
    third = again.train(resume=True).parent
    assert third.name == "toy_3" and same_weights(final(third), final(first.parent))
    assert "later run" not in caplog.text
    assert ppdet_lite.load(project.config_file).train(project.data, resume=True, epochs=2) == first
    assert "later run" in caplog.text
    assert model.train(epochs=1, overwrite=True).parent == first.parent


def test_callbacks_run_and_a_quiet_run_prints_nothing_but_logs_everything(project, model, capfd):
    counter = Counter()
    model.train(callbacks=[counter, "NamedInConfig"], verbose=False, eval_report=True)
    assert counter.steps == 8 and (project.folder() / "called").exists()
    assert capfd.readouterr() == ("", "")
    assert "Epoch: [1]" in project.log() and "Finished" in project.log()


def test_verbose_also_applies_to_the_programs_handlers(model, caplog):
    caplog.set_level("INFO")
    model.train(epochs=1, verbose=False)
    assert not caplog.records
    model.evaluate()
    assert caplog.records


@pytest.mark.slow
@pytest.mark.parametrize("flip", [RandomFlip(prob=1), A.HorizontalFlip(p=1)])
def test_boxes_follow_a_flip(model, flip):
    plain, flipped = Batches(), Batches()
    for batches, augment in (plain, None), (flipped, [flip]):
        options = {"epochs": 1, "validate": False, "TrainReader": UNAUGMENTED}
        model.train(augment=augment, callbacks=[batches], **options)
    np.testing.assert_array_equal(flipped.images, np.flip(plain.images, -1))
    mirrored = np.array(plain.boxes)[..., [2, 1, 0, 3]] * [-1, 1, -1, 1] + [32, 0, 32, 0]
    np.testing.assert_allclose(flipped.boxes, mirrored, atol=1e-4)


@pytest.mark.slow
def test_a_run_with_albumentations_resumes_to_the_same_bits(project, model, caplog):
    options = {"augment": [A.HorizontalFlip(), A.Blur(blur_limit=5)], "validate": False}
    whole = final(model.train(**options, worker_num=2).parent)
    assert not same_weights(final(model.train(validate=False).parent), whole)
    interrupt(model, **options, name="again")
    assert same_weights(final(model.train(**options, resume=True).parent), whole)
    interrupt(model, **options, name="stored")
    stored = ppdet_lite.load(project.folder().with_name("stored"))
    assert same_weights(final(stored.train(resume=True, validate=False).parent), whole)
    assert "no longer exact" not in caplog.text
    interrupt(model, **options, name="other")
    model.train(augment=[A.VerticalFlip()], resume=True, validate=False)
    assert "TrainReader.augment from" in caplog.text and "no longer exact" in caplog.text


@pytest.mark.slow
def test_a_resume_from_the_folder_keeps_a_stated_limit_of_nms(project, model, monkeypatch, caplog):
    limit = {"TestReader.batch_size": 3}  # the toy has no NMS, so this key stands for its limit
    monkeypatch.setattr("ppdet_lite.autoconfig.data_fit.raised_nms_limits", lambda *_: limit)
    caplog.set_level("INFO")
    interrupt(model, TestReader={"batch_size": 2})
    ppdet_lite.load(project.folder()).train(resume=True)
    assert "is raised to" not in caplog.text
    ppdet_lite.load(project.folder()).train(epochs=1)
    assert "is raised to" in caplog.text


@pytest.mark.slow
def test_a_function_is_not_stored_so_a_resume_needs_it_again(project, model):
    def darken(sample, context):
        sample.image[:] //= context.choose([1, 2])
        return sample

    whole = final(model.train(augment=[darken], name="whole").parent)
    interrupt(model, augment=[darken])
    stopped = ppdet_lite.load(project.folder())
    assert len(stopped(project.data / "val_0.png", 0)) == 1
    with pytest.raises(UserError, match="'darken' as a Python object"):
        stopped.train(resume=True)
    assert same_weights(final(stopped.train(resume=True, augment=[darken]).parent), whole)


@pytest.mark.slow
def test_albumentations_does_not_look_for_an_update(tmp_path):
    program = f"""
import os, sys, types
sys.path.insert(0, {str(ROOT)!r})
os.environ.pop("NO_ALBUMENTATIONS_UPDATE", None)
check = sys.modules["albumentations.check_version"] = types.ModuleType("check_version")
check.check_for_updates = lambda: sys.exit("it looked for an update")
from ppdet_lite.transforms.albumentations import Albumentations
assert "albumentations" not in sys.modules
Albumentations(["Blur"])
"""
    finished = run([sys.executable, "-c", program], tmp_path)
    assert finished.status == 0, finished.ending


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"callbacks": [Counter]}, "objects of a subclass"),
        ({"callbacks": print}, "objects of a subclass"),
        ({"augment": [A.Blur]}, r"Write Blur\(\)"),
        ({"augment": [3]}, "int is not a transform"),
        ({"augment": True}, "bool is not a transform"),
        ({"augment": ["RandomFlipp"]}, "Did you mean 'RandomFlip'"),
    ],
)
def test_mistakes_are_named_before_a_folder_is_made(project, model, options, message):
    with pytest.raises(UserError, match=message):
        model.train(**options)
    assert not project.folder().exists()
