"""An exported folder's manifest and hashes, when it is replaced, and unusual paths."""

import os
import shlex
import shutil
import sys
from pathlib import Path

import pytest
import yaml

import ppdet_lite
from ppdet_lite.cli import main
from ppdet_lite.errors import UserError
from ppdet_lite.runtime import BackendOptions, Predictor
from tests.engine import launching, toy
from tests.engine.project import ROOT
from tests.release.test_promises import FORMAT_1

GBK = os.fsdecode("模型".encode("gbk"))
IMAGE = FORMAT_1 / "image.png"
FOLDER = Path("output_inference/toy")


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """Two runs of one config, `a` and `b`, each with its Paddle export in `exported`."""
    root = tmp_path_factory.mktemp("runs")
    config = toy.write_project(root)
    for seed, name in enumerate("ab"):
        options = [f"save_dir={root / name}", f"seed={seed}", "eval_report=true"]
        assert main(["train", "-c", str(config), "--eval", "-o", *options]) == 0
        assert export(root / name, "--output_dir", root / name / "exported") == 0
    return root


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def export(run, *flags, weights="best_model"):
    source = ["-c", run.parent / "toy.yml", "-o", f"weights={run / 'toy' / weights}"]
    return main(["export", *map(str, [*source, *flags])])


def copy_of(run):
    return shutil.copytree(run / "exported" / "toy", FOLDER)


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def edit(folder, **keys):
    path = folder / "infer_cfg.yml"
    path.write_text(yaml.safe_dump(yaml.safe_load(path.read_bytes()) | keys))


def predict(folder, *flags):
    return main(["predict", "--model_dir", str(folder), "--image_file", str(IMAGE), *flags])


def quantize(source, *flags):
    return main(["quantize", "--model_dir", str(source), "--image_dir", str(FORMAT_1), *flags])


@pytest.mark.slow
def test_another_runs_export_is_replaced_only_with_overwrite(runs, capsys):
    before = contents(copy_of(runs / "a"))
    assert export(runs / "b") == 2
    assert "--overwrite" in capsys.readouterr().err and contents(FOLDER) == before
    assert export(runs / "b", "--overwrite") == 0
    assert contents(FOLDER)["model.pdiparams"] != before["model.pdiparams"]


@pytest.mark.slow
def test_the_same_run_replaces_its_export_from_any_checkpoint_in_any_format(runs):
    copy_of(runs / "a")
    assert export(runs / "a", "--format", "onnx", weights="model_final") == 0
    assert [path.name for path in FOLDER.glob("model.*")] == ["model.onnx"]
    assert predict(FOLDER) == 0


@pytest.mark.slow
@pytest.mark.parametrize("earlier", ["of format 1", "edited"])
def test_an_export_that_cannot_be_made_again_is_kept(runs, capsys, earlier):
    if earlier == "edited":
        edit(copy_of(runs / "a"), label_list=["rouge", "bleu"])
    else:
        shutil.copytree(FORMAT_1 / "onnx", FOLDER)
    before = contents(FOLDER)
    assert export(runs / "a") == 2
    assert "--overwrite" in capsys.readouterr().err and contents(FOLDER) == before
    assert export(runs / "a", "--overwrite") == 0
    assert "model.onnx" not in contents(FOLDER)


@pytest.mark.slow
def test_quantize_replaces_only_its_own_output_for_the_same_model(runs, capsys):
    for _ in range(2):
        assert quantize(FORMAT_1 / "onnx", "--output_dir", "small") == 0
    before = contents(Path("small"))
    assert export(runs / "a", "--format", "onnx") == 0
    assert quantize(FOLDER, "--output_dir", "small") == 2
    assert "--overwrite" in capsys.readouterr().err and contents(Path("small")) == before
    assert quantize(FOLDER, "--output_dir", "small", "--overwrite") == 0
    history = Predictor.from_export("small").history
    assert history == Predictor.from_export(FOLDER).history and history.image_hashes


@pytest.mark.parametrize("name", ["infer_cfg.yml", "model.pdiparams"])
def test_a_file_of_another_export_is_refused(runs, capsys, name):
    shutil.copy(runs / "b/exported/toy" / name, copy_of(runs / "a"))
    assert predict(FOLDER) == 2
    assert "different exports" in capsys.readouterr().err


def test_a_manifest_without_hashes_is_refused_in_a_newer_export(runs, capsys):
    shutil.copy(FORMAT_1 / "paddle/infer_cfg.yml", copy_of(runs / "a"))
    assert predict(FOLDER) == 2
    assert "another export" in capsys.readouterr().err


@pytest.mark.parametrize(
    "keys", [{"mask": True}, {"outputs": "raw"}, {"label_list": [], "category_ids": []}], ids=str
)
def test_a_manifest_without_hashes_is_checked_against_the_outputs(capsys, keys):
    edit(shutil.copytree(FORMAT_1 / "onnx", FOLDER), **keys)
    assert predict(FOLDER) == 2
    assert "does not describe the graph" in capsys.readouterr().err


def test_names_may_be_edited_and_the_graph_changed_on_purpose(runs):
    edit(copy_of(runs / "a"), label_list=["rouge", "bleu"])
    assert Predictor.from_export(FOLDER)(IMAGE).names[0] in ("rouge", "bleu")
    shutil.copy(runs / "b/exported/toy/model.pdiparams", FOLDER)
    edit(FOLDER, sha256={})
    assert predict(FOLDER) == 0


@pytest.mark.parametrize(("version", "status"), [("1", 0), (1.0, 0), ("one", 2), ([1], 2), (0, 2)])
def test_the_format_version_is_read_or_a_number_is_asked_for(capsys, version, status):
    edit(shutil.copytree(FORMAT_1 / "onnx", FOLDER), format_version=version)
    assert predict(FOLDER) == status
    assert ("must be a whole number" in capsys.readouterr().err) == bool(status)


def test_the_export_has_the_reports_threshold(runs):
    report = yaml.safe_load((runs / "a/toy/eval_report.json").read_bytes())
    manifest = yaml.safe_load((runs / "a/exported/toy/infer_cfg.yml").read_bytes())
    assert manifest["draw_threshold"] == report["suggested"]["threshold"] != 0.5


def test_the_training_images_are_needed_to_score_but_not_to_predict(runs, capsys):
    (copy_of(runs / "a") / "training_images.bin").unlink()
    assert predict(FOLDER) == 0
    assert main(["eval", "-c", str(runs / "toy.yml"), "--model_dir", str(FOLDER)]) == 2
    assert "training_images.bin is missing" in capsys.readouterr().err


def test_only_an_export_that_older_versions_would_misread_has_a_higher_format(runs):
    assert export(runs / "a", "-o", "pixel_scale=4095") == 0
    deep, plain = (
        yaml.safe_load((folder / "infer_cfg.yml").read_bytes())
        for folder in (FOLDER, runs / "a/exported/toy")
    )
    assert (deep["format_version"], deep["pixel_scale"], plain["format_version"]) == (2, 4095, 1)
    assert Predictor.from_export(FOLDER).pipeline.pixel_scale == 4095


@pytest.mark.slow
@pytest.mark.parametrize("format", ["paddle", "onnx"])
def test_a_folder_whose_path_is_not_utf8_is_written_and_run(runs, format):
    folder = Path(GBK, "toy")
    assert export(runs / "a", "--format", format, "--output_dir", GBK) == 0
    assert predict(folder) == 0
    if format == "onnx":
        assert quantize(folder) == 0
        assert predict(Path(GBK, "toy_int8")) == 0


def test_onnx_weights_in_a_file_of_their_own_are_found():
    import onnx

    graph = shutil.copytree(FORMAT_1 / "onnx", Path(GBK)) / "model.onnx"
    onnx.save(onnx.load(graph), "model.onnx", save_as_external_data=True, location="weights")
    for name in ("model.onnx", "weights"):
        Path(name).replace(graph.with_name(name))
    assert predict(graph.parent) == 0


@pytest.mark.parametrize("format", ["paddle", "onnx"])
def test_a_gpu_that_is_asked_for_and_missing_is_refused(monkeypatch, format):
    monkeypatch.setattr("paddle.device.cuda.device_count", lambda: 0)
    monkeypatch.setattr("onnxruntime.get_available_providers", lambda: ["CPUExecutionProvider"])
    with pytest.raises(UserError, match="GPU"):
        Predictor.from_export(FORMAT_1 / format, BackendOptions("gpu"))


def command(*words, model=ROOT / "tests/engine/toy.py"):
    return [sys.executable, "-m", "ppdet_lite", "export", "--import", str(model), *words]


@pytest.mark.slow
def test_an_export_needs_no_home_and_no_path_in_utf8(tmp_path):
    odd = tmp_path / GBK
    odd.mkdir()
    model = shutil.copy(ROOT / "tests/engine/toy.py", odd)
    places = ["env", f"HOME={model}/unwritable", f"TMPDIR={odd}"]
    words = command("-o", f"weights={FORMAT_1 / 'step_6'}", "--format", "onnx", model=model)
    finished = launching.run([*places, *words], tmp_path)
    assert finished.status == 0, finished.ending
    assert predict(*Path("output_inference").iterdir()) == 0


@pytest.mark.slow
@pytest.mark.parametrize("format", ["paddle", "onnx"])
def test_a_full_temporary_folder_is_named(tmp_path, format):
    config = toy.write_project(tmp_path)
    ppdet_lite.load(config, **{"Toy.width": 1024}).train(epoch=1, validate=False)
    Path("small").mkdir()
    words = command("-o", "weights=output/toy/model_final", "--format", format)
    script = f"mount -t tmpfs -o size=300k none small && TMPDIR=$PWD/small {shlex.join(words)}"
    finished = launching.run([*launching.namespace("-m"), "bash", "-c", script], tmp_path)
    assert finished.status == 2, finished.ending
    assert "is full" in finished.output and "TMPDIR" in finished.output
    assert not FOLDER.exists()
