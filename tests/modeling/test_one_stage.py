"""Complete PicoDet, PP-YOLOE and YOLOv3 models."""

import copy

import numpy as np
import paddle
import pytest
from paddle import nn
from paddle.static import InputSpec

from ppdet_lite.batches import Images
from ppdet_lite.config import Workspace, bundled_configs, load_config
from ppdet_lite.errors import ConfigError
from tests.modeling.scenes import CLASSES, as_if_trained, random_batch, random_images, total
from tests.zoo.families import tiny_model

STATIC, ALIGNED = 0, 99  # epochs that use each assigner
MODELS = ["picodet", "picodet_csp", "yolov3", "yolov3_v3", "ppyoloe", "ppyoloe_aux"]
OUR_CONFIGS = [name for name in bundled_configs() if name.startswith(("picodet", "ppyoloe"))]


@pytest.fixture(scope="module", params=MODELS)
def model(request):
    return tiny_model(request.param)


@pytest.mark.parametrize("epoch", [STATIC, ALIGNED])
def test_a_loss_reads_nothing_back_from_the_device(model, epoch, monkeypatch):
    batch, reads = random_batch((3, 1), epoch), []
    for name in ("numpy", "item", "tolist", "__bool__", "__int__", "__float__", "__index__"):
        monkeypatch.setattr(paddle.Tensor, name, lambda *_, name=name: reads.append(name))
    for name in ("nonzero", "masked_select"):
        monkeypatch.setattr(paddle._C_ops, name, lambda *_, name=name: reads.append(name))
    model(batch)
    assert reads == []


def test_no_gradient_passes_through_index_sample_since_a_gpu_gets_it_wrong(model, monkeypatch):
    kernel = paddle._C_ops.index_sample

    def without_gradient(x, index):
        assert x.stop_gradient
        return kernel(x, index)

    monkeypatch.setattr(paddle._C_ops, "index_sample", without_gradient)
    assert not total(model(random_batch((3, 1), ALIGNED))).stop_gradient


@pytest.mark.parametrize("name", ["picodet", "ppyoloe", "ppyoloe_aux"])
def test_losses_are_divided_by_the_mean_over_ranks(name):
    model, calls = tiny_model(name), []

    def first_term(mean):
        batch = random_batch((0, 0))._replace(
            mean_over_ranks=lambda value: calls.append(value) or value + mean
        )
        return next(iter(model(batch).terms.values())).item()

    assert first_term(8) == pytest.approx(first_term(0) / 8)
    assert len(calls) == 2


def test_the_assigner_changes_at_a_fraction_of_the_epochs():
    head = tiny_model("picodet", "epoch=10").head
    head.static_assigner, head.assigner = (lambda *_: "static"), (lambda *_: "aligned")
    assert [head.assign(None, random_batch((1,), e)) for e in (2, 3)] == ["static", "aligned"]


@pytest.mark.slow
def test_the_auxiliary_head_stops_training_the_backbone_at_its_epoch():
    model = as_if_trained(tiny_model("ppyoloe_aux", "PPYOLOEWithAuxHead.detach_epoch=2"))

    def gradient(epoch):
        for parameter in model.parameters():
            parameter.clear_gradient(False)
        total(model(random_batch((2,), epoch))).backward()
        return model.backbone.stem.conv1.conv.weight.grad.numpy()

    attached, detached = gradient(1), gradient(2)
    model.aux_head.gfl_cls.bias.set_value(paddle.zeros([CLASSES]))
    assert not np.allclose(gradient(1), attached)
    np.testing.assert_allclose(gradient(2), detached)


def test_candidates_follow_the_input_and_not_eval_size():
    model = tiny_model("ppyoloe")
    model.eval()
    images = random_images(1, 32, 96)._replace(scale_factor=paddle.to_tensor([[0.5, 2.0]]))
    boxes, scores = model.candidates(images)
    assert scores.shape == [1, CLASSES, 3 + 12 + 48]
    np.testing.assert_allclose(scores, 0.01, rtol=1e-5)
    last_center, radius = np.array([92, 28]), 8 * 8
    expected = np.r_[last_center - radius, last_center + radius] / [2, 0.5, 2, 0.5]
    np.testing.assert_allclose(boxes[0, -1], expected, rtol=1e-5)


def test_a_size_that_the_pyramid_cannot_halve_is_explained(model):
    with pytest.raises(ConfigError, match="multiples of 32"):
        model.candidates(random_images(2, 64, 72))


def test_fusing_removes_batch_norms_and_keeps_predictions(model):
    fused_model, images = as_if_trained(copy.deepcopy(model)), random_images(2)
    before = fused_model.candidates(images)
    for layer in fused_model.sublayers():
        if hasattr(layer, "fuse"):
            layer.fuse()
    assert not any(isinstance(layer, nn.BatchNorm2D) for layer in fused_model.sublayers())
    for fused, plain in zip(fused_model.candidates(images), before, strict=True):
        np.testing.assert_allclose(fused, plain, atol=1e-3, rtol=1e-3)


class Exportable(nn.Layer):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, image, scale_factor):
        return list(self.model.predict(Images(image, None, scale_factor))[:2])


@pytest.mark.slow
def test_a_graph_with_a_dynamic_image_size_predicts_the_same(tmp_path):
    model, images = as_if_trained(tiny_model("ppyoloe_aux")), random_images(3, 64, 96)
    expected = model.predict(images)
    spec = [InputSpec([None, 3, None, None]), InputSpec([None, 2])]
    graph = paddle.jit.to_static(Exportable(model), spec, full_graph=True)
    paddle.jit.save(graph, str(tmp_path / "model"))
    rows, counts = paddle.jit.load(str(tmp_path / "model"))(images.image, images.scale_factor)
    assert counts.tolist() == expected.counts.tolist()
    assert min(counts.tolist()) > 0
    np.testing.assert_allclose(
        np.sort(rows.numpy()[:, 1]), np.sort(expected.rows.numpy()[:, 1]), atol=1e-4
    )


@pytest.mark.parametrize(
    ("name", "override", "message"),
    [
        ("picodet", "LCPAN.out_channels=64", "'feat_in' and 'feat_out' to 64"),
        ("picodet", "PicoHeadV2.feat_in_chan=64", "neck's width, 96"),
        ("picodet", "PicoHeadV2.fpn_stride=[8, 16]", "4 levels"),
        ("picodet", "PicoHeadV2.prior_prob=0", "prior_prob"),
        ("picodet", "PicoFeat.share_cls_reg=false", "share_cls_reg"),
        ("picodet", "PicoHeadV2.loss_class.use_sigmoid=true", "use_sigmoid"),
        ("ppyoloe", "CSPResNet.return_idx=[2, 3]", "2 levels"),
        ("ppyoloe", "CSPResNet.return_idx=[2, 3, 4]", "from 0 to 3"),
        ("ppyoloe", "CustomCSPPAN.num_layers=2", "use_trans"),
        ("ppyoloe", "PPYOLOEHead.reg_range=[3, 4]", "reg_range"),
        ("picodet_v1", "ESNet.channel_ratio=[1]", "13 numbers"),
        ("gfl", "GFLHead.dgqp_module=null", "use_sigmoid: true"),
        ("fcos", "FPN.out_channel=16", "feat_in"),
        ("ppyoloe", "PPYOLOEHead.loss_weight.clas=2", "Did you mean 'class'"),
        ("yolov3", "YOLOv3.post_process=null", "needs a BBoxPostProcess"),
        ("yolov3", "MobileNet.feature_maps=[6, 13]", "2 levels"),
        ("yolov3", "MobileNet.feature_maps=[4, 6, 14]", "from 1 to 13"),
        ("yolov3", "YOLOv3Head.anchor_masks=[[9], [1], [0]]", "from 0 to 8"),
        ("yolov3", "YOLOv3Head.iou_aware=true", "iou_aware"),
        ("yolov3", "YOLOBox.downsample_ratio=64", "downsample_ratio, 64"),
        ("ppyolo", "YOLOv3Loss.iou_aware_loss=null", "go together"),
        ("ppyolo", "MatrixNMS.background_label=0", "No class is background"),
        ("yolox", "CSPDarkNet.return_idx=[1, 2, 3]", r"strides \[4, 8, 16\]"),
        ("yolox", "YOLOX.size_range=[9, 8]", "lower limit"),
        ("ssd", "AnchorGeneratorSSD.min_sizes=[12, 24]", "lists 3 levels"),
        ("ssd", "PatchBackbone.strides=[8, 16]", "2 levels"),
        ("ssd", "SSD.r34_backbone=true", "ResNet-34"),
        ("ssd", "BBoxPostProcess.decode=YOLOBox", "decode: SSDBox"),
        ("yolov3_v3", "MobileNetV3.lr_mult_list=[]", "lr_mult_list"),
        ("ppyoloe_aux", "SimpleConvHead.feat_in=32", "feat_in"),
        ("ppyoloe_aux", "SimpleConvHead.feat_out=40", "multiple of 32"),
    ],
)
def test_settings_that_cannot_work_are_refused(name, override, message):
    with pytest.raises(ConfigError, match=message):
        tiny_model(name, override)


def test_the_same_norms_as_in_paddledetection_have_no_weight_decay():
    parameters = dict(tiny_model("picodet").named_parameters())
    assert parameters["backbone.conv1.bn.weight"].regularizer._coeff == 0
    assert parameters["head.conv_feat.cls_conv_dw0.0.norm.bias"].regularizer._coeff == 0
    assert parameters["backbone.conv1.conv.weight"].regularizer is None
    assert parameters["neck.downsamples.0.bn1.weight"].regularizer is None


@pytest.mark.parametrize("name", OUR_CONFIGS)
def test_our_configs_describe_a_model(name):
    config = load_config(name)
    parts = Workspace(config).blueprint(config["architecture"]).walk()
    assert "MultiClassNMS" in {part.cls.__name__ for part in parts}


def test_gflv2_scores_are_the_class_times_the_quality_without_the_spare_class():
    model, images = tiny_model("gfl"), random_images(1)
    scores = model.candidates(images).scores
    assert scores.shape[1] == CLASSES
    assert scores.mean().item() == pytest.approx(0.01 * 0.5, rel=0.3)
    legacy = tiny_model("gfl", "GFLHead.legacy_scores=true").candidates(images).scores
    np.testing.assert_allclose(legacy, scores.sigmoid(), atol=1e-6)


@pytest.mark.parametrize(
    ("name", "override", "message"),
    [
        ("gfl", "TrainReader.batch_transforms=[Gt2GFLTarget: {cell_offset: 0.5}]", "cell_offset"),
        ("fcos", "TrainReader.batch_transforms=[Gt2FCOSTarget: {num_shift: 0}]", "num_shift"),
        ("fcos", "FCOSAssigner.object_sizes_boundary=[64]", "needs 4 numbers"),
    ],
)
def test_targets_that_do_not_fit_the_head_are_refused_in_training(name, override, message):
    model = tiny_model(name, override)
    with pytest.raises(ConfigError, match=message):
        model.loss(random_batch((1, 1)))


@pytest.mark.parametrize(
    ("name", "head", "key", "transform"),
    [
        ("gfl", "GFLHead", "legacy_scores", "Gt2GFLTarget"),
        ("ppyoloe_seg", "PPYOLOEInsHead", "legacy_targets", "Poly2Mask"),
    ],
)
def test_only_paddledetections_configs_keep_its_faults(name, head, key, transform):
    def is_legacy(*overrides):
        return getattr(tiny_model(name, *overrides)._head(), key)

    unset, reader = f"{head}.{key}=null", f"TrainReader.batch_transforms=[{transform}: {{}}]"
    assert not is_legacy(unset)
    assert is_legacy(unset, reader)
    assert not is_legacy(reader)
