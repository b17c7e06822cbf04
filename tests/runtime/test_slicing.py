import itertools
import tracemalloc

import numpy as np
import pytest

from ppdet_lite.columns import Masks
from ppdet_lite.columns.masks import decode_mask, encode_mask
from ppdet_lite.runtime import Predictor, Slicing
from ppdet_lite.structures import Detections
from tests.runtime.patches import picture, squares_in

TILES = [(0, 0, 40, 30), (20, 0, 60, 30)]


def found(box, score, label=0, masks=None):
    extra = {"masks": Masks.of(masks)} if masks else {}
    return Detections(9, np.array([box], np.float32), np.array([score]), np.array([label]), extra)


@pytest.mark.parametrize("size", [(1, 1), (50, 300), (64, 48), (65, 49), (301, 173)])
@pytest.mark.parametrize("overlap", [0, 0.25, 0.99])
def test_tiles_are_of_one_size_and_cover_the_image(size, overlap):
    covered = np.zeros(size, bool)
    tiles = Slicing((64, 48), (overlap, overlap)).tiles(*size)
    for x1, y1, x2, y2 in tiles:
        covered[y1:y2, x1:x2] = True
        assert covered[y1:y2, x1:x2].shape == (min(64, size[0]), min(48, size[1]))
    assert covered.all() and len(set(tiles)) == len(tiles)


@pytest.mark.parametrize("batch_size", [1, 4])
def test_objects_too_small_for_the_whole_image_are_found_once(model_dir, predictor, batch_size):
    objects = [(0, [24, 24, 32, 32]), (1, [120, 80, 128, 88])]
    image = picture(*objects, height=104, width=128)
    assert not len(predictor(image).above(0.5))
    sliced = Predictor.from_export(model_dir, batch_size=batch_size, slicing=Slicing((32, 32)))
    results = sliced.predict([image, picture(), image])
    assert [sorted(squares_in(result)) for result in results] == [objects, [], objects]


@pytest.mark.parametrize(
    ("options", "label", "count"),
    [({}, 0, 1), ({}, 1, 2), ({"match_metric": "iou"}, 0, 2), ({"combine_method": "concat"}, 0, 2)],
)
def test_a_truncated_box_is_merged_into_the_complete_one(options, label, count):
    parts = [found([35, 5, 40, 25], 0.6, label), found([15, 5, 35, 25], 0.9)]
    joined = Slicing(**options).combine(TILES, parts)
    assert (joined.image_id, len(joined), joined.boxes[0].tolist()) == (9, count, [35, 5, 55, 25])


def test_masks_move_with_their_tiles():
    mask = (encode_mask(np.ones((2, 3)), 30, 40, x=1, y=4),)
    parts = [found([1, 4, 4, 6], score, masks=mask) for score in (0.5, 0.9)]
    expected = np.zeros((30, 60))
    expected[4:6, 21:24] = 1
    assert np.array_equal(
        decode_mask(Slicing().combine(TILES, parts).extra["masks"].values[0]), expected
    )


def sliced(objects, size, slicing, score_of):
    """Merge each object's visible parts. `score_of` maps the visible fraction to a score."""
    tiles, parts = slicing.tiles(size, size), []
    for tile in tiles:
        seen = np.clip(objects, tile[:2] * 2, tile[2:] * 2)
        fractions = (seen[:, 2:] - seen[:, :2]).prod(1) / (objects[:, 2:] - objects[:, :2]).prod(1)
        boxes, fractions = seen[fractions > 0] - tile[:2] * 2, fractions[fractions > 0]
        parts.append(
            Detections(0, np.float32(boxes), score_of(fractions), np.zeros(len(boxes), int))
        )
    return slicing.combine(tiles, parts)


def test_the_complete_box_replaces_a_truncated_one_with_a_higher_score():
    corners = np.array(list(itertools.product(range(0, 380, 31), repeat=2)))
    objects = np.hstack([corners, corners + 22])
    joined = sliced(objects, 400, Slicing((100, 100)), lambda fractions: 0.9 - 0.5 * fractions**4)
    assert sorted(joined.boxes.tolist()) == objects.tolist()
    assert joined.scores.max() > 0.8  # no object drops below a threshold that its part passed


@pytest.mark.parametrize(
    "other", [found([2, 2, 30, 28], 0.02), found([5, 10, 9, 14], 0.6)], ids=["faint", "inside"]
)
def test_a_faint_or_smaller_box_does_not_replace_a_truncated_one(other):
    joined = Slicing().combine(TILES, [found([22, 5, 40, 25], 0.9), other])
    assert joined.boxes.tolist() == [[22, 5, 40, 25]]


def test_merging_compares_only_neighbours():
    compared = []

    def work(size):
        corners = np.array(list(itertools.product(range(0, size - 10, 25), repeat=2)))
        objects = np.hstack([corners, corners + 10])
        minimum = np.minimum

        def counting(*arguments, **options):
            compared.append((result := minimum(*arguments, **options)).size)
            return result

        counting.reduce = minimum.reduce
        compared.clear()
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(np, "minimum", counting)
            assert len(
                sliced(objects, size, Slicing((100, 100)), lambda fractions: fractions)
            ) == len(objects)
        return sum(compared) / len(objects)

    assert 0 < work(1200) < 1.5 * work(400)


def test_placing_a_mask_costs_no_more_in_a_larger_image():
    tiles = [(0, 0, 40, 30), (9960, 9970, 10000, 10000)]
    parts = [found([1, 4, 4, 6], 0.9, masks=(encode_mask(np.ones((2, 3)), 30, 40),))] * 2
    Slicing().combine(TILES, parts)
    tracemalloc.start()
    try:
        assert len(Slicing().combine(tiles, parts).extra["masks"].values) == 2
        assert tracemalloc.get_traced_memory()[1] < 1 << 20
    finally:
        tracemalloc.stop()
