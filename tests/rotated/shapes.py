"""Random rotated boxes, and Shapely's IoU of them."""

import numpy as np
from shapely import Polygon

from ppdet_lite.columns import CORNERS, Corners, quads
from ppdet_lite.structures import Detections


def rectangles(count, seed=0, side=100):
    """[count, 5], as `Corners.collate` gives them."""
    low, high = [0.3 * side] * 2 + [4, 4, 0], [0.7 * side] * 2 + [40, 40, np.pi / 2]
    return np.random.default_rng(seed).uniform(low, high, (count, 5))


def corners_of(rows):
    return np.reshape([quads.of_rectangle(*row) for row in rows], (-1, 4, 2))


def shapely_ious(some, others):
    some, others = ([Polygon(one) for one in part] for part in (some, others))
    shared = np.array([[a.intersection(b).area for b in others] for a in some])
    return shared / (np.add.outer([a.area for a in some], [b.area for b in others]) - shared)


def detections(corners, scores=1.0, labels=0, image_id=1):
    scores, labels = (np.broadcast_to(one, len(corners)).copy() for one in (scores, labels))
    extra = {CORNERS: Corners.of(corners)}
    return Detections(image_id, quads.enclosing_boxes(corners), scores, labels, extra)


def assert_same_corners(found, expected, atol=0.02):
    """Whichever corner comes first. Both go clockwise."""
    assert np.shape(found) == np.shape(expected)
    gaps = [abs(np.roll(found, turn, axis=1) - expected).max(axis=(1, 2)) for turn in range(4)]
    assert np.min(gaps, axis=0).max() <= atol
