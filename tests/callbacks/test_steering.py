import numpy as np
import pytest

from ppdet_lite.config import load_config
from ppdet_lite.datasets.shapes import draw_split
from ppdet_lite.engine import Trainer
from ppdet_lite.errors import ConfigError
from ppdet_lite.weights import model_arrays
from tests.engine.project import At, same_weights

CONSTANT = ("LearningRate.schedulers=[]", "log_iter=1")


def write(step, text):
    return At(step, lambda run, _: (run.folder / "steer.yml").write_text(text), "on_step_begin")


def test_a_file_changes_the_learning_rate_of_a_run_and_of_its_resume(project):
    edits = [write(1, "learning_rate_factor: 0.5"), write(3, ""), write(4, "learning_rte: 1")]
    project.interrupt(8, *CONSTANT, callbacks=[*edits, write(6, "learning_rate: 1e-3")])
    remove = At(9, lambda run, _: (run.folder / "steer.yml").unlink(), "on_step_begin")
    project.train(*CONSTANT, callbacks=[remove], resume="auto")
    values = [row["learning_rate"] for row in project.rows()]
    assert values == [0.01] * 2 + [0.005] * 5 + [0.001] * 3 + [0.01] * 2
    assert project.log().count("Did you mean 'learning_rate'?") == 1


@pytest.mark.slow
def test_overwriting_a_run_ignores_its_steering_file(project):
    project.train(*CONSTANT, callbacks=[write(1, "learning_rate: 0")])
    project.train(*CONSTANT, overwrite=True)
    assert {row["learning_rate"] for row in project.rows()} == {0.01}


@pytest.mark.slow
def test_frozen_layers_keep_their_weights_and_statistics(project):
    project.train("epoch=1", run="first")
    trainer = project.trainer("freeze=['^backbone']")
    trainer.load_weights(project.folder("first") / "model_final")
    start = model_arrays(trainer.model)
    trainer.train()
    changed = {
        name.partition(".")[0]
        for name, array in project.weights("model_final.pdema").items()
        if not np.array_equal(array, start[name])
    }
    assert changed == {"box_head", "class_head"}
    with pytest.raises(ConfigError, match="'bakbone' matches no parameter"):
        project.train("freeze=[bakbone]", run="wrong")


def test_loss_weights_change_the_total_and_not_the_logged_terms(project):
    project.train("loss_weights={loss_box: 3, loss_class: 0}", "log_iter=1")
    for row in project.rows():
        assert row["loss"] == pytest.approx(3 * row["loss_box"]) and row["loss_class"] > 0


PRUNING = (
    "pruning={sparsity: 0.75, start_epoch: 0.5, end_epoch: 2, every_steps: 2, exclude: [class]}"
)


def test_pruning_rises_gradually_and_holds_in_the_raw_and_the_ema_weights(project):
    project.train(PRUNING, "log_iter=1")
    steps = [0, 0, 0, *[0.75 * (1 - (4 / 6) ** 3)] * 2, *[0.75 * (1 - (2 / 6) ** 3)] * 2]
    assert [row["sparsity"] for row in project.rows()] == pytest.approx(steps + [0.75] * 5)
    for file in ("model_final.pdparams", "model_final.pdema"):
        zeros = {name: (array == 0).mean() for name, array in project.weights(file).items()}
        assert {name: fraction for name, fraction in zeros.items() if fraction} == {
            "backbone.conv.weight": 0.75,
            "box_head.weight": 0.75,
        }


@pytest.mark.slow
@pytest.mark.parametrize("step", [5, 9])
def test_a_pruned_run_resumes_exactly(project, step):
    project.train(PRUNING, run="uninterrupted")
    project.interrupt(step, PRUNING)
    project.train(PRUNING, resume="auto")
    assert same_weights(project.weights(), project.weights(run="uninterrupted"))


@pytest.fixture
def small_ppyoloe(tmp_path):
    draw_split(tmp_path, "train", 4)
    data = {"dataset_dir": str(tmp_path), "anno_path": "train.json", "image_dir": "train"}
    reader = [
        "Decode",
        {"Resize": {"target_size": [64, 64], "keep_ratio": False}},
        "NormalizeImage",
    ]
    return load_config("ppyoloe_plus_s").override(
        {"TrainDataset": data, "EvalDataset": data, "save_dir": str(tmp_path), "class_names": None}
        | {"epoch": 1, "eval_size": [64, 64], "width_mult": 0.125, "worker_num": 0}
        | {"TrainReader": {"batch_size": 2, "sample_transforms": reader, "batch_transforms": []}}
        | {"depth_mult": 0.1, "compute_threads": 1, "plot_results": False}
    )


@pytest.mark.slow
@pytest.mark.needs("paddle3")
def test_sparsity_holds_in_an_export_that_fuses_repvgg_blocks(small_ppyoloe, tmp_path):
    from onnx import load, numpy_helper

    trainer = Trainer(small_ppyoloe.override({"pruning.sparsity": 0.5}))
    trainer.train()
    graph = load(trainer.export(tmp_path / "export", format="onnx") / "model.onnx").graph
    constants = [node.attribute[0].t for node in graph.node if node.op_type == "Constant"]
    arrays = map(numpy_helper.to_array, [*graph.initializer, *constants])
    kernels = [one for one in arrays if one.ndim == 4 and one.shape[1] > 1 and one.shape[2] == 3]
    assert len(kernels) > 20 and min((kernel == 0).mean() for kernel in kernels) >= 0.5


@pytest.mark.slow
def test_to_static_gives_the_same_training_and_leaves_a_dynamic_model(project):
    options = ("Toy.plain=true", "OptimizerBuilder.optimizer.type=Momentum")
    project.train(*options, run="dynamic", validate=True)
    kinds = []
    probe = At(1, lambda run, _: kinds.append(type(run.model.backbone.forward).__name__))
    trainer = project.trainer(*options, "to_static=true")
    trainer.register_callbacks([probe])
    trainer.train(validate=True)
    assert "StaticFunction" in kinds[0]
    assert type(trainer.model.backbone.forward).__name__ == "method"
    for name, array in project.weights(run="dynamic").items():
        np.testing.assert_allclose(project.weights()[name], array, atol=1e-5)


@pytest.mark.slow
def test_to_static_trains_a_real_detector(small_ppyoloe):
    results = []
    for to_static in (False, True):
        trainer = Trainer(small_ppyoloe.override({"to_static": to_static, "print_flops": True}))
        results.append(trainer.train(validate=True, overwrite=True).result)
    assert results[1].losses == pytest.approx(results[0].losses, rel=0.01)
    assert results[1].gradient_norm == pytest.approx(results[0].gradient_norm, rel=0.05)


@pytest.mark.parametrize("option", ["freeze=['(']", "pruning={sparsity: 0.5, exclude: ['(']}"])
def test_a_malformed_pattern_is_refused(project, option):
    with pytest.raises(ConfigError, match="regular expression"):
        project.train(option)
