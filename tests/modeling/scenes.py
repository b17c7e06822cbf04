"""Small batches and models for the tests of detectors."""

import numpy as np
import paddle

import ppdet_lite.modeling  # noqa: F401
from ppdet_lite.batches import Batch, Images, Targets
from ppdet_lite.config import Workspace, load_config

CLASSES = 3
_NARROW = ["width_mult=0.125", "depth_mult=0.1"]
TINY_MODELS = {
    "picodet": ("picodet_xs_320", []),
    "picodet_csp": (
        "picodet_xs_320",
        ["PicoDet.neck={name: CSPPAN, out_channels: 96, num_features: 4, act: relu6}"],
    ),
    "yolov3": ("yolov3_mobilenet_v1", ["MobileNet.scale=0.25", "YOLOv3FPN.width_mult=0.125"]),
    "yolov3_v3": ("yolov3_mobilenet_v3", ["MobileNetV3.scale=0.35", "YOLOv3FPN.width_mult=0.125"]),
    "ppyoloe": ("ppyoloe_plus_s", _NARROW),
    "ppyoloe_aux": (
        "ppyoloe_plus_t",
        [*_NARROW, "SimpleConvHead.feat_in=96", "SimpleConvHead.feat_out=32"],
    ),
}


def tiny_model(name, *overrides):
    config_name, shrink = TINY_MODELS[name]
    config = load_config(config_name, [f"num_classes={CLASSES}", *shrink, *overrides])
    paddle.seed(0)
    return Workspace(config).create(config["architecture"])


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


def total(losses):
    return sum(term * losses.weights.get(name, 1) for name, term in losses.terms.items())


def as_if_trained(model):
    """Move every tensor off its starting value, so that no branch is 0 or the identity."""
    rng = np.random.default_rng(0)
    for name, tensor in model.state_dict().items():
        if tensor.ndim == 4 and "proj_conv" not in name:
            values = rng.normal(size=tensor.shape) / np.sqrt(np.prod(tensor.shape[1:]))
            tensor.set_value(np.float32(values))
        elif tensor.ndim == 1 and "project" not in name:
            tensor.set_value(np.float32(rng.uniform(0.5, 1, tensor.shape)))
    model.eval()
    return model
