from dataclasses import replace

import numpy as np
import pytest

from ppdet_lite.transforms.mosaic import RandomMosaic
from ppdet_lite.transforms.pipeline import Pipeline
from tests.transforms.samples import batch_of, extent, mask_of, painted, seeded


def mosaics(sample, count=30, **arguments):
    context = seeded(partner=sample)
    return [RandomMosaic(**arguments)(sample, context) for _ in range(count)]


@pytest.mark.parametrize("segments", ["polygons", "masks"])
def test_objects_stay_on_their_pixels(segments):
    results = mosaics(painted(segments=segments), eval_size=(64, 96))
    assert max(len(result.objects) for result in results) >= 6
    for result in results:
        assert result.image.shape == (96, 144, 3)
        objects = result.objects
        for box, label, segment in zip(
            objects.boxes, objects.labels, objects.extra["masks"].values, strict=True
        ):
            if (mask := mask_of(segment, (96, 144)) > 0).sum() > 100:
                assert np.median(result.image[mask, label]) == 255
                assert ((extent(mask) - box) * (1, 1, -1, -1) > -1.5).all()


def test_objects_have_the_scale_and_the_visibility_that_are_asked_for():
    sample = painted([(50, 40, 70, 50)], (90, 120))
    results = mosaics(sample, scale=(2, 2), min_visibility=0.5)
    boxes = np.concatenate([result.objects.boxes for result in results])
    shares = (boxes[:, 2:] - boxes[:, :2]).prod(axis=1) / (40 * 20)
    assert 0.45 < shares.min() < 0.8 and shares.max() == pytest.approx(1, abs=0.06)


def test_no_part_is_padded_even_at_a_small_scale():
    sample = replace(painted([], (1, 3)), image=np.full((1, 3, 3), 7, np.uint8))
    assert all((result.image == 7).all() for result in mosaics(sample, scale=(0.1, 0.1)))


def test_a_class_that_one_image_lacks_is_ignored_in_its_tile_only():
    partial = replace(painted(), labelled_classes=np.array([True, False, True]))
    batch = batch_of(Pipeline([RandomMosaic(eval_size=64)]), [partial], seeded(1, painted()))
    [[(left, top, right, bottom)]] = batch.ignored_boxes
    assert (left, top) == (0, 0) and 24 <= right <= 72 and 24 <= bottom <= 72
    assert batch.ignored_classes.tolist() == [[[0, 1, 0]]]
