import json

import numpy as np
import pytest

import ppdet_lite
from ppdet_lite.autoconfig.crop_size import input_sizes
from ppdet_lite.autoconfig.recipe import Machine, Recipe
from ppdet_lite.columns import CORNERS, quads
from ppdet_lite.config import Workspace, load_config
from ppdet_lite.datasets.table import TableBuilder
from ppdet_lite.runtime import BackendOptions, Predictor
from ppdet_lite.runtime.comparison import Difference, compare_detections
from tests.export.small_models import detect, lively_trainer, paddle, write_dataset
from tests.modeling.scenes import masked_batch
from tests.needs import require
from tests.rotated.shapes import corners_of, rectangles, shapely_ious
from tests.zoo.families import tiny_model


def test_the_assigner_picks_by_the_exact_iou():
    model, batch = tiny_model("ppyoloe_r"), masked_batch((1, 0))
    wanted = np.float32([[(30, 34, 50, 24, 0.6)], [(0,) * 5]])
    boxes = quads.enclosing_boxes(corners_of(wanted[:, 0]))[:, None].astype(np.float32)
    extra = {CORNERS: paddle.to_tensor(wanted)}
    targets = batch.targets._replace(boxes=paddle.to_tensor(boxes), extra=extra)
    outputs, guesses = model.compute_outputs(batch).head, rectangles(84, side=64)
    predicted = paddle.to_tensor(np.float32([guesses] * 2))
    outputs = outputs._replace(rotated_boxes=predicted, scores=paddle.ones_like(outputs.scores))
    assignment = model.yolo_head.assigner(outputs, targets)

    dots = corners_of([(x, y, 1e-3, 1e-3, 0) for x, y, _, _ in outputs.grid.centers.tolist()])
    is_inside = shapely_ious(dots, corners_of(wanted[0]))[:, 0] > 0
    ious = shapely_ious(corners_of(guesses), corners_of(wanted[0]))[:, 0] * is_inside
    best = np.sort(np.argsort(-ious)[:13])
    assert is_inside.sum() > 13 and assignment.points.tolist() == best.tolist()
    np.testing.assert_allclose(assignment.quality, ious[best] ** 2 / ious.max(), atol=1e-4)


@pytest.mark.parametrize(
    ("side", "length", "on_gpu", "expected"),
    [(640, 60, False, (640, 224)), (640, 60, True, (640, 640)), (4096, 800, False, (1024, 416))],
)
def test_the_sizes_follow_the_data(side, length, on_gpu, expected):
    builder = TableBuilder({})
    builder.add_object(
        builder.add_image("a.jpg", (500, side)), (0, 0, length, 9), builder.label("a")
    )
    chosen = input_sizes(load_config("ppyoloe_r_s"), [builder.finish()], on_gpu)
    assert (chosen["eval_size"][0], chosen["crop_size"]) == expected
    assert not input_sizes(load_config("picodet_s_320"), [builder.finish()], on_gpu)


@pytest.mark.slow
def test_the_bundled_config_has_the_tensors_of_upstreams(shared):
    configs, name = shared / "migration/configs", "paddlex/PP-YOLOE-R-L.yaml"
    shapes = []
    for config in (load_config(configs / name), load_config("ppyoloe_r_l")):
        tensors = Workspace(config).create(config["architecture"]).state_dict()
        shapes.append({key: tuple(tensor.shape) for key, tensor in tensors.items()})
    assert shapes[0] == shapes[1]
    expected = json.loads((configs / "expected.json").read_text())[name]["numbers"]
    assert sum(map(np.prod, shapes[0].values())) == expected


@pytest.mark.slow
@pytest.mark.parametrize("format", ["paddle", "onnx"])
def test_an_export_predicts_what_the_live_model_does(format, tmp_path):
    if format == "onnx":
        require("paddle3")
    dataset = write_dataset(tmp_path / "data")
    trainer = lively_trainer(
        "ppyoloe_r",
        dataset,
        "PPYOLOE.backbone=PatchBackbone",
        "CustomCSPPAN.spp=false",
        "eval_size=[256,256]",
        "MultiClassNMS.nms_top_k=40",
    )
    folder = trainer.export(tmp_path / "export", format=format)
    expected = detect(trainer.predictor(reader="EvalReader"), dataset, 3)
    for run_mode in ["paddle", "openvino"][: 1 + (format == "onnx")]:
        exported = Predictor.from_export(folder, BackendOptions(cpu_threads=1, run_mode=run_mode))
        difference = Difference.largest(
            map(compare_detections, expected, detect(exported, dataset, 3))
        )
        assert difference.compared >= 30 and difference.is_small
    model, image = ppdet_lite.load(folder), dataset / "images/1.png"
    result = model.predict(image, 0)
    np.testing.assert_allclose(
        quads.enclosing_boxes(result.corners), result.unclipped.boxes, atol=0.01
    )
    assert len(model.predict(image, 0, iou=0.9)) > len(result)


@pytest.mark.parametrize(("on_gpu", "epochs"), [(False, 50), (True, 120)])
def test_a_cpus_small_crops_get_more_epochs(on_gpu, epochs):
    config = load_config("ppyoloe_r_s", ["pretrain_weights="])
    recipe = Recipe(config, lambda key: False, 400, Machine(on_gpu=on_gpu))
    assert recipe.choices()["epoch"] == epochs
