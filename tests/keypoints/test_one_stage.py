"""A one-stage pose model, through the commands."""

import json
from pathlib import Path

import numpy as np
import paddle
import pytest

import ppdet_lite
from ppdet_lite.batches import Images
from ppdet_lite.columns import Skeleton
from ppdet_lite.datasets import DataFolder
from ppdet_lite.datasets.skeletons import skeleton_of
from ppdet_lite.transforms import read_image
from tests.images.commands import edit_labels
from tests.jobs.commands import QUICK, command
from tests.keypoints.figures import NAMES, SKELETON
from tests.keypoints.test_labels import read
from tests.modeling.scenes import as_if_trained, random_images
from tests.tasks.plugins import use_architecture
from tests.zoo.families import tiny_model


def rename_points(figures, names):
    for split in ("train", "val"):
        edit_labels(
            figures / f"{split}.json", lambda one: one["categories"][0].update(keypoints=names)
        )


@pytest.fixture
def toy(project, figures):
    use_architecture(project, "ToyWithKeypoints")
    return ppdet_lite.load(project.config_file)


def skeleton_in(source, figures):
    return ppdet_lite.load(source)(figures / "val_1.png").task.skeleton


@pytest.mark.slow
def test_the_skeleton_comes_from_the_data_and_stays_with_the_weights(toy, project, figures):
    rename_points(figures, ["007", "no", "1"])
    toy.train(figures, epochs=1, skeleton={"flip_pairs": [[0, 2]]})
    expected = Skeleton(("007", "no", "1"), ((0, 2),), SKELETON.sigmas, SKELETON.edges)
    assert skeleton_in(project.folder(), figures) == expected
    assert skeleton_in(project.config_file, figures) == expected
    ppdet_lite.load(project.folder()).train(figures, epochs=1, name="same")
    assert skeleton_in(project.folder().with_name("same"), figures) == expected
    rename_points(figures, NAMES)
    ppdet_lite.load(project.folder()).train(figures, epochs=1, name="other")
    assert skeleton_in(project.folder().with_name("other"), figures) == SKELETON


def test_a_trainer_of_a_program_takes_the_skeleton_of_its_data(toy, project, figures):
    data = f"TrainDataset={{name: DataFolder, dataset_dir: {figures}, split: train}}"
    assert project.trainer(data, "num_classes=1").model.task.skeleton == SKELETON


def test_the_report_and_the_result_files(toy, figures):
    toy.train(figures, epochs=1)
    evaluation = toy.evaluate(figures, output_eval="scores", eval_report=True)
    report = json.loads(Path("scores/eval_report.json").read_text())
    assert [one["name"] for one in report["keypoints"]] == list(NAMES)
    assert report["metrics"]["keypoint_ap"] == evaluation["keypoint_ap"]
    assert "By keypoint" in evaluation.report.read_text()


def test_saved_results_with_left_and_right_swapped_show_as_such(figures, project):
    records = json.loads((figures / "val.json").read_text())["annotations"]
    for one in records:
        swapped = np.reshape(one["keypoints"], (3, 3))[[0, 2, 1]]
        one.update(score=0.9, keypoints=swapped.ravel().tolist())
    edit_labels(figures / "val.json", lambda one: one["categories"][0].update(sigmas=[0.05] * 3))
    Path("keypoints.json").write_text(json.dumps(records))
    flags = ("--data", figures, "--json_eval", "-o", "eval_report=true")
    assert command("eval", "-c", project.config_file, *flags) == 0
    report = json.loads(Path("eval_report.json").read_text())
    assert (report["metrics"]["bbox_ap"], report["metrics"]["keypoint_ap"]) == (1, 0)
    assert [(one["found"], one["swapped"]) for one in report["keypoints"]] == [
        (1, 0),
        (0, 1),
        (0, 1),
    ]


@pytest.mark.slow
@pytest.mark.parametrize("format", ["coco", "yolo", "labelme"])
def test_saved_labels_hold_the_points_that_the_model_is_sure_of(toy, project, figures, format):
    toy.train(figures, epochs=1)
    image = figures / "val_1.png"
    flags = ("--infer_img", image, "--threshold", 0, "--save_labels", format, "--output_dir", "new")
    assert command("infer", "--weights", project.folder(), *flags) == 0
    expected = toy(image, 0).keypoints
    expected[0, :2, 2], expected[0, 2] = 2, 0
    np.testing.assert_allclose(read(f"new/{format}", SKELETON)[image.name], expected, atol=0.01)
    assert skeleton_of(DataFolder(f"new/{format}", "all")).names[:2] == NAMES[:2]


def test_each_image_of_a_batch_gets_its_points_in_its_own_pixels():
    model, images = as_if_trained(tiny_model("ppyoloe_pose")), random_images(2)
    scales = np.float32([[1, 1], [0.5, 0.25]])
    with paddle.no_grad():
        scaled = model.predict(images._replace(scale_factor=paddle.to_tensor(scales)))
        plain = model.predict(Images(*(one[1:] for one in images)))
    best = scaled.extra["keypoints"].numpy()[int(scaled.counts[0])]
    np.testing.assert_allclose(best, plain.extra["keypoints"].numpy()[0] * (4, 2, 1), atol=0.01)


@pytest.mark.slow
def test_a_model_trained_with_flips_tells_left_from_right(figures):
    """If a flip did not swap the two, both would be learnt at the figure's middle."""
    steps = "[Decode, RandomFlip: {}, NormalizeImage: {}]"
    options = [
        *QUICK,
        *("pretrain_weights=", "width_mult=0.125", "depth_mult=0.1", "use_ema=false"),
        *(
            "PPYOLOEPose.backbone=PatchBackbone",
            "PPYOLOEHead.reg_max=4",
            "KeypointHead.channels=16",
        ),
        f"TrainReader={{sample_transforms: {steps}, batch_transforms: []}}",
        "TestReader.sample_transforms=[Decode, NormalizeImage: {}]",
        *("TrainDataset.repeat=10", "LearningRate.base_lr=0.01", "epoch=4"),
    ]
    assert command("train", "-c", "ppyoloe_pose_s", "--data", figures, "-o", *options) == 0
    model = ppdet_lite.load("output/ppyoloe_pose_s")
    pixels = read_image(figures / "train_1.png")
    for image in (pixels, pixels[:, ::-1].copy()):
        result = model(image, 0)
        best = result[result.boxes[:, 3] - result.boxes[:, 1] > 30][0]
        _, left, right = best.keypoints[0, :, 0]
        assert left - right == pytest.approx(15, abs=5)
