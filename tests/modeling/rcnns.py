"""Weights and images for the tests of R-CNN predictions."""

import numpy as np
import paddle

from tests.modeling.scenes import random_images


def with_calm_weights(model):
    """Random weights under which features neither vanish nor explode, so scores do not tie."""
    rng = np.random.default_rng(0)
    for name, tensor in model.state_dict().items():
        if tensor.ndim > 1:
            inputs = tensor.shape[0] if tensor.ndim == 2 else np.prod(tensor.shape[1:])
            gain = 0.2 if "rpn_rois_delta" in name else 1.7 if "blocks" in name else 1
            tensor.set_value(np.float32(gain * rng.normal(size=tensor.shape) / np.sqrt(inputs)))
        elif name.endswith("dw_conv.bn.bias"):
            tensor.set_value(paddle.zeros_like(tensor))
    model.eval()
    return model


def uneven_images(sizes):
    """Padded noise images of these sizes, each with its own scale factor."""
    images = random_images(len(sizes), *np.max(sizes, axis=0))
    shrinking = np.float32([[1 / (2 + index)] * 2 for index in range(len(sizes))])
    return images._replace(
        im_shape=paddle.to_tensor(np.float32(sizes)), scale_factor=paddle.to_tensor(shrinking)
    )
