"""An object that is labelled only with a box adds nothing to the losses of masks."""

import numpy as np
import paddle
import pytest

from ppdet_lite.columns import Masks
from tests.modeling.scenes import masked_batch
from tests.zoo.families import tiny_model


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("mask_rcnn", []),
        ("ppyoloe_seg", []),
        ("mask_rtdetr", ["HungarianMatcher.with_mask=false", "MaskDINOLoss.vfl_iou_type=bbox"]),
    ],
)
def test_mask_losses_are_a_mean_over_the_objects_that_have_masks(name, options):
    model, batch = tiny_model(name, *options), masked_batch((3, 2), epoch=99)
    outputs = model.compute_outputs(batch)

    def losses(*images_with_masks):
        masks = tuple(
            column if image in images_with_masks else Masks.of([[]] * len(column))
            for image, column in enumerate(batch.targets.extra["masks"])
        )
        paddle.seed(0)
        np.random.seed(0)
        given = batch._replace(targets=batch.targets._replace(extra={"masks": masks}))
        return {key: one.item() for key, one in model.compute_loss(outputs, given).terms.items()}

    both, first, second, neither = losses(0, 1), losses(0), losses(1), losses()
    for key, value in both.items():
        if "mask" in key or "dice" in key:
            low, high = sorted([first[key], second[key]])
            assert neither[key] == 0 < low < value < high, key
        else:
            assert value == first[key] == neither[key], key
