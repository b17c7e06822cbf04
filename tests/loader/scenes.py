"""A tiny data set, and readers over it."""

import numpy as np
from PIL import Image

from ppdet_lite.config import Workspace, load_config
from ppdet_lite.datasets import COCODataSet
from ppdet_lite.loader import TrainReader
from ppdet_lite.transforms.geometric import RandomFlip
from ppdet_lite.transforms.photometric import NormalizeImage, RandomDistort
from ppdet_lite.transforms.resizing import Resize
from tests.datasets.samples import annotation, coco, write_coco


def write_dataset(folder, images=11, annotations=None, **options):
    arguments = write_coco(folder, coco(images, annotations))
    for number in range(1, images + 1):
        noise = np.random.default_rng(number).integers(0, 256, (50, 100, 3), np.uint8)
        Image.fromarray(noise).save(folder / f"pictures/{number}.jpg")
    return COCODataSet(**arguments, **options)


def one_image_with(folder, *boxes, **more):
    return write_dataset(folder, 1, [annotation(1, bbox=box, **more) for box in boxes])


def train_reader(*extra, batch_size=2, **options):
    resize = Resize(target_size=[16, 16], keep_ratio=False)
    steps = [*extra, RandomDistort(), RandomFlip(), resize, NormalizeImage()]
    return TrainReader(steps, batch_size=batch_size, **options)


def reader_from(folder, text, name="TrainReader"):
    (folder / "config.yml").write_text(text)
    return Workspace(load_config(folder / "config.yml")).create(name)


def rows(batches):
    """Each image's id, pixels and boxes."""
    return [
        (image_id, pixels.tobytes(), boxes[valid].tobytes())
        for batch in batches
        for image_id, pixels, boxes, valid in zip(
            batch.image_ids,
            batch.images.image.numpy(),
            batch.targets.boxes.numpy(),
            batch.targets.valid.numpy(),
            strict=True,
        )
    ]


def ids(batches):
    return [batch.image_ids for batch in batches]
