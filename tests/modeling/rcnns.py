"""Small R-CNNs, and batches with outlines."""

import numpy as np
import paddle

from ppdet_lite.config import Workspace, load_config
from ppdet_lite.structures import Masks
from tests.modeling.scenes import CLASSES, random_batch, random_images

_FEW = [
    f"num_classes={CLASSES}",
    "class_names=null",
    "RPNHead.train_proposal.post_nms_top_n=20",
    "RPNHead.test_proposal.post_nms_top_n=12",
    "BBoxAssigner.batch_size_per_im=8",
    "MultiClassNMS.keep_top_k=10",
]
_LIGHT = ["LCNet={scale: 0.25, feature_maps: [2, 3, 4, 5]}", "FPN.out_channel=8"]
_THIN_MASKS = "MaskFeat={out_channel: 8, num_convs: 1}"
RCNNS = {
    "faster": (
        "faster_rcnn_r50",
        [*_LIGHT, "FasterRCNN.backbone=LCNet", "TwoFCHead.out_channel=16"],
    ),
    "cascade_mask": (
        "cascade_mask_rcnn_r50",
        [*_LIGHT, "CascadeRCNN.backbone=LCNet", "CascadeTwoFCHead.out_channel=16", _THIN_MASKS],
    ),
    "mask_c4": (
        "faster_rcnn_r50_c4",
        [
            *("ResNet.depth=18", "Res5Head.depth=18", "BBoxHead.roi_extractor.resolution=4"),
            *("FasterRCNN.mask_head=MaskHead", _THIN_MASKS, "MaskAssigner.mask_resolution=4"),
            "MaskHead={head: MaskFeat, share_bbox_feat: true, roi_extractor: {resolution: 4}}",
        ],
    ),
}


def rcnn_config(name, *overrides):
    config_name, shrink = RCNNS[name]
    return load_config(config_name, [*_FEW, *shrink, *overrides])


def tiny_rcnn(name, *overrides):
    config = rcnn_config(name, *overrides)
    paddle.seed(0)
    return Workspace(config).create(config["architecture"])


def outlined_batch(counts):
    """Each object is the upper left half of its box."""
    batch = random_batch(counts)
    masks = tuple(
        Masks.of([np.float64(box)[[[0, 1], [2, 1], [0, 3]]]] for box in boxes[:count])
        for boxes, count in zip(batch.targets.boxes.numpy(), counts, strict=True)
    )
    return batch._replace(targets=batch.targets._replace(extra={"masks": masks}))


def with_calm_weights(model):
    """Weights under which features neither fade nor explode, so that scores do not tie."""
    rng = np.random.default_rng(0)
    for name, tensor in model.state_dict().items():
        if tensor.ndim > 1:
            inputs = tensor.shape[0] if tensor.ndim == 2 else np.prod(tensor.shape[1:])
            gain = 0.2 if "rpn_rois_delta" in name else 1.7 if "blocks" in name else 1
            tensor.set_value(np.float32(gain * rng.normal(size=tensor.shape) / np.sqrt(inputs)))
    model.eval()
    return model


def uneven_images(sizes):
    """Noise of these sizes, padded, from originals that are each larger than the one before."""
    images = random_images(len(sizes), *np.max(sizes, axis=0))
    shrinking = np.float32([[1 / (2 + index)] * 2 for index in range(len(sizes))])
    return images._replace(
        im_shape=paddle.to_tensor(np.float32(sizes)), scale_factor=paddle.to_tensor(shrinking)
    )
