import json
import random
import shutil
import sys

import numpy as np
import pytest
from PIL import Image

import ppdet_lite
from ppdet_lite import UserError
from ppdet_lite.checkpoint import read_weights
from ppdet_lite.cli import main
from ppdet_lite.columns import Masks
from ppdet_lite.columns.masks import encode_mask
from ppdet_lite.structures import Detections
from ppdet_lite.tasks import InstanceSegmentation
from tests.engine.launching import run
from tests.engine.project import ROOT, same_weights
from tests.needs import require


def report_in(folder):
    return json.loads((folder / "eval_report.json").read_text())


def test_training_leaves_the_model_with_its_best_weights_and_their_report(trained, tmp_path):
    assert trained.best == trained.folder() / "best_model.pdparams"
    assert sorted(trained.model.names) == ["blue", "red"]
    evaluation = trained.model.evaluate(eval_report=True)
    assert evaluation["bbox_ap"] == max(row["bbox_ap"] for row in trained.rows("eval")) > 0.1
    assert evaluation.report.resolve() == tmp_path / "eval_report.html"
    assert report_in(tmp_path)["classes"] == report_in(trained.folder())["classes"]
    assert len(trained.model.evaluate(split="train").detections) == 16


def test_a_path_an_array_and_a_pil_image_give_the_same_result(trained):
    model, path = ppdet_lite.load(trained.best.with_suffix("")), trained.images[0]
    expected = model.predict(str(path), threshold=0).to_numpy()
    assert expected.shape == (1, 6)
    with Image.open(path) as image:
        pixels = np.array(image)
        for several in ([path, image, pixels], pixels[None], iter([path])):
            for result in model.predict(several, 0):
                np.testing.assert_array_equal(result.to_numpy(), expected)
        np.testing.assert_array_equal(model.predict(image, 0).boxes, expected[:, :4])
    assert model.predict(pixels, threshold=1).to_numpy().shape == (0, 6)
    assert model.predict([]) == []
    assert len(list(model.stream(trained.data))) == 23


def test_a_result_draws_all_detections_above_its_threshold_and_has_masks():
    mask = encode_mask(np.ones((2, 3)), 20, 30)
    found = Detections(
        0, np.float32([[1, 1, 9, 9]]), np.float32([0.3]), np.array([0]), {"masks": Masks.of([mask])}
    )
    result = ppdet_lite.Result(
        found, (), None, np.zeros((20, 30, 3), np.uint8), InstanceSegmentation()
    )
    assert not result.draw().any()
    assert result.above(0.2).draw().any()
    assert result.masks.sum() == 6 and result.above(0.4).masks.shape == (0, 20, 30)


@pytest.mark.slow
def test_an_onnx_export_predicts_and_evaluates_without_paddle(trained, tmp_path):
    require("paddle3")
    folder = trained.model.export(tmp_path, format="onnx")
    program = f"""
import json, sys
sys.path.insert(0, {str(ROOT)!r})
sys.modules["paddle"] = None
import ppdet_lite
ppdet_lite.load({str(trained.best)!r})
model = ppdet_lite.load({str(folder)!r}, compute_threads=1)
ap = model.evaluate({str(trained.data)!r})["bbox_ap"]
print(json.dumps([model.names, ap, model.predict({str(trained.images[0])!r}, 0).boxes.tolist()]))
"""
    finished = run([sys.executable, "-c", program], tmp_path)
    assert finished.status == 0, finished.ending
    names, ap, boxes = json.loads(finished.output.splitlines()[-1])
    assert names == trained.model.names
    assert ap == report_in(tmp_path)["metrics"]["bbox_ap"]
    assert ap == pytest.approx(trained.model.evaluate()["bbox_ap"], abs=1e-3)
    np.testing.assert_allclose(boxes, trained.model.predict(trained.images[0], 0).boxes, atol=0.01)
    with pytest.raises(UserError, match="cannot be trained"):
        ppdet_lite.load(folder).train()
    with pytest.raises(UserError, match="data=PATH"):
        ppdet_lite.load(folder).evaluate()


@pytest.mark.slow
def test_training_starts_from_the_loaded_weights(trained, tmp_path):
    model = ppdet_lite.load(trained.best, worker_num=0, compute_threads=1)
    frozen = {"LearningRate": {"base_lr": np.float32(1e-12)}, "use_ema": False}
    final = model.train(validate=False, epoch=1, save_dir=tmp_path, **frozen)
    assert final == tmp_path / "toy" / "model_final.pdparams"
    before, after = (read_weights(file).arrays["box_head.weight"] for file in (trained.best, final))
    np.testing.assert_allclose(after, before, atol=1e-6)


def test_the_programs_random_state_is_unchanged(project):
    before = random.getstate(), np.random.get_state()
    model = ppdet_lite.load(project.config_file)
    model.train(epoch=1)
    model.evaluate()
    model.predict(project.data / "val_0.png")
    np.testing.assert_equal((random.getstate(), np.random.get_state()), before)


def test_the_same_call_resumes(project):
    project.train(run="whole")
    project.interrupt(5)
    ppdet_lite.load(project.config_file).train(resume=True, validate=False)
    assert same_weights(project.weights(), project.weights(run="whole"))


@pytest.mark.slow
def test_the_report_describes_a_best_model_from_before_the_resume(project):
    options = "eval_report=true", "best_metric=mine"
    project.interrupt(6, *options, scores=[9])
    assert not (project.folder() / "eval_report.html").exists()
    project.train(*options, resume="auto", scores=[1, 2])
    first, *_, last = (row["bbox_ap"] for row in project.rows("eval"))
    assert report_in(project.folder())["metrics"]["bbox_ap"] == pytest.approx(first)
    assert first != last


@pytest.mark.slow
def test_commands_need_only_the_weights_after_the_data_has_moved(project, capsys):
    model = ppdet_lite.load(project.config_file)
    weights = shutil.copy(model.train(data=project.data, epoch=2), "mine.pdparams")
    ap, names = model.evaluate()["bbox_ap"], model.names
    moved = project.data.rename(project.root / "moved")
    project.config_file.unlink()
    shutil.rmtree(project.folder())
    given = ["-o", f"weights={weights}", "eval_report=true", "worker_num=0", "compute_threads=1"]
    assert main(["infer", *given, "--infer_img", str(moved / "val_0.png")]) == 0
    assert main(["export", *given]) == 0
    [exported] = (project.root / "output_inference").iterdir()
    assert ppdet_lite.load(exported).names == names
    assert main(["eval", *given]) == 2
    assert "--data" in capsys.readouterr().err
    for how in ([], ["--json_eval"], ["--model_dir", str(exported)]):
        (project.root / "eval_report.json").unlink(missing_ok=True)
        assert main(["eval", *given, "--data", str(moved), *how]) == 0
        assert report_in(project.root)["metrics"]["bbox_ap"] == pytest.approx(ap, abs=1e-3)


def test_fine_tuning_needs_no_config_and_loads_the_named_weights(trained, capsys):
    quick = ["epoch=1", "worker_num=0", "compute_threads=1", "plot_results=false"]
    weights = json.dumps(str(trained.best))
    for key in ("weights", "pretrain_weights"):
        assert main(["train", "-o", f"{key}={weights}", f"save_dir={key}", *quick]) == 0
        assert "Loaded 9 of the model's 9 tensors" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda toy: ppdet_lite.load("picodet_s320"), "Did you mean 'picodet_s_320'"),
        (lambda toy: ppdet_lite.load("runs/best_model"), "no weights file"),
        (lambda toy: ppdet_lite.load(toy.config_file).train(epok=1), "Did you mean 'epoch"),
        (lambda toy: ppdet_lite.load(toy.config_file).train(data_format="voc"), "data="),
        (lambda toy: toy.model.predict(toy.data), "stream"),
        (lambda toy: toy.model.predict(None), "not an image"),
        (lambda toy: toy.model.predict(toy.images, 50), "from 0 to 1"),
        (lambda toy: toy.model.evaluate(split="dev"), "dev"),
        (lambda toy: toy.model.export(format="tflite"), "paddle or onnx"),
    ],
)
def test_mistakes_are_named(trained, mistake, message):
    with pytest.raises(UserError, match=message):
        mistake(trained)


def test_training_from_a_runs_weights_continues_them(project):
    project.config_file.write_text(project.config_file.read_text() + "weights: published\n")
    model = ppdet_lite.load(project.config_file)
    first = model.train(project.data, save_dir="first", epoch=1)
    assert str(first) in repr(model)
    second = model.train(weights=first, save_dir="second", epoch=1, LearningRate={"base_lr": 0})
    arrays = [read_weights(file).arrays["box_head.weight"] for file in (first, second)]
    np.testing.assert_allclose(*arrays, atol=1e-6)


def test_weights_outside_a_run_name_their_export_after_their_file(trained, tmp_path):
    shutil.copy(trained.best, tmp_path / "cats.pdparams")
    assert ppdet_lite.load(tmp_path / "cats.pdparams").export().name == "cats"


def test_the_folder_above_a_run_suggests_the_run(trained):
    with pytest.raises(UserError, match=r"Did you mean the run .*toy"):
        ppdet_lite.load(trained.folder().parent)


@pytest.mark.slow
def test_output_folders_may_be_in_the_home_folder(trained, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(home := tmp_path / "home"))
    exported = trained.model.export("~/exports")
    trained.model.evaluate(output_eval="~/live")
    ppdet_lite.load(exported).evaluate(trained.data, output_eval="~/exported")
    assert exported.parent == home / "exports" and not (tmp_path / "~").exists()
    assert (home / "live/bbox.json").is_file() and (home / "exported/bbox.json").is_file()
