"""What changes by default on a GPU: the precision, cuDNN's search and the batch size."""

import json
from unittest import mock

import numpy as np
import paddle
import pytest
from paddle import nn

import ppdet_lite
from ppdet_lite.autoconfig.recipe import Machine
from ppdet_lite.config import Workspace, bundled_configs, load_config, parse_yaml
from ppdet_lite.config.settings import AmpSettings
from ppdet_lite.errors import ConfigError
from ppdet_lite.hardware import cudnn
from ppdet_lite.hardware.precision import Precision, for_card
from ppdet_lite.hardware.strategy import Strategy
from ppdet_lite.jobs.batch_trial import largest_batch_size
from ppdet_lite.transforms.sizes import has_fixed_size
from ppdet_lite.weights import model_arrays
from tests.engine import toy
from tests.engine.project import same_weights
from tests.optim.test_optimizer import TYPES, build

SEARCH, DETERMINISTIC = "FLAGS_cudnn_exhaustive_search", "FLAGS_cudnn_deterministic"


@pytest.mark.slow
def test_every_bundled_config_uses_amp_on_a_gpu():
    assert {load_config(name)["amp"] for name in bundled_configs()} == {"auto"}


def test_auto_changes_nothing_on_a_cpu(project):
    project.train("use_gpu=false", "epoch=1", run="plain")
    project.train("use_gpu=false", "epoch=1", "amp=auto")
    assert same_weights(project.weights(), project.weights(run="plain"))
    assert "AMP" not in project.log()


@pytest.mark.parametrize(
    ("amp", "name", "capability", "used", "warns"),
    [
        ("auto", "Tesla T4", (7, 5), "auto", False),
        ("auto", "NVIDIA RTX A4000", (8, 6), "auto", False),
        ("auto", "NVIDIA GeForce GTX 1660 Ti", (7, 5), False, False),
        ("auto", "Quadro T2000", (7, 5), False, False),
        ("auto", "Tesla P100", (6, 0), False, False),
        (True, "NVIDIA GeForce GTX 1660 Ti", (7, 5), True, False),
        (True, "Tesla P100", (6, 0), False, True),
    ],
)
def test_amp_suits_the_card(amp, name, capability, used, warns, caplog):
    assert for_card(AmpSettings(amp), name, capability).amp == used
    assert ("Using float32" in caplog.text) == warns


def test_bfloat16_is_refused_on_a_card_without_it():
    settings = AmpSettings(True, amp_dtype="bfloat16")
    assert for_card(settings, "A100", (8, 0)) == settings
    with pytest.raises(ConfigError, match=r"T4 lacks.*amp_dtype=float16"):
        for_card(settings, "T4", (7, 5))
    assert not for_card(AmpSettings("auto", amp_dtype="bfloat16"), "T4", (7, 5)).amp


@pytest.mark.parametrize("kind", TYPES)
def test_o2_is_refused_where_the_optimizer_has_no_kernel(kind):
    def is_refused(level, dtype, master_grad):
        model = nn.Linear(1, 1)
        optimizer = build(model, optimizer={"type": kind})
        with mock.patch.multiple(paddle.amp, GradScaler=mock.DEFAULT, decorate=lambda **_: (0, 0)):
            precision = Precision(AmpSettings(True, level, dtype, master_grad=master_grad), True)
            try:
                precision.decorate(model, optimizer)
            except ConfigError as error:
                assert "amp_level=O1" in str(error) and "AdamW" in str(error)
                return True
        return False

    assert not is_refused("O1", "bfloat16", True) and not is_refused("O2", "float16", False)
    assert is_refused("O2", "bfloat16", False) == (kind in ("Momentum", "RMSProp"))
    assert is_refused("O2", "float16", True) == (kind in ("SGD", "RMSProp"))


@pytest.mark.parametrize(
    ("amp", "level", "is_mixed"), [("auto", "O1", False), ("auto", "O2", True), (True, "O1", True)]
)
def test_auto_evaluates_in_float32_unless_the_weights_are_half(amp, level, is_mixed):
    precision, model = Precision(AmpSettings(amp, level, "bfloat16"), True), nn.Linear(1, 1)
    with mock.patch.multiple(paddle.amp, auto_cast=mock.DEFAULT, decorate=lambda **_: (0, 0)) as m:
        precision.decorate(model, build(model, optimizer={"type": "AdamW"}))
        precision.inference_autocast()
    assert m["auto_cast"].called == is_mixed


@pytest.mark.slow
@pytest.mark.parametrize(
    ("before", "now", "amp"),
    [
        ([], [], False),
        (["amp=true"], [], True),
        (["amp=auto"], [], "auto"),
        ([], ["amp=auto"], "auto"),
    ],
)
def test_a_resume_keeps_its_precision_when_the_default_has_changed(project, before, now, amp):
    project.interrupt(1, *before)
    project.config_file.write_text(project.config_file.read_text() + "amp: auto\n")
    trainer = project.trainer(*now)
    trainer.resume_weights("auto")
    assert trainer.settings.amp.amp == amp
    assert trainer.hardware.precision.settings.amp in (amp, False)
    trainer.train()
    assert ("no longer exact" in project.log()) == bool(now)


RESIZE = "Resize: {target_size: [32, 32]}"


@pytest.mark.parametrize(
    ("reader", "is_fixed"),
    [
        (f"sample_transforms: [RandomCrop: {{}}, {RESIZE}, NormalizeImage: {{}}]", True),
        (f"sample_transforms: [{RESIZE}, RandomCrop: {{}}]", False),
        ("sample_transforms: [Resize: {target_size: [32, 32], keep_ratio: true}]", False),
        ("sample_transforms: [RandomFlip: {}]", False),
        ("batch_transforms: [BatchRandomResize: {target_size: [32], keep_ratio: false}]", True),
        (
            "batch_transforms: [BatchRandomResize: {target_size: [32, 64], keep_ratio: false}]",
            False,
        ),
        (
            f"sample_transforms: [{RESIZE}], transform_schedulers: [Resize: {{stop_epoch: 1}}]",
            False,
        ),
    ],
)
def test_a_fixed_size_is_recognised(reader, is_fixed):
    config = parse_yaml(f"TrainReader: {{{reader}}}", "a test")
    assert has_fixed_size(Workspace(config).create("TrainReader").pipeline, 3) == is_fixed


@pytest.mark.parametrize(
    ("flags", "variable", "searches"),
    [
        ({}, None, True),
        ({SEARCH: True}, None, True),
        ({DETERMINISTIC: True}, None, False),
        ({}, "0", False),
    ],
)
def test_the_users_cudnn_flags_win_and_are_restored(monkeypatch, flags, variable, searches):
    flags = {SEARCH: False, DETERMINISTIC: False} | flags
    before = dict(flags)
    monkeypatch.setattr(paddle, "get_flags", lambda names: {name: flags[name] for name in names})
    monkeypatch.setattr(paddle, "set_flags", flags.update)
    monkeypatch.setenv(SEARCH, variable) if variable else monkeypatch.delenv(SEARCH, raising=False)
    with pytest.raises(KeyError), cudnn.algorithm_search():
        assert flags[SEARCH] == searches
        raise KeyError
    assert flags == before


def test_the_search_runs_with_or_without_cudnn_in_the_build():
    with cudnn.algorithm_search():
        is_on = paddle.is_compiled_with_cuda() and paddle.get_flags(SEARCH)[SEARCH]
    assert is_on == paddle.is_compiled_with_cuda()


@pytest.fixture
def card(monkeypatch):
    """A GPU with room for `card.pixels` pixels in a step."""
    card, loss = mock.Mock(pixels=1 << 30, shapes=[]), toy.Toy.loss

    def limited(model, batch):
        size, _, height, width = batch.images.image.shape
        card.shapes.append((size, height, width, batch.targets.boxes.shape[1]))
        if size * height * width > card.pixels:
            raise MemoryError
        return loss(model, batch)

    monkeypatch.setattr(toy.Toy, "loss", limited)
    monkeypatch.setattr(Machine, "detect", lambda config: Machine(on_gpu=True))
    return card


@pytest.mark.slow
def test_the_trial_uses_the_largest_size_and_the_most_crowded_image(project, card):
    labels = json.loads((project.data / "train.json").read_text())
    labels["annotations"] += [labels["annotations"][5] | {"id": 100 + n} for n in range(6)]
    (project.data / "train.json").write_text(json.dumps(labels))
    card.pixels = 5 * 48 * 48
    assert largest_batch_size(project.trainer("TrainReader.batch_size=16")) == 4
    assert card.shapes == [(size, 48, 48, 7) for size in (16, 8, 4, 4)]


@pytest.mark.slow
def test_the_trial_leaves_no_trace_and_all_ranks_take_the_smallest_size(project, monkeypatch):
    trainer = project.trainer()
    weights, state = model_arrays(trainer.model), np.random.get_state()[1].copy()
    paddle.seed(1)
    drawn = paddle.rand([2]).numpy()
    paddle.seed(1)
    monkeypatch.setattr(Strategy, "gather", lambda self, value: [value, 3])
    assert largest_batch_size(trainer) == 3
    assert same_weights(model_arrays(trainer.model), weights)
    assert all(parameter.grad is None for parameter in trainer.model.parameters())
    np.testing.assert_equal([np.random.get_state()[1], paddle.rand([2]).numpy()], [state, drawn])


def test_a_trial_that_fails_for_another_reason_keeps_the_batch_size(project, monkeypatch, caplog):
    monkeypatch.setattr(toy.Toy, "__deepcopy__", mock.Mock(side_effect=TypeError("no")), False)
    assert largest_batch_size(project.trainer()) == 4
    assert "trial step failed" in caplog.text


@pytest.mark.slow
def test_data_fits_the_batch_and_keeps_it_unless_the_user_states_one(project, card):
    text = project.config_file.read_text().replace("  batch_size: 4\n", "")
    project.config_file.write_text(text)

    def train(run, **options):
        card.shapes.clear()
        with mock.patch("ppdet_lite.autoconfig.recipe.Recipe._config_batch", 8):
            model = ppdet_lite.load(project.config_file)
            model.train(
                project.data, validate=False, epoch=1, save_dir=project.root / run, **options
            )
        return load_config(project.folder(run) / "config.yml").TrainReader.batch_size

    card.pixels = 3 * 48 * 48
    assert train("small") == 2
    assert "limits the batch to 2" in project.log("small")
    card.pixels = 1 << 30
    assert train("small", resume=True) == 2 and not card.shapes
    assert train("stated", TrainReader={"batch_size": 8}) == 8 and len(card.shapes) == 2
    assert train("large") == 4
