import pickle
from dataclasses import dataclass

import numpy as np
import pytest
from PIL import Image

from ppdet_lite.loader import TrainReader
from ppdet_lite.loader.cache import ImageCache
from ppdet_lite.structures import Sample
from ppdet_lite.transforms.cropping import RandomCrop
from ppdet_lite.transforms.geometric import RandomExpand
from ppdet_lite.transforms.label_sizes import open_sample
from ppdet_lite.transforms.mosaic import Mosaic
from ppdet_lite.transforms.photometric import RandomDistort
from ppdet_lite.transforms.resizing import BatchRandomResize
from tests.loader.scenes import rows, train_reader

IMAGE_BYTES = 50 * 100 * 3


def test_workers_share_the_cache(dataset):
    options = {"fuse_transforms": False, "drop_last": False}
    expected = rows(train_reader(**options)(dataset, 0).epoch(5))
    with train_reader(cache_mb=1, **options)(dataset, 3) as loader:
        rows(loader.epoch(0))
        for sample in dataset:
            sample.path.unlink()
        assert rows(loader.epoch(5)) == expected


def pixels_of(cache, index, sample, writer=0):
    return open_sample(cache.open(index, sample, writer))[1].pixels()


def test_the_limit_is_for_all_workers_together(dataset):
    cache = ImageCache(len(dataset), 5 * IMAGE_BYTES, writers=2)
    for index, sample in enumerate(dataset):
        pixels_of(cache, index, sample, writer=index % 2)
        Image.new("RGB", (100, 50)).save(sample.path)
    kept = [index for index, sample in enumerate(dataset) if pixels_of(cache, index, sample).any()]
    assert kept == [0, 1, 2, 3]
    assert len(pickle.dumps(cache)) < 200


def test_a_cached_image_is_rotated_to_match_its_labels(dataset):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.zeros((50, 100, 3), np.uint8)).save(dataset[0].path, exif=exif)
    cache = ImageCache(1, 2 * IMAGE_BYTES, writers=1)
    assert [pixels_of(cache, 0, dataset[0]).shape for _ in range(2)] == [(50, 100, 3)] * 2


def test_an_index_that_gives_another_file_gets_that_files_pixels(dataset):
    cache = ImageCache(1, 3 * IMAGE_BYTES, writers=1)
    Image.new("RGB", (100, 50)).save(dataset[1].path)
    assert [pixels_of(cache, 0, dataset[n]).any() for n in (0, 1, 0)] == [True, False, True]


@dataclass(frozen=True)
class WithCamera(Sample):
    camera: str = "left"


def test_a_subclass_of_sample_keeps_its_fields_under_the_default_cache(dataset, monkeypatch):
    monkeypatch.setattr(dataset, "training_sample", lambda n: WithCamera(**vars(dataset[n])))
    cameras = set()
    steps = [lambda sample, context: cameras.add(sample.camera) or sample]
    next(iter(TrainReader(steps, batch_size=2)(dataset, 0).epoch(0)))
    assert cameras == {"left"}


def overwrite_pixels(sample, context):
    assert type(sample) is type(context.draw()) is Sample
    sample.image[:20] = 255 - sample.image[:20]
    return sample


@pytest.mark.slow
@pytest.mark.parametrize(
    "steps",
    [[RandomDistort(), RandomExpand(2), RandomCrop()], [Mosaic(1, 12)], [overwrite_pixels]],
    ids=["crops", "mosaic", "a user's transform"],
)
def test_downscaled_batches_are_the_same_whatever_the_cache_and_the_workers(dataset, steps):
    def two_epochs(cache_mb, workers):
        resize = [BatchRandomResize([6, 12, 24], keep_ratio=False, random_interp=True)]
        mosaic = {"mosaic_epoch": 0} if isinstance(steps[0], Mosaic) else {}
        reader = TrainReader(steps, resize, batch_size=2, cache_mb=cache_mb, **mosaic)
        with reader(dataset, workers) as loader:
            return rows(loader.epoch(0)) + rows(loader.epoch(1))

    assert two_epochs(0, 0) == two_epochs(1, 0) == two_epochs(0.05, 2)


@pytest.mark.parametrize(("side", "is_kept"), [(6, True), (12, False)])
def test_by_default_only_much_reduced_jpegs_are_kept(dataset, side, is_kept):
    reader = TrainReader([], [BatchRandomResize([side], keep_ratio=False)], drop_last=False)
    with reader(dataset, 0) as loader:
        before = rows(loader.epoch(0))
        for sample in dataset:
            Image.new("RGB", (100, 50)).save(sample.path)
        assert (rows(loader.epoch(0)) == before) is is_kept
