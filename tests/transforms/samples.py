"""Test images in which each object is painted in its own channel."""

from pathlib import Path

import numpy as np
from pycocotools import mask as coco_mask

from ppdet_lite.columns import Masks
from ppdet_lite.structures import Objects, Sample
from ppdet_lite.transforms import Context

BOXES = ((10, 8, 50, 40), (60, 20, 110, 60), (20, 55, 48, 85))


def painted(boxes=BOXES, size=(90, 120), segments=None):
    """Black, with box number n filled in channel n and labelled n."""
    image = np.zeros((*size, 3), np.uint8)
    for channel, (x1, y1, x2, y2) in enumerate(boxes):
        image[y1:y2, x1:x2, channel] = 255
    segmentations = None
    if segments == "polygons":
        segmentations = tuple(
            [np.array(box, float)[[[0, 1], [2, 1], [2, 3], [0, 3]]]] for box in boxes
        )
    elif segments == "masks":
        masks = np.asfortranarray(image[..., : len(boxes)] // 255)
        segmentations = tuple(coco_mask.encode(masks)) if boxes else ()
    extra = {"masks": Masks.of(segmentations)} if segments else {}
    objects = Objects.of(boxes, range(len(boxes)), extra=extra)
    return Sample(7, Path("painted.png"), size, objects, image)


def waves(size=(90, 120)):
    """Smooth and colourful, like a photograph."""
    y, x = np.mgrid[0 : 1 : size[0] * 1j, 0 : 1 : size[1] * 1j]
    channels = [np.sin(9 * x + 2 * y), np.sin(7 * y + 1), np.cos(5 * x - 6 * y)]
    return (np.stack(channels, axis=2) * 100 + 120).astype(np.uint8)


def extent(mask):
    rows, columns = np.nonzero(mask)
    return np.array([columns.min(), rows.min(), columns.max() + 1, rows.max() + 1])


def mask_of(segment, size):
    if not isinstance(segment, dict):
        flat = [polygon.ravel().tolist() for polygon in segment]
        segment = coco_mask.merge(coco_mask.frPyObjects(flat, *size))
    return coco_mask.decode(segment)


def seeded(seed=0, partner=None, epoch=0):
    return Context(epoch, np.random.default_rng(seed), partner and (lambda: partner))


def batch_of(pipeline, samples, context):
    return pipeline.collate([pipeline.prepare(sample, context) for sample in samples], context)


def difference(one, other):
    assert one.shape == other.shape
    return np.abs(one.astype(float) - other)
