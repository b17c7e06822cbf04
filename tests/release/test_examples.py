"""Every Python example of the manual runs as it is written."""

import importlib
import json
import shutil
from pathlib import Path

import pytest
from PIL import Image

import ppdet_lite
from ppdet_lite.checkpoint import read_weights
from ppdet_lite.cli import main
from ppdet_lite.config import loading
from ppdet_lite.config.registry import REGISTRY
from tests.engine import toy
from tests.engine.project import ROOT
from tests.images.commands import edit_labels
from tests.release.manual import PAGES, blocks
from tests.runtime.videos import write_video

WITH_EXAMPLES = [page for page in PAGES if blocks(page, "python")]

OUTCOMES = {
    "callbacks": lambda page: REGISTRY["GoodEnough"] is page.GoodEnough,
    "configuration": lambda page: (page.cfg.epoch, page.short.epoch) == (50, 1),
    "deployment": lambda page: Path("boxes.jpg").is_file() and page.result.source.stem == "photo",
    "evaluation": lambda page: "per_image" in page.trainer.evaluate().values,
    "extending": lambda page: REGISTRY["Distill"] is page.Distill,
    "optimization": lambda page: REGISTRY["Halving"] is page.Halving,
    "paddledetection": lambda page: Path("output/my/best_model.pdparams").is_file(),
    "python": lambda page: (page.folder / "model.onnx").is_file() and page.state.step == 12,
    "tracking": lambda page: "yard" in page.counts and Path("tracked/street.mp4").is_file(),
    "ultralytics": lambda page: page.r.names[0] in Path("boxes.csv").read_text(),
    "weights": lambda page: page.report.loaded and not page.report.absent,
}
"""What each page's examples leave. The parts that they only define are trained further down."""


@pytest.fixture(scope="module")
def modules(tmp_path_factory):
    """A module for each page, of its examples in order."""
    folder = tmp_path_factory.mktemp("examples")
    for page in WITH_EXAMPLES:
        (folder / f"manual_{page.stem}.py").write_text("\n".join(blocks(page, "python")))
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(folder)
        yield


@pytest.fixture
def users_files(project, monkeypatch):
    """The files that the examples name. The toy detector stands in for the bundled configs."""
    for name in ("my", "picodet_s_320", "ppyoloe_plus_s"):
        Path(f"{name}.yml").write_text(project.config_file.read_text() + "pretrain_weights:\n")
    stand_ins = {
        name: Path(f"{name}.yml").absolute() for name in ("picodet_s_320", "ppyoloe_plus_s")
    }
    monkeypatch.setattr(loading, "bundled_configs", lambda: stand_ins)
    shutil.copytree(project.data, "my_data")
    toy.write_split(Path("more_data"), "more", 16)
    for name in ("photo.jpg", "street.jpg"):
        Image.open(project.data / "val_0.png").save(name)
    write_video("street.mp4", 2)


@pytest.mark.slow
@pytest.mark.parametrize("page", WITH_EXAMPLES, ids=lambda page: page.stem)
@pytest.mark.usefixtures("modules", "users_files")
def test_a_pages_examples_run(page):
    text = "".join(blocks(page, "python"))
    if "/picodet_s_320" in text and page.stem not in ("python", "ultralytics"):  # those train
        model = ppdet_lite.load("picodet_s_320")
        model.train("my_data", epoch=1)
        model.export()
        if "InferenceSession" in text:
            shutil.copy(model.export("as_onnx", format="onnx") / "model.onnx", ".")
    assert OUTCOMES[page.stem](importlib.import_module(f"manual_{page.stem}"))


@pytest.mark.slow
@pytest.mark.usefixtures("modules")
def test_the_example_parts_train_evaluate_and_export_together(project, capsys):
    for split in ("train", "val"):
        edit_labels(project.data / f"{split}.json", add_points)
    project.config_file.write_text(project.config_file.read_text().replace("Toy: {}\n", ""))
    imports = [f"--import=manual_{page}" for page in ("extending", "callbacks", "optimization")]
    options = [
        "architecture=OneBoxWithPoint",
        "callbacks=[GoodEnough: {ap50: 0}]",
        "LearningRate.schedulers=[{name: Halving}]",
        "TrainReader.sample_transforms=[Decode, Invert: {prob: 0.2}, RandomFlip]",
    ]
    assert main(["train", *imports, "-c", "toy.yml", "--eval", "-o", *options]) == 0
    assert "Stopping early: good enough" in capsys.readouterr().out
    assert project.rows("train")[0]["loss_point"] > 0
    assert project.rows("eval")[0]["point_error"] > 0

    folder = ppdet_lite.load(project.folder()).export()
    flags = ["--image_file", str(project.data / "val_0.png"), "--save_results", "--threshold=0"]
    assert main(["predict", *imports, "--model_dir", str(folder), *flags]) == 0
    assert len(json.loads(Path("output/bbox.json").read_text())[0]["point"]) == 2


def add_points(labels):
    for annotation in labels["annotations"]:
        annotation["point"] = annotation["bbox"][:2]


@pytest.mark.slow
@pytest.mark.usefixtures("modules")
def test_a_picodet_with_the_example_backbone_trains_and_teaches_another(project):
    config = ROOT / "configs/demo/shapes.yml"
    train = ["train", "--import=manual_extending", "-c", str(config), "--data", str(project.data)]
    options = ["-o", "PicoDet.backbone=Patches", "epoch=1", "worker_num=0", "plot_results=false"]
    assert main([*train, *options]) == 0
    assert "backbone.levels.0.weight" in read_weights("output/shapes/model_final").arrays

    objective = "objective={name: Distill, teacher_config: output/shapes/config.yml}"
    assert main([*train, *options, objective, "save_dir=student"]) == 0
    first_row = Path("student/shapes/metrics.jsonl").read_text().splitlines()[0]
    assert json.loads(first_row)["loss_distill"] > 0
