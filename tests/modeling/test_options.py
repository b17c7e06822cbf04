"""The options that no bundled config uses. The losses' numbers are PaddleDetection's."""

import numpy as np
import paddle
import pytest

from ppdet_lite.errors import ConfigError
from ppdet_lite.modeling.heads.bbox import BoxRegression
from ppdet_lite.modeling.layers.drop_block import DropBlock
from ppdet_lite.modeling.losses.regression import DIouLoss, GIoULoss, SIoULoss, SmoothL1Loss
from tests.gpu_rules.kernels import gpu_kernels
from tests.modeling.scenes import masked_batch, random_batch, total
from tests.zoo.families import tiny_model


def tensor(values):
    return paddle.to_tensor(np.float32(values))


def trained_terms(model, batch):
    """The loss terms of a step that keeps the GPU's rules and gives finite gradients."""
    with gpu_kernels():
        losses = model(batch)
    total(losses).backward()
    for name, parameter in model.named_parameters():
        assert parameter.stop_gradient or np.isfinite(parameter.grad.numpy()).all(), name
    return {name: term.item() for name, term in losses.terms.items()}


@pytest.mark.parametrize(
    ("loss", "expected"),
    [
        (DIouLoss(), [0.99096, 0.71221, 1.38502]),
        (DIouLoss(2, use_complete_iou_loss=False), [1.92697, 1.42439, 2.76889]),
        (SIoULoss(), [1.00065, 0.73062, 1.33119]),
    ],
)
def test_iou_losses(loss, expected):
    boxes = tensor([[0, 0, 10, 20], [3, 4, 9, 8], [0, 0, 4, 4]])
    targets = tensor([[5, 2, 25, 12], [2, 1, 12, 9], [6, 7, 9, 12]])
    np.testing.assert_allclose(loss(boxes, targets), expected, atol=2e-5)


def test_smooth_l1_is_quadratic_below_beta():
    losses = SmoothL1Loss(beta=2, loss_weight=3)(tensor([1, -5]), tensor([0, 0]))
    assert losses.tolist() == [0.75, 12]


@pytest.mark.parametrize(("loss", "expected"), [(GIoULoss(), 1.183655), (DIouLoss(), 0.548346)])
def test_a_box_heads_iou_loss_grows_with_the_classes_unless_normalized(loss, expected):
    deltas = tensor([[1, 2, -1, 0.5], [0, -3, 2, 1], [9, 9, 9, 9]])
    targets, positive = tensor([[0, 1, 1, -1], [2, 0, 0, 0], [0, 0, 0, 0]]), tensor([1, 1, 0])
    for is_normalized, scale in ((True, 1), (False, 3)):
        value = BoxRegression.of(loss, is_normalized, 3)(deltas, targets, positive)
        assert value.item() == pytest.approx(expected * scale, rel=1e-5)


@pytest.mark.slow
def test_the_rcnn_heads_use_their_configured_losses():
    batch = random_batch((2, 1))
    plain = tiny_model("faster_rcnn")(batch).terms
    options = ("BBoxHead.bbox_loss=DIouLoss", "RPNHead.loss_rpn_bbox=SmoothL1Loss")
    terms = trained_terms(tiny_model("faster_rcnn", *options), batch)
    assert terms["loss_bbox_cls"] == pytest.approx(plain["loss_bbox_cls"].item())
    assert terms["loss_bbox_reg"] != pytest.approx(plain["loss_bbox_reg"].item())
    assert 0 < terms["loss_rpn_reg"] < plain["loss_rpn_reg"].item()
    with pytest.raises(ConfigError, match="bbox_loss must be GIoULoss"):
        tiny_model("faster_rcnn", "BBoxHead.bbox_loss=SmoothL1Loss")


@pytest.mark.slow
@pytest.mark.parametrize("name", ["DIouLoss", "SIoULoss"])
def test_picodet_trains_with_another_iou_loss(name):
    model = tiny_model("picodet", f"PicoHeadV2.loss_bbox={{name: {name}}}")
    assert trained_terms(model, random_batch((2, 0)))["loss_bbox"] > 0


def test_a_group_norm_rcnn_has_the_tensors_of_paddledetections():
    model = tiny_model(
        "cascade_mask",
        "FPN={out_channel: 32, norm_type: gn, freeze_norm: true}",
        "MaskFeat={out_channel: 32, norm_type: gn}",
        "CascadeHead.head={name: CascadeXConvNormHead, conv_dim: 32, out_channel: 8, num_convs: 1}",
    )
    tensors = model.state_dict()
    for conv in (
        "neck.fpn_res2_sum",
        "bbox_head.head.2.stage2_bbox_head_conv0",
        "mask_head.head.upsample.mask_inter_feat_1",
    ):
        names = {name.removeprefix(f"{conv}.") for name in tensors if name.startswith(f"{conv}.")}
        assert names == {"conv.weight", "norm.weight", "norm.bias"}
        assert tensors[f"{conv}.norm.bias"].stop_gradient == conv.startswith("neck")
    assert trained_terms(model, masked_batch((2, 1)))["loss_mask"] > 0


def test_drop_block_drops_squares_and_keeps_the_mean():
    layer, x = DropBlock(3, keep_prob=0.9), paddle.ones([4, 8, 32, 32])
    paddle.seed(0)
    dropped = layer(x).numpy()
    assert dropped.mean() == pytest.approx(1, abs=1e-3)
    is_zero = dropped == 0
    assert is_zero.mean() == pytest.approx(0.1, abs=0.02)
    assert not (is_zero[..., 1:-1] & ~is_zero[..., :-2] & ~is_zero[..., 2:]).any()
    layer.eval()
    assert layer(x) is x


def test_drop_block_follows_each_stage_of_ppyoloes_neck():
    model = tiny_model("ppyoloe", "CustomCSPPAN.drop_block=true")
    assert sum(isinstance(layer, DropBlock) for layer in model.sublayers()) == 5
    trained_terms(model, random_batch((2, 1)))


def test_detrs_post_process_has_its_earlier_name_too():
    model = tiny_model("detr", "DETR.post_process={name: DETRBBoxPostProcess, num_top_queries: 3}")
    assert model.post_process.num_top_queries == 3
