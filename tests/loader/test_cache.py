import pickle

import numpy as np
from PIL import Image

from ppdet_lite.loader.cache import ImageCache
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


def test_the_limit_is_for_all_workers_together(dataset):
    cache = ImageCache(len(dataset), 5 * IMAGE_BYTES, writers=2)
    for index, sample in enumerate(dataset):
        cache.read(index, sample, writer=index % 2)[:] = 0
        Image.new("RGB", (100, 50)).save(sample.path)
    kept = [index for index, sample in enumerate(dataset) if cache.read(index, sample, 0).any()]
    assert kept == [0, 1, 2, 3]
    assert len(pickle.dumps(cache)) < 200


def test_a_cached_image_is_rotated_to_match_its_labels(dataset):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.zeros((50, 100, 3), np.uint8)).save(dataset[0].path, exif=exif)
    cache = ImageCache(1, 2 * IMAGE_BYTES, writers=1)
    assert [cache.read(0, dataset[0], 0).shape for _ in range(2)] == [(50, 100, 3)] * 2
