"""Keypoint AP, against pycocotools."""

import json

import numpy as np
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from ppdet_lite.datasets import COCODataSet
from ppdet_lite.datasets.skeletons import skeleton_of
from ppdet_lite.metrics.keypoints import COCOKeypointMetric
from ppdet_lite.structures import Detections
from ppdet_lite.tasks import PoseEstimation


def assert_equals_pycocotools(folder, labels, image_dir="", sigmas=None):
    """On noisy copies of the labels, with more than 20 detections in some images."""
    dataset = COCODataSet(str(folder), image_dir, labels, allow_empty=True)
    task, rng, found = PoseEstimation(skeleton_of(dataset)), np.random.default_rng(0), []
    dataset = dataset.with_columns(task.columns)
    for sample in dataset:
        objects = sample.objects.select(np.arange(len(sample.objects)).repeat(8))
        points = objects.extra["keypoints"].values
        points = np.where(points[..., 2:] > 0, points, objects.boxes[:, None, :3])
        spread = np.sqrt(objects.areas) * rng.uniform(0.01, 0.4, len(objects))
        points[..., :2] += rng.normal(size=points[..., :2].shape) * spread[:, None, None]
        points[..., 2] = 1
        extra = {"keypoints": task.columns["keypoints"](points)}
        scores = rng.random(len(objects))
        found.append(Detections(sample.image_id, objects.boxes, scores, objects.labels, extra))
    files = (task.records(one, dataset.classes) for one in found)
    records = json.loads(json.dumps([row for file in files for row in file["keypoints.json"]]))
    truth = COCO(folder / labels)
    truth.dataset.setdefault("info", {})
    reference = COCOeval(truth, truth.loadRes(records), "keypoints")
    if sigmas:
        reference.params.kpt_oks_sigmas = np.array(sigmas)
    reference.evaluate()
    reference.accumulate()
    reference.summarize()
    values = COCOKeypointMetric().score(dataset, found).values
    assert 0.02 < reference.stats[0] < 0.9
    ours = [value for name, value in values.items() if name.startswith("keypoint_")]
    assert ours == pytest.approx(reference.stats.tolist(), abs=1e-9)


def test_with_the_datas_own_sigmas(figures):
    assert_equals_pycocotools(figures, "train.json", sigmas=[0.1, 0.2, 0.2])


def test_on_cocos_people(shared):
    folder = shared / "data" / "coco-keypoints"
    assert_equals_pycocotools(folder, "annotations/person_keypoints_val2017.json", "val2017")
