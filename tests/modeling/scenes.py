"""Small batches, and random weights, for the tests of detectors."""

import numpy as np
import paddle

import ppdet_lite.modeling  # noqa: F401
from ppdet_lite.batches import Batch, Images, Targets
from ppdet_lite.columns import Masks

CLASSES = 3


def random_targets(counts, side, seed=0):
    rng = np.random.default_rng(seed)
    shape = (len(counts), max(*counts, 1))
    corners = rng.uniform(0, side / 2, (*shape, 2))
    boxes = np.concatenate([corners, corners + rng.uniform(3, side / 2, (*shape, 2))], axis=2)
    valid = np.arange(shape[1]) < np.array(counts)[:, None]
    labels = rng.integers(0, CLASSES, shape) * valid
    arrays = (np.float32(boxes * valid[..., None]), labels, valid, valid & False, np.float32(valid))
    return Targets(*map(paddle.to_tensor, arrays), counts=tuple(counts))


def random_images(count, height=64, width=64):
    pixels = np.random.default_rng(0).normal(size=(count, 3, height, width))
    arrays = (pixels, [[height, width]] * count, [[1, 1]] * count)
    return Images(*(paddle.to_tensor(np.float32(array)) for array in arrays))


def random_batch(counts, epoch=0):
    return Batch(random_images(len(counts)), random_targets(counts, 64), epoch)


def masked_batch(counts, epoch=0):
    """Each object's mask is the upper left half of its box. Its rotated box is turned a little."""
    batch = random_batch(counts, epoch)
    masks = tuple(
        Masks.of([np.float64(box)[[[0, 1], [2, 1], [0, 3]]]] for box in boxes[:count])
        for boxes, count in zip(batch.targets.boxes.numpy(), counts, strict=True)
    )
    low, high = np.split(batch.targets.boxes.numpy(), 2, axis=2)
    rotated = np.dstack([(low + high) / 2, high - low, np.float32(batch.targets.valid) / 4])
    extra = {"masks": masks, "corners": paddle.to_tensor(rotated)}
    places = np.linspace(0, 1, 17, dtype=np.float32)[:, None]  # along the box's diagonal
    points = low[:, :, None] + (high - low)[:, :, None] * places
    extra["keypoints"] = paddle.to_tensor(np.concatenate([points, points[..., :1] > 0], axis=3))
    return batch._replace(targets=batch.targets._replace(extra=extra))


def total(losses):
    return sum(term * losses.weights.get(name, 1) for name, term in losses.terms.items())


def as_if_trained(model):
    """Randomise every tensor, so that no branch is 0 or the identity."""
    rng = np.random.default_rng(0)
    for name, tensor in model.state_dict().items():
        if tensor.ndim == 4 and "proj_conv" not in name:
            values = rng.normal(size=tensor.shape) / np.sqrt(np.prod(tensor.shape[1:]))
            tensor.set_value(np.float32(values))
        elif tensor.ndim == 1 and "project" not in name:
            tensor.set_value(np.float32(rng.uniform(0.5, 1, tensor.shape)))
    model.eval()
    return model
