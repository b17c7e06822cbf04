"""PP-TinyPose: its crops, its heatmaps, and a detector before it."""

import json
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import paddle
import pytest

import ppdet_lite
from ppdet_lite.autoconfig.flags import apply_arguments
from ppdet_lite.autoconfig.from_weights import with_resumed_settings, with_trained_settings
from ppdet_lite.batches import Predictions
from ppdet_lite.columns import Skeleton
from ppdet_lite.columns.skeleton import COCO_SKELETON
from ppdet_lite.config import Workspace, load_config, register
from ppdet_lite.datasets import DataFolder
from ppdet_lite.datasets.checks import check_before_training
from ppdet_lite.datasets.completeness import require_columns
from ppdet_lite.errors import UserError
from ppdet_lite.modeling import ShapeSpec
from ppdet_lite.tasks import TopDownPoseEstimation
from ppdet_lite.tasks.heatmaps import find_peaks
from ppdet_lite.transforms import Context, Pipeline, top_down
from tests.engine import toy
from tests.gpu_rules.autocast import autocast
from tests.gpu_rules.kernels import gpu_kernels
from tests.jobs.commands import command
from tests.keypoints.figures import COLOURS, NAMES, SKELETON, TOP_DOWN, points_in
from tests.modeling.scenes import masked_batch
from tests.tasks.plugins import use_architecture


@register
class ColourBackbone(paddle.nn.Layer):
    """Gives the amounts of red, green and blue around every fourth pixel."""

    def __init__(self):
        super().__init__()
        self.out_shape = [ShapeSpec(3, 4)]

    def forward(self, image):
        pure = paddle.nn.functional.relu(2 * image - image.sum(axis=1, keepdim=True))
        return [paddle.nn.functional.avg_pool2d(pure, 13, 4, 6) * 0.3]


@register
class Boxes(toy.Toy):
    """Finds the figures of `val_1.png` and an object of another class, with falling scores."""

    def predict(self, images):
        boxes = json.loads(Path("figures/val.json").read_text())["annotations"][:3]
        rows = [
            [label, score, x, y, x + width, y + height]
            for label, score, (x, y, width, height) in zip(
                (1, 1, 0), (0.9, 0.4, 0.3), (one["bbox"] for one in boxes), strict=True
            )
        ]
        return Predictions(paddle.to_tensor(np.float32(rows)), paddle.to_tensor([3], "int32"))


def colour_model():
    """The config of a model that finds each dot by its colour, without training."""
    keys = {
        "_BASE_": ["tinypose_128x96"],
        "TopDownHRNet": {"backbone": "ColourBackbone", "width": 3, "flip": False},
        "LiteHRNet": None,
        "skeleton": {"names": NAMES, "sigmas": [0.03] * 3},
        "class_names": ["figure"],
        "weights": "colours.pdparams",
        "worker_num": 0,
        "eval_report": False,
    }
    Path("colours.yml").write_text(json.dumps(keys))
    weight = np.float32(COLOURS)[..., None, None] / 255
    arrays = {"final_conv.weight": weight, "final_conv.bias": np.zeros(3, np.float32)}
    paddle.save(arrays, "colours.pdparams")
    return "colours.yml"


def box_detector(project, names):
    use_architecture(project, "Boxes")
    paddle.save(Boxes().state_dict(), "boxes.pdparams")
    with project.config_file.open("a") as file:
        file.write(f"weights: boxes.pdparams\nclass_names: {names}\n")
    return project.config_file


def test_dark_finds_a_gaussians_centre_between_pixels():
    y, x = np.mgrid[:16, :12]
    heatmaps = np.exp(-((x - 5.3) ** 2 + (y - 8.6) ** 2) / 8)[None, None]
    np.testing.assert_allclose(find_peaks(heatmaps, use_dark=True)[0, 0, :2], (5.3, 8.6), atol=0.01)
    assert find_peaks(heatmaps, use_dark=False)[0, 0, :2].tolist() == [5.25, 8.75]
    assert not find_peaks(heatmaps * np.nan, use_dark=True).any()


@pytest.mark.parametrize("skeleton", [SKELETON, Skeleton(NAMES)], ids=["pairs", "no pairs"])
def test_training_crops_keep_the_points_on_their_dots(figures, skeleton):
    crops = require_columns(DataFolder(str(figures)), TopDownPoseEstimation(skeleton).columns)
    assert len(crops) == 12
    size, seen = (48, 64), set()
    choose = top_down.RandomFlipHalfBodyTransform(size, scale=0.1, rot=10)
    pipeline = Pipeline([choose, top_down.TopDownAffine(size, use_udp=True)])
    for index, sample in enumerate(crops):
        crop = pipeline.prepare(sample, Context(rng=np.random.default_rng(index))).materialize()
        points = crop.objects.extra["keypoints"].values[0].round().astype(int)
        assert points[1, 0] > points[2, 0]
        seen.add(tuple(tuple(crop.image[y, x].tolist()) for x, y, _ in points))
    top, left, right = COLOURS
    assert seen == ({COLOURS, (top, right, left)} if skeleton.flip_pairs else {COLOURS})


def test_the_crops_of_one_image_are_not_reported_as_copies(figures, caplog):
    columns = TopDownPoseEstimation(SKELETON).columns
    train, val = (
        require_columns(DataFolder(str(figures), one), columns) for one in ("train", "val")
    )
    check_before_training(train, [val], 0)
    assert "copies" not in caplog.text


def test_a_target_peaks_at_its_point_and_needs_a_label_near_the_crop():
    config = load_config("tinypose_128x96", TOP_DOWN).override({"skeleton.names": NAMES})
    model = Workspace(config).create("TopDownHRNet")
    points = paddle.to_tensor([[[41.0, 70.0, 2], [0, 0, 0], [150, 70, 2]]])
    targets, weights = model._draw_targets(points, [24, 32], 96)
    assert weights.flatten().tolist() == [1, 0, 0]
    peak = find_peaks(targets.numpy(), use_dark=True)[0, 0, :2]
    np.testing.assert_allclose(peak * 4, (41, 70), atol=0.1)


@pytest.mark.parametrize(
    ("transform", "offset"), [("ToHeatmapsTopDown", 0), ("ToHeatmapsTopDown_DARK", 0.25)]
)
def test_the_readers_heatmap_settings_reach_the_targets(transform, offset, figures):
    steps = [{transform: {"hmsize": [24, 32], "sigma": 3}}]
    config = load_config(colour_model()).override({"TrainReader.sample_transforms": steps})
    model = Workspace(config).create("TopDownHRNet")
    targets, _ = model._draw_targets(paddle.to_tensor([[[41.0, 64.0, 2]]]), [24, 32], 96)
    expected = np.exp(-((np.arange(7, 14) - 10 - offset) ** 2) / (2 * 3**2))
    np.testing.assert_allclose(targets.numpy()[0, 0, 16, 7:14], expected, atol=1e-6)
    with pytest.raises(UserError, match=r"hmsize"):
        model.loss(masked_batch((1, 1)))


@pytest.mark.slow
def test_lite_hrnet_has_paddledetections_tensors_and_keeps_a_gpus_rules():
    """The counts are those of PaddleDetection's own model."""
    model = Workspace(load_config("tinypose_128x96")).create("TopDownHRNet")
    tensors = model.state_dict()
    assert sum(int(one.size) for one in tensors.values()) == 1_355_521
    assert tensors["backbone.stage2.1.fuse_layers.3.0.2.2.weight"].shape == [320, 40, 1, 1]
    assert model.task.skeleton == COCO_SKELETON
    batch = masked_batch((1, 1))
    with gpu_kernels(), autocast("O1") as faults:
        loss = model.loss(batch).terms["loss_heatmap"]
        model.eval()
        with paddle.no_grad():
            assert model.predict(batch.images).extra["keypoints"].shape == [2, 17, 16, 16]
    assert not faults and loss.dtype == paddle.float32 and 0 < loss.item() < 1


def test_imgsz_moves_the_crops_and_the_heatmaps(figures):
    steps = [
        {"TopDownAffine": {"trainsize": [96, 128]}},
        {"ToHeatmapsTopDown_DARK": {"hmsize": [24, 32], "sigma": 1}},
    ]
    Path("own.yml").write_text(
        json.dumps({"_BASE_": ["tinypose_128x96"], "TrainReader": {"sample_transforms": steps}})
    )
    config = apply_arguments(load_config("own.yml"), {"imgsz": (256, 192)})
    crop, heatmaps = Workspace(config).create("TrainReader").pipeline.sample_transforms
    assert (crop.trainsize, heatmaps.hmsize, heatmaps.sigma) == ((192, 256), (48, 64), 2)
    weights = SimpleNamespace(config=config, classes=(), source="weights")
    for take in (
        with_trained_settings,
        partial(with_resumed_settings, dataset=DataFolder(str(figures))),
    ):
        assert take(load_config("own.yml"), weights)["trainsize"] == (192, 256)


def test_evaluation_puts_each_crops_points_back_in_its_image(figures):
    evaluation = ppdet_lite.load(colour_model()).evaluate(figures)
    assert evaluation["keypoint_ap75"] == 1
    assert [len(one) for one in evaluation.detections] == [2, 2, 2]
    assert {row["image_id"] for row in json.loads(Path("keypoints.json").read_text())} == {1, 2, 3}


def test_behind_a_detector_each_box_of_the_models_class_gets_keypoints(figures, project):
    detector, image = box_detector(project, ["kite", "Figure"]), figures / "val_1.png"
    model = ppdet_lite.load(colour_model(), detector=detector)
    result = model(image, 0.1)
    assert result.names == ["figure"] * 2 and result.scores == pytest.approx([0.9, 0.4])
    boxes = np.hstack([result.boxes[:, :2], result.boxes[:, 2:] - result.boxes[:, :2]])
    expected = np.array([points_in(box)[:, :2] for box in boxes])
    np.testing.assert_allclose(result.keypoints[..., :2], expected, atol=1)
    assert model(image).keypoints.shape == (1, 3, 3)
    assert model(image, 0.95).keypoints.shape == (0, 3, 3)
    flags = ("-c", "colours.yml", "--detector", detector)
    assert command("infer", *flags, "--infer_img", image, "--save_results") == 0
    assert len(json.loads(Path("output/keypoints.json").read_text())) == 2
    assert command("eval", *flags, "--data", figures, "--batch", 1) == 0


def test_a_detector_of_other_classes_or_before_another_model_is_refused(figures, project):
    detector, image = box_detector(project, ["kite", "dog"]), figures / "val_1.png"
    with pytest.raises(UserError, match="is for figure, but the detector finds kite"):
        ppdet_lite.load(colour_model(), detector=detector)(image)
    with pytest.raises(UserError, match="is for top-down pose models"):
        ppdet_lite.load(detector, detector=detector)(image)


@pytest.mark.slow
@pytest.mark.parametrize(
    "format", ["paddle", pytest.param("onnx", marks=pytest.mark.needs("paddle3"))]
)
def test_it_trains_on_any_data_and_its_export_scores_the_same(figures, format):
    assert (
        command("train", "-c", "tinypose_128x96", "--data", figures, "--eval", "-o", *TOP_DOWN) == 0
    )
    live = ppdet_lite.load("output/tinypose_128x96")
    exported = ppdet_lite.load(live.export(format=format))
    assert exported(figures / "val_1.png", 0).task == TopDownPoseEstimation(SKELETON)
    one, other = (model.evaluate(figures).detections for model in (live, exported))
    for ours, theirs in zip(one, other, strict=True):
        np.testing.assert_allclose(
            ours.extra["keypoints"].values, theirs.extra["keypoints"].values, atol=0.05
        )
