from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import pytest

from ppdet_lite.columns import CORNERS, Corners, quads
from ppdet_lite.columns.masks import encode_mask
from ppdet_lite.errors import ConfigError
from ppdet_lite.structures import Objects, Sample
from ppdet_lite.transforms import Context, Mosaic, RandomCrop, RandomExpand, RandomRotate90
from ppdet_lite.transforms.rotating import (
    Poly2RBox,
    RandomRFlip,
    RandomRotatedCrop,
    RandomRRotate,
    RResize,
    RRotate,
)
from tests.rotated.shapes import assert_same_corners, corners_of, rectangles, shapely_ious

AWKWARD = [  # equal, turned into itself, touching, sharing an edge, inside, nearly parallel, thin
    (50, 50, 20, 10, 0), (50, 50, 10, 20, np.pi / 2), (70, 50, 20, 10, 0), (55, 50, 20, 10, 0),
    (50, 50, 4, 4, 0.3), (50, 50, 20, 10, 1e-7), (50, 50, 60, 0.1, np.pi / 4),
]  # fmt: skip


@pytest.mark.parametrize("shift", [0, 20_000])
def test_the_iou_is_shapelys(shift):
    boxes = corners_of([*AWKWARD, *rectangles(20)]).round(9)
    uneven = corners_of(rectangles(10, 1)) + np.random.default_rng(0).uniform(-1, 1, (10, 4, 2))
    concave = [[[40, 40], [60, 50], [40, 60], [50, 50]]]
    shapes = np.concatenate([boxes, uneven[:, ::-1], concave])
    found = quads.ious(shapes + shift, shapes + shift)
    np.testing.assert_allclose(found, shapely_ious(shapes, shapes), atol=1e-8)


def test_the_models_iou_is_shapelys():
    from ppdet_lite.modeling import rotated_boxes

    # isort: split
    import paddle

    rows = np.float32([*AWKWARD, *rectangles(20)])
    tensor, corners = paddle.to_tensor(rows), corners_of(rows.astype(float))
    found = rotated_boxes.iou(tensor.unsqueeze(1).unbind(-1), tensor.unsqueeze(0).unbind(-1))
    np.testing.assert_allclose(found, shapely_ious(corners, corners), atol=1e-4)


def test_collation_gives_angles_under_a_quarter_turn():
    rows = np.vstack([rectangles(9), [(9, 9, 8, 4, turn * np.pi / 2) for turn in range(4)]])
    [found] = Corners.collate([Corners.of(corners_of(rows))], np.ones((1, 13), bool))
    np.testing.assert_allclose(found[:9], rows[:9], atol=1e-4)
    np.testing.assert_allclose(found[9:, 2:], [(8, 4, 0), (4, 8, 0)] * 2, atol=1e-4)


def test_any_outline_gives_clockwise_corners():
    box = np.array([[2.0, 3], [9, 3], [9, 7], [2, 7]])
    outlines = [box[::-1], box[[0, 1, 3, 2]], box[[0, 1, 2, 3, 0]], np.vstack([box, [5, 5]])]
    stated = [
        *([one.ravel().tolist()] for one in outlines),
        encode_mask(np.ones((4, 7)), 9, 12, 2, 3),
    ]
    assert_same_corners([Corners.parse(one) for one in stated], [box] * 5, 1e-4)


def test_a_cut_box_keeps_its_angle():
    rows = [(0, 50, 60, 10, 0.5), (-8, -8, 40, 2, -np.pi / 4), (50, 50, 20, 10, 1)]
    clipped, is_visible = Corners.of(corners_of(rows)).clip((100, 100))
    assert is_visible.tolist() == [True, False, True]
    *_, width, height, angle = quads.smallest_rectangle(clipped.values[0])
    assert (width, height, angle) == pytest.approx((30 + 5 * np.tan(0.5), 10, 0.5), abs=1e-3)
    np.testing.assert_array_equal(clipped.values[2], corners_of(rows)[2])


def painted(rows=((70, 45, 50, 20, 0.5),)):
    corners, image = corners_of(rows), np.zeros((100, 140, 3), np.uint8)
    cv2.fillPoly(image, np.rint((corners - 0.5) * 16).astype(np.int32), (255,) * 3, shift=4)
    extra = {CORNERS: Corners.of(corners)}
    objects = Objects.of(quads.enclosing_boxes(corners), [0] * len(rows), extra=extra)
    return Sample(0, Path("a.png"), (100, 140), objects, image)


@pytest.mark.parametrize(
    "transform",
    [
        RandomRFlip(1, 0.5),
        RandomRotate90(1),
        RResize(200, keep_ratio=True),
        RandomExpand(2, 0),
        RandomCrop(allow_no_crop=False),
        RRotate(1.5, 30, auto_bound=False),
        RandomRRotate(angle=(-180, 180), angle_mode="range"),
        RandomRotatedCrop(64, object_prob=1),
        Mosaic(input_dim=200, degrees=(-40, 40), scale=(0.8, 1), enable_mixup=False),
    ],
    ids=lambda one: type(one).__name__,
)
def test_corners_follow_the_pixels(transform):
    for seed in range(4):
        moved = transform(
            painted(), replace(Context(), rng=np.random.default_rng(seed), draw=painted)
        )
        corners, is_white = moved.objects.extra[CORNERS].values, moved.image[..., 0] > 160
        labelled = np.zeros(is_white.shape, np.uint8)
        for one in np.rint((corners - 0.5) * 16).astype(np.int32):
            cv2.fillPoly(labelled, [one], 1, shift=4)
        assert (is_white & labelled).sum() > 0.88 * (is_white | labelled).sum()
        assert (quads.signed_areas(corners) > 0).all()


def test_a_rotation_is_clockwise_and_leaves_tight_boxes():
    objects = RRotate(angle=-np.degrees(0.5), auto_bound=False)(painted(), Context()).objects
    np.testing.assert_allclose(objects.boxes[0, 2:] - objects.boxes[0, :2], (50, 20), atol=1e-6)


def test_thin_boxes_are_filtered():
    sample = painted([(70, 45, 50, 1.5, 0.7), (70, 45, 3, 3, 0.7)])
    assert len(Poly2RBox()(sample, Context()).objects) == 2
    for mode, threshold, row in (("edge", 2, 1), ("area", 10, 0)):
        kept = Poly2RBox(threshold, mode)(sample, Context()).objects
        np.testing.assert_array_equal(kept.boxes, sample.objects.boxes[[row]])


def test_a_list_of_angles_needs_a_mode():
    with pytest.raises(ConfigError, match="angle_mode: value"):
        RandomRRotate(angle=(30, 60))
