"""Properties of any chain of transforms."""

from dataclasses import replace

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ppdet_lite.transforms.cropping import RandomCrop, RandomSizeCrop
from ppdet_lite.transforms.geometric import Pad, RandomExpand, RandomFlip, RandomRotate90
from ppdet_lite.transforms.layout import PadBox
from ppdet_lite.transforms.mixing import Mixup
from ppdet_lite.transforms.mosaic import Mosaic
from ppdet_lite.transforms.photometric import RandomDistort
from ppdet_lite.transforms.pipeline import Pipeline
from ppdet_lite.transforms.resizing import (
    BatchRandomResize,
    RandomResize,
    RandomShortSideResize,
    Resize,
)
from tests.transforms.samples import batch_of, difference, extent, mask_of, painted, seeded, waves

repeatable = settings(derandomize=True, database=None, deadline=None, max_examples=120)
seeds = st.integers(0, 2**32)

EXACT = [
    RandomFlip(0.5, 0.5),
    RandomRotate90(),
    RandomCrop(),
    RandomCrop(aspect_ratio=None, ioumode="iof", allow_no_crop=False),
    RandomSizeCrop(20, 70),
    RandomExpand(2, prob=0, fill_value=0),
    RandomExpand(1.5, prob=0, fill_value=(10, 20, 30)),
    Pad(pad_mode=1, fill_value=40),
]
RESIZES = [
    Resize((64, 96)),
    RandomResize([(60, 100), (140, 200)], random_interp=True),
    RandomShortSideResize([50, 110], 150),
]
OTHERS = [RandomDistort(), Mixup(), Mosaic(input_dim=(48, 64)), PadBox(2)]


def chains(options):
    return st.lists(st.sampled_from(options), min_size=1, max_size=5)


@st.composite
def scenes(draw, sides=(40, 100)):
    height, width = draw(st.integers(*sides)), draw(st.integers(*sides))
    boxes = []
    for _ in range(draw(st.integers(0, 3))):
        x, y = draw(st.integers(0, width - 1)), draw(st.integers(0, height - 1))
        boxes.append((x, y, draw(st.integers(x + 1, width)), draw(st.integers(y + 1, height))))
    return painted(boxes, (height, width), draw(st.sampled_from([None, "polygons", "masks"])))


@pytest.mark.slow
@repeatable
@given(scenes(), chains(EXACT), seeds, st.booleans())
def test_boxes_and_masks_stay_aligned_with_the_image(sample, chain, seed, fuse):
    batch = batch_of(Pipeline(chain, fuse=fuse), [sample], seeded(seed))
    for row in range(batch.counts[0]):
        paint = batch.pixels[0, ..., batch.labels[0, row]] == 255
        np.testing.assert_array_equal(batch.boxes[0, row], extent(paint))
        if sample.objects.extra:
            np.testing.assert_array_equal(
                mask_of(batch.extra["masks"][0].values[row], paint.shape), paint
            )


@pytest.mark.slow
@repeatable
@given(scenes(sides=(1, 60)), chains(EXACT + RESIZES + OTHERS), seeds)
def test_fusing_changes_no_object_and_no_input(sample, chain, seed):
    sample.image.flags.writeable = sample.objects.boxes.flags.writeable = False
    plain, fused = (
        batch_of(Pipeline(chain, fuse=fuse), [sample], seeded(seed, sample))
        for fuse in (False, True)
    )
    for name in ("boxes", "labels", "weights", "valid", "im_shape", "scale_factor"):
        np.testing.assert_array_equal(getattr(plain, name), getattr(fused, name))
    assert fused.pixels.shape == plain.pixels.shape
    assert fused.pixels.dtype == np.uint8
    boxes = fused.boxes[fused.valid]
    assert (boxes[:, :2] >= 0).all() and (boxes[:, 2:] > boxes[:, :2]).all()
    assert (boxes[:, 2:] <= fused.im_shape[0, ::-1]).all()
    assert len(sample.objects) or fused.counts == (0,)


@pytest.mark.slow
@repeatable
@given(chains([*EXACT, RandomDistort()]), st.sampled_from([48, 100, 230]), st.integers(0, 4), seeds)
def test_fused_pixels_are_close_to_unfused_ones(chain, size, interp, seed):
    sample = replace(painted(), image=waves())
    resize = BatchRandomResize([size], keep_ratio=False, interp=interp)
    plain, fused = (
        batch_of(Pipeline(chain, [resize], fuse=fuse), [sample], seeded(seed)).pixels
        for fuse in (False, True)
    )
    # OpenCV's nearest leans half a pixel to the top left, so mirroring after it differs more.
    assert difference(plain, fused).mean() < (15 if interp == cv2.INTER_NEAREST else 2)


@pytest.mark.parametrize("segments", ["polygons", "masks"])
@pytest.mark.parametrize("resize", RESIZES)
def test_resizing_keeps_objects_aligned_with_the_image(resize, segments):
    for seed in range(8):
        pipeline = Pipeline([RandomExpand(1.5, 0, 0), RandomFlip(), resize], fuse=True)
        batch = batch_of(pipeline, [painted(segments=segments)], seeded(seed))
        for row, box in enumerate(batch.boxes[0]):
            paint = batch.pixels[0, ..., row] > 127
            assert difference(extent(paint), box).max() <= 1.1
            assert (
                difference(
                    extent(mask_of(batch.extra["masks"][0].values[row], paint.shape)), box
                ).max()
                < 0.7
            )


def test_a_fused_expansion_is_placed_to_a_fraction_of_a_pixel():
    pipeline = Pipeline([RandomExpand(3, 0, 0), Resize(101, interp=3)], fuse=True)
    for seed in range(20):
        batch = batch_of(pipeline, [painted()], seeded(seed))
        moments = cv2.moments(batch.pixels[0, ..., 1])
        centre = np.array([moments["m10"], moments["m01"]]) / moments["m00"] + 0.5
        assert difference(centre, batch.boxes[0, 1].reshape(2, 2).mean(axis=0)).max() < 0.2


def test_a_fused_expansion_never_allocates_its_canvas():
    pipeline = Pipeline([RandomExpand(100_000, prob=0), Resize(32)], fuse=True)
    assert np.median(batch_of(pipeline, [painted()], seeded()).pixels) == 128
