import logging

import pytest
from paddle.optimizer import lr

import ppdet_lite.optim  # noqa: F401
from ppdet_lite.config import Workspace, load_config
from ppdet_lite.errors import ConfigError
from tests.optim.toys import create

WARM = {"name": "LinearWarmup", "steps": 4, "start_factor": 0.2}


def schedule(*schedulers, epoch=10, batch=None, **section):
    section = {"base_lr": 1.0, "schedulers": schedulers} | section
    return create("LearningRate", epoch=epoch, LearningRate=section)(10, batch)


def at(lr_at, *steps):
    return pytest.approx([lr_at(step) for step in steps], abs=1e-12)


def test_cosine_spans_the_run_after_the_warmup_and_then_holds():
    lr_at = schedule({"name": "CosineDecay"}, WARM)
    assert at(lr_at, 0, 2, 4, 36, 52) == [0.2, 0.6, 1, 0.75, 0.5]
    assert 0 < lr_at(99) == lr_at(10**9) < 0.001


def test_cosine_without_warmup_equals_paddles():
    lr_at = schedule({"name": "CosineDecay", "use_warmup": False, "min_lr_ratio": 0.1}, WARM)
    reference = lr.CosineAnnealingDecay(1.0, 100, 0.1)
    for step in range(100):
        assert lr_at(step) == pytest.approx(reference())
        reference.step()


def test_a_cosine_may_start_flat():
    lr_at = schedule({"name": "CosineDecay", "flat_epochs": "60%"}, WARM)
    assert at(lr_at, 4, 59, 60, 80) == [1, 1, 1, 0.5]


def test_exponential_warmup_and_a_last_plateau():
    decay = {"name": "CosineDecay", "min_lr_ratio": 0.2, "last_plateau_epochs": "20%"}
    lr_at = schedule(decay, {"name": "ExpWarmup", "epochs": 2})
    assert at(lr_at, 0, 10, 20, 50, 80, 99) == [0, 0.25, 1, 0.6, 0.2, 0.2]


@pytest.mark.parametrize(
    ("keys", "levels"),
    [
        ({"gamma": 0.5}, [1, 0.5, 0.05]),
        ({"gamma": [0.5, 0.25]}, [1, 0.5, 0.25]),
        ({"values": [3, 2, 1]}, [3, 2, 1]),
    ],
)
def test_piecewise(keys, levels):
    lr_at = schedule(WARM, {"name": "PiecewiseDecay", "milestones": [6, "85%"], **keys})
    first, second, third = levels
    assert at(lr_at, 0, 59, 60, 84, 85) == [first * 0.2, first, second, second, third]


def test_epochs_first():
    assert at(schedule(WARM | {"epochs": 1}), 5, 99) == [0.6, 1]
    assert at(schedule(WARM | {"epochs": 1, "epochs_first": False}), 2) == [0.6]


def test_restarts_stay_on_their_epochs():
    lr_at = schedule({"name": "CosineRestarts", "period_epochs": 2}, WARM)
    assert at(lr_at, 4, 12, 20, 30, 40) == [1, 0.5, 1, 0.5, 1]
    lr_at = schedule({"name": "CosineRestarts", "period_epochs": 2, "period_mult": 2, "gamma": 0.5})
    assert at(lr_at, 0, 20, 40, 60) == [1, 0.5, 0.25, 0.25]


def test_one_cycle():
    values = list(map(schedule({"name": "OneCycle"}), range(120)))
    assert [values[0], values[30], values[99], values[119]] == pytest.approx([0.04, 1, 1e-4, 1e-4])
    assert values[:31] == sorted(values[:31])
    assert values[30:] == sorted(values[30:], reverse=True)


def test_the_learning_rate_scales_only_with_a_reference_batch_size(caplog):
    caplog.set_level(logging.INFO, "ppdet_lite")
    assert schedule(batch=8, base_lr=0.3)(5) == 0.3
    assert not caplog.text
    assert at(schedule(WARM, batch=8, reference_batch_size=32), 0, 5) == [0.05, 0.25]
    assert "Learning rate 0.25" in caplog.text


@pytest.mark.parametrize(
    ("scheduler", "warning"),
    [
        ({"name": "CosineDecay", "max_epochs": 6}, "near zero from epoch 6"),
        ({"name": "CosineDecay", "max_epochs": 300}, "hardly decays"),
        ({"name": "CosineDecay", "last_plateau_epochs": 15}, "lowest learning rate"),
        ({"name": "PiecewiseDecay", "milestones": [80, 110]}, "never decays"),
        ({"name": "PiecewiseDecay", "milestones": [1, 2]}, "Most of the run"),
        ({"name": "LinearWarmup", "steps": 300}, "300 steps, and the whole run has 100"),
    ],
)
def test_a_schedule_made_for_another_length_warns(caplog, scheduler, warning):
    lr_at = schedule(scheduler)
    assert warning in caplog.text
    assert all(0 <= lr_at(step) <= 1 for step in range(100))


@pytest.mark.parametrize(
    ("schedulers", "message"),
    [
        ([{"name": "CosineDecay", "max_epoch": 3}], "Did you mean 'max_epochs'"),
        ([{"name": "CosineDecay", "max_epochs": 0}], "above 0"),
        ([{"name": "CosineDecay", "max_epochs": -1}], "at least 0"),
        ([{"name": "PiecewiseDecay", "milestones": [9, 3]}], "rising"),
        ([{"name": "PiecewiseDecay", "milestones": [3]}], "1 milestones"),
        ([{"name": "PiecewiseDecay", "values": [1]}], "3 values"),
        ([{"name": "OneCycle"}, WARM], "Remove the warm-up"),
        ([WARM, WARM], "at most one"),
    ],
)
def test_invalid_schedulers_are_refused(schedulers, message):
    with pytest.raises(ConfigError, match=message):
        schedule(*schedulers)


@pytest.mark.needs("shared")
@pytest.mark.parametrize(
    "name", ["picodet_s_320_coco_lcnet", "rtdetrv2_r18vd_120e_coco", "detr_r50_1x_coco"]
)
def test_paddledetections_configs_build_without_a_warning(shared, caplog, name):
    workspace = Workspace(load_config(next(shared.glob(f"upstream-configs/**/{name}.yml"))))
    caplog.clear()
    assert workspace.create("LearningRate")(1000)(2000) > 0
    assert workspace.create("OptimizerBuilder").optimizer.type in ("Momentum", "AdamW")
    assert not caplog.text
