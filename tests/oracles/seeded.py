"""Inputs that both sides of a comparison with PyTorch make for themselves, with NumPy alone."""

import zlib

import numpy as np

CLASSES = 5


def seeded(name, shape):
    """Values for a tensor of transformers, such that no branch is 0 and no two scores tie."""
    rng = np.random.default_rng(zlib.crc32(name.encode()))
    noise = rng.standard_normal(shape, np.float32)
    if len(shape) > 1:
        return noise * np.float32(np.prod(shape[1:]) ** -0.5)
    if name.endswith(("bias", "running_mean")):
        return noise * 0.1
    middle = {"reg_scale": 6, "up": 0.4}.get(name.rpartition(".")[2], 1)
    return middle * np.exp(noise * 0.1)


def pixels(height, width):
    return np.random.default_rng(0).random((2, 3, height, width), np.float32)


def decoder_outputs(counts, layers=3, queries=12, groups=2):
    """Random inputs of D-FINE's loss. The denoising queries come first, as in the decoder.

    The layers are the encoder's, the plain boxes', and the decoder's. They differ little, so that
    their matches partly agree. Some boxes have a negative size, and some are far from any object.
    """
    rng = np.random.default_rng(0)
    objects = (len(counts), max(*counts, 1))
    shape = (layers + 2, len(counts), 2 * groups * objects[1] + queries)

    def boxes(*shape):
        parts = rng.uniform(0.3, 0.7, (*shape, 2)), rng.uniform(0.05, 0.5, (*shape, 2))
        return np.concatenate(parts, axis=-1)

    predicted = boxes(*shape[1:]) + rng.normal(0, 0.06, (*shape, 4))
    predicted[:2] = np.abs(predicted[:2])
    return {
        "gt_boxes": np.float32(boxes(*objects)),
        "labels": rng.integers(0, CLASSES, objects),
        "boxes": np.float32(predicted),
        "logits": np.float32(rng.normal(-1, 1, (*shape, CLASSES))),
        "edge_logits": np.float32(rng.normal(0, 3, (layers, *shape[1:], 4, 33))),
    }
