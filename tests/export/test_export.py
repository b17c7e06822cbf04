import json
import os
import pickle
import sys
from pathlib import Path

import numpy as np
import pytest
import yaml

from ppdet_lite.cli import main
from ppdet_lite.errors import ConfigError, ExportError
from ppdet_lite.export.onnx import conversion
from ppdet_lite.modeling.layers import ConvNorm
from ppdet_lite.runtime import BackendOptions, Predictor, onednn
from ppdet_lite.runtime.comparison import Difference, compare_detections
from ppdet_lite.transforms import read_image
from tests.engine import launching
from tests.export import toy
from tests.export.small_models import CATEGORIES, detect, lively_trainer


def assert_same_boxes(trainer, predictor, dataset):
    expected, found = (detect(one, dataset, 3) for one in (trainer.predictor(), predictor))
    difference = Difference.largest(map(compare_detections, expected, found))
    assert difference.compared > 20 and difference.unmatched == 0 and difference.box < 0.01


def graph_of(folder):
    [graph] = (path for path in folder.iterdir() if path.suffix in (".json", ".pdmodel", ".onnx"))
    return graph.read_bytes()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("format", "override", "has_nms"),
    [
        ("paddle", "export.nms=false", False),
        ("onnx", "export.nms=false", False),
        ("paddle", "export.post_process=false", False),
        ("paddle", "export.fuse_conv_bn=false", True),
        ("onnx", "TestReader.fuse_normalize=true", True),
    ],
)
def test_the_runtime_does_the_steps_that_the_graph_lacks(build, dataset, format, override, has_nms):
    trainer = build(override)
    folder = trainer.export(format=format)
    graph = graph_of(folder)
    assert (b"multiclass_nms" in graph or b"NonMaxSuppression" in graph) == has_nms
    assert_same_boxes(trainer, Predictor.from_export(folder), dataset)


@pytest.mark.slow
def test_the_manifest_has_paddledetections_keys_and_names_stay_text(build):
    manifest = yaml.safe_load((build().export() / "infer_cfg.yml").read_text(encoding="utf-8"))
    assert manifest["label_list"] == [category["name"] for category in CATEGORIES]
    assert manifest["category_ids"] == [3, 5, 9]
    steps = [step["type"] for step in manifest["Preprocess"]]
    assert steps == ["Resize", "NormalizeImage", "Permute", "PadStride"]
    assert manifest["use_dynamic_shape"] and manifest["format_version"] == 1
    assert "mask" not in manifest


def test_an_export_holds_no_path_of_this_machine(build, dataset):
    """Paddle 2 would store call stacks."""
    for file in build().export().iterdir():
        for private in (Path.cwd(), dataset, Path(toy.__file__).parent, sys.prefix):
            assert os.fsencode(private) not in file.read_bytes()


def test_the_live_model_stays_as_it_was(build):
    trainer = build()
    before = {name: value.numpy() for name, value in trainer.model.state_dict().items()}
    trainer.export()
    after = trainer.model.state_dict()
    assert trainer.model.body.bn.training and after.keys() == before.keys()
    assert all(np.array_equal(after[name].numpy(), before[name]) for name in before)


@pytest.mark.slow
@pytest.mark.parametrize("least_score", [0.3, 1.0])
def test_an_export_that_differs_is_not_kept(build, monkeypatch, least_score):
    """Also if the model finds nothing in the self-check's images."""
    trainer = build(f"Cells.least_score={least_score}")
    earlier = trainer.export("earlier")
    files = {path: path.read_bytes() for path in earlier.iterdir()}
    monkeypatch.setattr(ConvNorm, "fuse", lambda self: self.bn._mean.scale_(0.5))
    for output_dir in ("earlier", "new"):
        with pytest.raises(ExportError, match="differs from the live model by up to"):
            trainer.export(output_dir)
    assert not Path("new").exists()
    assert {path: path.read_bytes() for path in earlier.iterdir()} == files


def test_a_converter_that_fails_gives_its_reason(build, monkeypatch):
    monkeypatch.setattr(conversion, "_CONVERT", "print('[ERROR] no such operator'); exit(1)")
    with pytest.raises(ExportError, match=r'no such operator.*format="paddle"'):
        build().export("new", format="onnx")
    assert not Path("new").exists()


@pytest.mark.slow
def test_an_export_replaces_an_earlier_one_but_not_the_users_files(build):
    folder = build().export()
    for name in ("model.onnx", "inference.yml"):
        (folder / name).write_text("earlier")
    build().export()
    with pytest.raises(ExportError, match=r"model\.onnx is in the way"):
        build().export(format="onnx")
    assert (
        (folder / "inference.yml").read_text() == (folder / "model.onnx").read_text() == "earlier"
    )


@pytest.mark.parametrize("option", ["nms", "post_process"])
def test_an_rcnn_keeps_its_post_processing(dataset, tmp_path, option):
    with pytest.raises(ExportError, match="cannot be left out"):
        lively_trainer("faster_rcnn", dataset).export(tmp_path, **{option: False})


def test_a_folder_without_our_keys_runs(build, dataset):
    """As in PaddleDetection's exports, the NMS block does not describe the graph."""
    trainer = build()
    path = trainer.export() / "infer_cfg.yml"
    keys = yaml.safe_load(path.read_bytes())
    for ours in ("format_version", "category_ids", "outputs"):
        del keys[ours]
    path.write_text(yaml.dump(keys | {"NMS": {"score_threshold": 0.999}, "fpn_stride": [8]}))
    assert_same_boxes(trainer, Predictor.from_export(path.parent), dataset)


@pytest.mark.slow
def test_onednn_is_used_only_after_a_trial(build, dataset, monkeypatch, caplog):
    trainer = build()
    folder, options = trainer.export(), BackendOptions(enable_mkldnn=True)
    assert onednn.disable_onednn_if_unsafe(folder, options).enable_mkldnn
    assert_same_boxes(trainer, Predictor.from_export(folder, options), dataset)
    finds_nothing = build("Cells.least_score=1").export("blind")
    assert not onednn.disable_onednn_if_unsafe(finds_nothing, options).enable_mkldnn
    caplog.clear()
    monkeypatch.setattr(onednn, "_TRIAL", "import os; os._exit(139)")
    assert not onednn.disable_onednn_if_unsafe(folder, options).enable_mkldnn
    assert "runs without" in caplog.text


@pytest.mark.slow
@pytest.mark.parametrize("slicing", ["", "--slice_infer --slice_size 160 200"])
def test_the_commands_agree_on_weights_and_their_export(build, dataset, capfd, slicing):
    weights = {name: value.numpy() for name, value in build().model.state_dict().items()}
    Path("cells.pdparams").write_bytes(pickle.dumps(weights))
    names = json.dumps([category["name"] for category in CATEGORIES])
    config = ["-c", "cells.yml", "-o", "weights=cells.pdparams", f"class_names={names}"]
    export, images = "--model_dir output_inference/cells", dataset / "images"
    assert main(["export", *config]) == 0
    for command in (
        "eval --output_eval scored/live",
        f"eval --output_eval scored/exported {export}",
        f"infer --infer_dir {images} --output_dir drawn/live",
    ):
        assert main([*command.split(), *slicing.split(), *config]) == 0
    flags = f"{export} --image_dir {images} --output_dir drawn/exported --batch_size 3 {slicing}"
    assert main(["predict", *flags.split()]) == 0
    printed = capfd.readouterr()
    assert "Largest difference" in printed.out and not printed.err

    live, exported = (
        np.array([[one["image_id"], one["category_id"], *one["bbox"]] for one in records])
        for records in (json.loads(path.read_text()) for path in Path("scored").glob("*/bbox.json"))
    )
    assert len(live) > 10 and exported == pytest.approx(live, abs=0.01)
    one, other = (read_image(path) for path in Path("drawn").glob("*/2.png"))
    assert (one != read_image(images / "2.png")).any() and np.array_equal(one, other)


def test_readers_that_normalise_differently_are_refused_but_may_differ_in_size(build, caplog):
    def reader(size, normalize):
        resize = f"Resize: {{target_size: {size}, keep_ratio: true}}"
        return f"TestReader.sample_transforms=[Decode: {{}}, {resize}, {normalize}, Permute: {{}}]"

    with pytest.raises(ConfigError, match="other pixel values than EvalReader"):
        build(reader([64, 96], "NormalizeImage: {norm_type: none}")).export()
    assert not Path("output_inference").exists()
    assert build(reader([96, 128], "NormalizeImage: {}")).export().is_dir()
    assert "becomes 96x128" in caplog.text


@pytest.mark.slow
def test_an_rcnn_that_finds_nothing_is_still_checked(dataset, tmp_path, monkeypatch):
    trainer = lively_trainer("faster_rcnn", dataset, "MultiClassNMS.score_threshold=1")
    trainer.export(tmp_path / "right")
    monkeypatch.setattr(ConvNorm, "fuse", lambda self: self.parameters()[0].detach().scale_(0.5))
    with pytest.raises(ExportError, match="differs from the live model"):
        trainer.export(tmp_path / "wrong")


def test_edited_nms_settings_take_effect_or_are_refused(build, dataset):
    path = build().export() / "infer_cfg.yml"
    keys = yaml.safe_load(path.read_bytes())

    def with_nms(**settings):
        path.write_text(yaml.dump(keys | {"NMS": keys["NMS"] | settings}))
        return Predictor.from_export(path.parent)(dataset / "images/1.png").detections.scores

    scores = with_nms().tolist()
    assert with_nms(keep_top_k=3).tolist() == scores[:3]
    assert with_nms(score_threshold=(scores[4] + scores[5]) / 2).tolist() == scores[:5]
    for settings in ({"keep_top_k": 99}, {"score_threshold": 0.01}, {"nms_threshold": 0.1}):
        with pytest.raises(ExportError, match=f"NMS.{min(settings)} cannot be.*--no-nms"):
            with_nms(**settings)


@pytest.mark.slow
def test_a_transform_that_replaces_a_built_in_one_is_refused(build):
    own = "from ppdet_lite.transforms import layout\nfrom ppdet_lite.config import register\n"
    Path("own.py").write_text(own + "@register\nclass Permute(layout.Permute): ...\n")
    weights = {name: value.numpy() for name, value in build().model.state_dict().items()}
    Path("cells.pdparams").write_bytes(pickle.dumps(weights))
    words = (
        "export --import tests.export.toy --import own.py -c cells.yml -o weights=cells.pdparams"
    )
    finished = launching.run(
        [sys.executable, "-m", "ppdet_lite", *words.split(), "num_classes=3"], Path.cwd()
    )
    assert finished.status == 2 and "Rename the class" in finished.output, finished.ending
