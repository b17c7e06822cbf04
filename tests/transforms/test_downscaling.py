"""Training decodes a JPEG at a reduced scale, and its boxes stay on its pixels."""

import copy

import cv2
import numpy as np
import pytest
from PIL import Image

from ppdet_lite.errors import DataError
from ppdet_lite.structures import Objects, Sample
from ppdet_lite.transforms import Context
from ppdet_lite.transforms.cropping import RandomSizeCrop
from ppdet_lite.transforms.geometric import RandomExpand, RandomFlip, RandomRotate90
from ppdet_lite.transforms.mosaic import Mosaic
from ppdet_lite.transforms.photometric import RandomDistort
from ppdet_lite.transforms.pipeline import Pipeline
from ppdet_lite.transforms.reading import ImageFile, read_image
from ppdet_lite.transforms.resizing import BatchRandomResize, Resize
from tests.transforms.samples import difference, waves

SIZE = (1003, 1205)  # no scale divides either
KINDS = {
    "plain": ("RGB", {}),
    "grey": ("L", {}),
    "progressive": ("RGB", {"progressive": True}),
    "CMYK": ("CMYK", {}),
}


@pytest.fixture
def downscales(monkeypatch):
    used, decode = [], ImageFile.stored_pixels
    monkeypatch.setattr(ImageFile, "stored_pixels", lambda f, n=1: used.append(n) or decode(f, n))
    return used


def square(path, orientation=1, mode="RGB", **options):
    """A white square on black, and its box in the upright image."""
    pixels, exif = np.zeros(SIZE, np.uint8), Image.Exif()
    pixels[421:583, 503:689], exif[0x0112] = 255, orientation
    Image.fromarray(pixels).convert(mode).save(path, exif=exif, quality=95, **options)
    x, y, width, height = cv2.boundingRect(np.uint8(read_image(path)[..., 0] > 127))
    return Sample(0, path, objects=Objects.of([x, y, x + width, y + height], [0]))


def load(sample, steps, batch_steps=(), seed=0, fuse=True):
    pipeline = Pipeline(steps, batch_steps, fuse=fuse)
    context, of_batch = Context(0, np.random.default_rng(seed), lambda: sample), Context(seed)
    new_size = pipeline.coming_resize(copy.deepcopy(of_batch))
    return pipeline.collate([pipeline.prepare(sample, context, new_size)], of_batch)


def misplacement(batch):
    """How far the center of the white is from that of the box."""
    moments = cv2.moments(batch.pixels[0, ..., 0] * np.float32(batch.pixels[0, ..., 0] > 8))
    center = np.array([moments["m10"], moments["m01"]]) / moments["m00"] + 0.5
    return np.abs(center - batch.boxes[0, 0].reshape(2, 2).mean(axis=0)).max()


@pytest.mark.parametrize("orientation", range(1, 9))
def test_boxes_stay_aligned_through_exif_crops_and_padding(tmp_path, downscales, orientation):
    sample = square(tmp_path / "a.jpg", orientation)
    downscales.clear()
    steps = [RandomSizeCrop(750, 1100), RandomExpand(1.5, 0.5, 0), RandomFlip(), RandomRotate90()]
    for seed, size in enumerate([93, 110, 187, 230, 372, 120]):
        resize = BatchRandomResize([size], keep_ratio=False, interp=1 + seed % 4)
        assert misplacement(load(sample, steps, [resize], seed + 10 * orientation)) < 0.2
    assert set(downscales) == {2, 4, 8}


@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_of_jpeg_is_aligned_and_refused_if_truncated(tmp_path, downscales, kind):
    mode, options = KINDS[kind]
    sample = square(path := tmp_path / "a.jpg", 6, mode, **options)
    assert misplacement(load(sample, [Resize(120, interp=3)])) < 0.2
    assert downscales[-1] == (1 if kind == "CMYK" else 8)
    path.write_bytes(path.read_bytes()[:-2000])
    with pytest.raises(DataError, match="truncated or damaged"):
        load(sample, [Resize(120)])


def test_the_scale_is_the_smallest_that_the_batchs_size_allows(tmp_path, downscales):
    sample, sizes = square(tmp_path / "a.jpg"), {125: 8, 126: 4, 501: 2, 502: 1}
    pipeline = Pipeline([], [BatchRandomResize(list(sizes), keep_ratio=False)], fuse=True)
    seen = {}
    for seed in range(12):
        preview, context = (Context(0, np.random.default_rng(seed)) for _ in range(2))
        prepared = pipeline.prepare(sample, Context(), pipeline.coming_resize(preview))
        seen[pipeline.collate([prepared], context).pixels.shape[1]] = downscales[-1]
    assert seen == sizes


@pytest.mark.parametrize(
    "steps",
    [[RandomDistort(), RandomExpand(2), RandomSizeCrop(400, 1500)], [Mosaic(1, 96)]],
    ids=["crops", "mosaic"],
)
def test_the_batch_is_nearly_that_of_the_whole_files(tmp_path, downscales, steps):
    cv2.imwrite(str(path := tmp_path / "a.jpg"), cv2.resize(waves(), SIZE[::-1]))
    sample = Sample(0, path, objects=Objects.of([100, 200, 900, 800], [0]))
    resize = [BatchRandomResize([96], keep_ratio=False, interp=3)]
    for seed in range(4):
        plain = load(sample, steps, resize, seed, fuse=False)
        assert set(downscales) == {1}
        downscales.clear()
        fused = load(sample, steps, resize, seed)
        assert min(downscales) > 1
        downscales.clear()
        np.testing.assert_array_equal(plain.boxes, fused.boxes)
        assert difference(plain.pixels, fused.pixels).mean() < 2.5
