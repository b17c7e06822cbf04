"""Masks are decoded, warped, pasted and drawn within their boxes, as if they were whole."""

import tracemalloc

import cv2
import numpy as np
import pytest
from pycocotools import mask as coco_mask

from ppdet_lite.columns import Masks
from ppdet_lite.columns.masks import decode_mask, encode_mask
from ppdet_lite.columns.patches import Patch
from ppdet_lite.structures import Category, Detections
from ppdet_lite.structures.geometry import scaling, warp_image
from ppdet_lite.tasks import InstanceSegmentation

SIZE, PHOTOGRAPH = (61, 83), (3000, 4000)
MATRICES = {
    "flip": scaling(-1, 1, shift=(83, 0)),
    "transpose": scaling()[:, [1, 0, 2]],
    "crop": scaling(shift=(-25, -15)),
    "outside": scaling(shift=(200, 0)),
    "shrink": scaling(0.371, 0.433),
    "halve": scaling(0.5, 0.5),  # every pixel is a tie
    "enlarge": scaling(1.713, 2.117),
    "rotate": cv2.getRotationMatrix2D((40, 30), 33, 0.9),
}


def examples():
    masks = np.zeros((7, *SIZE), np.uint8)
    masks[1] = masks[2, 0, 0] = masks[3, -1, -1] = masks[4, 10:50, 20:33] = 1
    masks[5, -9:, 30] = masks[5, :4, 31] = 1  # one run, through two columns
    masks[6, 5:45, 7:70] = np.random.default_rng(0).random((40, 63)) < 0.7
    return masks


def peak_bytes(compute):
    tracemalloc.start()
    try:
        compute()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_runs_as_bytes_as_text_and_as_a_list_are_decoded():
    masks = examples()
    as_bytes = [coco_mask.encode(np.asfortranarray(mask)) for mask in masks]
    as_text = [encode_mask(mask, *SIZE) for mask in masks]
    assert [one["counts"].decode() for one in as_bytes] == [one["counts"] for one in as_text]
    for encoded in (as_bytes, as_text):
        np.testing.assert_array_equal(Masks.of(encoded).to_numpy(SIZE), masks)
    pixels, x, y = Patch.of_rle({"size": [4, 5], "counts": [0, 0, 9, 2, 3, 1, 5]})
    assert (pixels.tolist(), x, y) == ([[1, 0], [1, 1]], 2, 1)


@pytest.mark.parametrize("counts", [[3, 18], [5, -2, 4], "o~~~~~~~0", "é"])
def test_runs_that_do_not_fit_are_refused(counts):
    with pytest.raises(ValueError, match="do not fit its size, 5 x 4"):
        Patch.of_rle({"size": [4, 5], "counts": counts})


@pytest.mark.parametrize("name", MATRICES)
def test_a_warp_is_that_of_the_whole_mask(name):
    matrix, size = MATRICES[name], (90, 100)
    warped = Masks.of(encode_mask(mask, *SIZE) for mask in examples()).warp(matrix, size)
    for mask, rle in zip(examples(), warped.values, strict=True):
        expected = warp_image(mask, matrix, size, cv2.INTER_NEAREST, 0)
        ties = 0.003 * expected.sum() if name == "rotate" else 0  # OpenCV rounds coordinates
        assert (decode_mask(rle) != expected).sum() <= ties


def test_a_small_mask_of_a_photograph_takes_little_memory():
    box = np.float32([[2000, 1000, 2200, 1150]])

    def paste_and_warp():
        masks = Masks.from_detections(np.ones((1, 1, 28, 28), np.float32), [0], box, PHOTOGRAPH)
        flipped = masks.warp(scaling(-1, 1, shift=(4000, 0)), PHOTOGRAPH)
        assert flipped.bounds(box).tolist() == [[1800, 1000, 2000, 1150]]

    assert peak_bytes(paste_and_warp) < 1 << 20


def test_a_box_that_is_empty_or_not_finite_has_an_empty_mask():
    boxes = np.float32([[5, 5, 5, 9], [np.nan] * 4, [0, 0, np.inf, 4], [200, 5, 300, 9]])
    masks = Masks.from_detections(np.ones((4, 1, 7, 7), np.float32), np.arange(4), boxes, SIZE)
    assert not masks.to_numpy(SIZE).any()


def test_a_mask_is_tinted_in_its_place_and_the_image_is_kept():
    image, masks = np.zeros((*SIZE, 3), np.uint8), examples()[[0, 3, 4]]
    column = Masks.of(encode_mask(mask, *SIZE) for mask in masks)
    boxes = np.float32([[60, 0, 61, 1]] * 3)
    found = Detections(0, boxes, np.ones(3), np.zeros(3, int), {"masks": column})
    is_drawn = InstanceSegmentation().draw(image, found, [Category(0, "")]).any(axis=2)
    assert is_drawn[masks.any(axis=0)].all() and not image.any()
    assert not is_drawn[15:, :17].any() and not is_drawn[15:55, 36:].any()
