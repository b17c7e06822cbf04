from dataclasses import replace

import numpy as np
import pytest

from ppdet_lite.metrics import COCOMetric
from ppdet_lite.metrics.bootstrap import ImageMatches
from ppdet_lite.metrics.tables import DetectionTable
from tests.metrics.scenes import Scenes, random_scenes


def matches_of(dataset, detections, max_dets=100):
    """An image's id serves as its hash."""
    table = DetectionTable(dataset, detections)
    hashes = np.array([one.image_id for one in table.ground_truth.samples], np.uint64)
    text = ImageMatches.of(table, hashes, max_dets).encode()
    return ImageMatches.decode(text, len(dataset.classes))


@pytest.mark.parametrize(("seed", "max_dets"), [(0, 100), (1, 100), (2, 3)])
def test_each_image_once_gives_cocos_ap(seed, max_dets):
    dataset, detections = random_scenes(seed, images=30)
    scores = COCOMetric(max_dets).score(dataset, detections).values
    [ap] = matches_of(dataset, detections, max_dets).ap(np.ones((1, 30), int))
    assert ap == pytest.approx([scores["bbox_ap"], scores["bbox_ap50"]])


@pytest.mark.parametrize("seed", range(3))
def test_a_resample_scores_as_a_data_set_with_those_copies(seed):
    dataset, detections = random_scenes(seed, classes=12)
    rng = np.random.default_rng(seed)
    detections = [replace(one, scores=rng.random(len(one))) for one in detections]  # no ties
    chosen = rng.integers(12, size=12)
    copies = Scenes(
        [replace(dataset[i], image_id=n) for n, i in enumerate(chosen)], dataset.classes
    )
    found = [replace(detections[i], image_id=n) for n, i in enumerate(chosen)]
    draws = np.bincount([dataset[i].image_id // 3 for i in chosen], minlength=12)
    [[ap, _]] = matches_of(dataset, detections).ap(draws[None])
    assert ap == pytest.approx(COCOMetric().score(copies, found).values["bbox_ap"])


def test_no_detections_score_zero_in_every_resample():
    assert not matches_of(random_scenes(0)[0], []).resampled_ap().any()
