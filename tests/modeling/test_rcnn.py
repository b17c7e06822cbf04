"""Complete Faster, Mask and Cascade R-CNN models."""

import numpy as np
import paddle
import pytest

from ppdet_lite.batches import Images
from ppdet_lite.config import Workspace, bundled_configs, load_config
from ppdet_lite.errors import ConfigError, DataError
from ppdet_lite.modeling.detector import output_tensors
from ppdet_lite.runtime.comparison import compare_detections
from tests.modeling.rcnns import uneven_images, with_calm_weights
from tests.modeling.scenes import CLASSES, masked_batch, random_batch, total
from tests.zoo.families import tiny_model

RCNNS = ["faster_rcnn", "cascade_mask", "mask_c4"]


@pytest.fixture(scope="module", params=RCNNS)
def model(request):
    return tiny_model(request.param)


def detect(model, images):
    with paddle.no_grad():
        outputs = [one.numpy() for one in output_tensors(model, images)]
    sizes = (images.im_shape / images.scale_factor).numpy()
    return model.task.decode(outputs, range(len(sizes)), sizes)


def test_a_batch_of_only_crowds_gives_finite_gradients_without_collectives(model):
    for parameter in model.parameters():
        parameter.clear_gradient(False)
    batch = masked_batch((2, 1))
    crowds = batch.targets._replace(crowd=batch.targets.valid)
    loss = total(model(batch._replace(targets=crowds, mean_over_ranks=None)))
    loss.backward()
    assert 0 < loss.item() < np.inf
    for name, parameter in model.named_parameters():
        assert parameter.stop_gradient or np.isfinite(parameter.grad.numpy()).all(), name


def test_without_objects_only_the_classifiers_have_a_loss(model):
    terms = model(random_batch((0, 0))).terms
    assert {name: term.item() > 0 for name, term in terms.items()} == {
        name: "_cls" in name for name in terms
    }


def test_without_objects_or_proposals_every_parameter_gets_a_finite_gradient(model):
    for parameter in model.parameters():
        parameter.clear_gradient(False)
    batch = random_batch((0, 0))
    too_small = batch.images._replace(im_shape=paddle.full([2, 2], 0.4))
    terms = model(batch._replace(images=too_small)).terms
    assert [name for name, term in terms.items() if term.item()] == ["loss_rpn_cls"]
    sum(terms.values()).backward()
    for name, parameter in model.named_parameters():
        assert parameter.stop_gradient or np.isfinite(parameter.grad.numpy()).all(), name


def test_a_mask_model_refuses_objects_without_masks():
    with pytest.raises(DataError, match=r"predicts masks.*gt_poly"):
        tiny_model("cascade_mask")(random_batch((2, 0)))


@pytest.mark.slow
def test_paddles_global_generator_decides_the_samples(model):
    def loss(seed):
        paddle.seed(seed)
        return total(model(masked_batch((2, 3)))).item()

    assert loss(0) == loss(0) != loss(1)


def test_nan_weights_give_a_nan_loss_and_no_detections():
    model = tiny_model("cascade_mask")
    for layer in (model.rpn_head.rpn_rois_score, model.bbox_head.bbox_delta_stage0):
        layer.weight.set_value(layer.weight * np.nan)
    assert np.isnan(total(model(masked_batch((2, 3)))).item())
    assert len(detect(model, uneven_images([(64, 64)]))[0]) == 0


def test_a_new_model_predicts_uniform_scores():
    terms = tiny_model("cascade_mask")(masked_batch((2, 3))).terms
    assert terms["loss_rpn_cls"].item() == pytest.approx(np.log(2), rel=0.05)
    for stage in range(3):
        loss = terms[f"loss_bbox_cls_stage{stage}"].item()
        assert loss == pytest.approx(np.log(CLASSES + 1) / 3, rel=0.05)


def test_initial_weights():
    tensors = tiny_model("cascade_mask", "FPN.out_channel=32", "num_classes=80").state_dict()
    for name, deviation in {
        "neck.fpn_inner_res5_sum.weight": 128**-0.5,
        "neck.fpn_res2_sum.weight": (32 * 9) ** -0.5,
        "rpn_head.rpn_feat.rpn_conv.weight": 0.01,
        "bbox_head.head.1.fc6.weight": (32 * 49) ** -0.5,
        "bbox_head.bbox_score_stage0.weight": 0.01,
        "bbox_head.bbox_delta_stage2.weight": 0.001,
        "mask_head.head.upsample.mask_inter_feat_1.weight": (2 / (8 * 9)) ** 0.5,
        "mask_head.head.upsample.conv5_mask.weight": (2 / (8 * 4)) ** 0.5,
        "mask_head.mask_fcn_logits.weight": (2 / 80) ** 0.5,
    }.items():
        assert tensors[name].numpy().std() == pytest.approx(deviation, rel=0.25), name
    biases = (name for name in tensors if "bias" in name and not name.startswith("backbone"))
    assert not any(tensors[name].numpy().any() for name in biases)


@pytest.mark.slow
@pytest.mark.parametrize("name", RCNNS)
def test_an_image_gets_the_same_detections_in_any_batch(name):
    model, images = with_calm_weights(tiny_model(name)), uneven_images([(70, 50), (33, 90)])
    for index, together in enumerate(detect(model, images)):
        [alone] = detect(model, Images(*(part[index : index + 1] for part in images)))
        assert len(alone) == len(together) > 3
        assert compare_detections(alone, together).unmatched == 0
        height, width = (images.im_shape / images.scale_factor).numpy()[index].round()
        assert np.all((alone.boxes >= 0) & (alone.boxes <= [width, height] * 2))


@pytest.mark.slow
def test_shared_features_give_each_image_of_a_batch_its_own_masks():
    model = with_calm_weights(tiny_model("mask_c4", "BBoxAssigner.use_random=false"))
    batch = masked_batch((0, 3))
    columns = [part[1:] for part in batch.targets[: batch.targets._fields.index("extra")]]
    columns.append({"masks": batch.targets.extra["masks"][1:]})
    alone = batch._replace(
        images=Images(*(part[1:] for part in batch.images)), targets=type(batch.targets)(*columns)
    )
    losses = [model(each).terms["loss_mask"].item() for each in (batch, alone)]
    assert losses[0] == pytest.approx(losses[1], rel=1e-4)


def test_a_batch_without_detections():
    model = with_calm_weights(tiny_model("cascade_mask", "MultiClassNMS.score_threshold=1"))
    found = detect(model, uneven_images([(64, 64), (32, 64)]))
    assert [(len(each), len(each.extra["masks"])) for each in found] == [(0, 0)] * 2


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "override", "message"),
    [
        ("faster_rcnn", "LCNet.feature_maps=[3, 4, 5]", r"strides \[8, 16, 32, 64\]"),
        ("faster_rcnn", "RPNHead.anchor_generator.anchor_sizes=[[8], [16]]", "2 lists for 5"),
        ("faster_rcnn", "RPNHead.anchor_generator.aspect_ratios=[]", "at least one"),
        ("faster_rcnn", "BBoxHead.roi_extractor.end_level=5", "levels 0 to 4"),
        ("faster_rcnn", "BBoxHead.bbox_weight=[1, 1, 1, 1]", "prior_box_var"),
        ("faster_rcnn", "BBoxHead.with_pool=true", "with_pool to false"),
        ("faster_rcnn", "BBoxAssigner.bg_thresh=0.6", "above fg_thresh"),
        ("faster_rcnn", "FPN.extra_stage=2", "has_extra_convs"),
        ("cascade_mask", "CascadeHead.num_cascade_stages=4", "each of 4 stages"),
        ("cascade_mask", "CascadeHead.head=TwoFCHead", "CascadeTwoFCHead"),
        ("cascade_mask", "MaskHead.share_bbox_feat=true", "share_bbox_feat"),
        ("cascade_mask", "MaskAssigner.mask_resolution=14", "28 pixels"),
        ("mask_c4", "Res5Head.depth=50", "Res5Head.depth"),
    ],
)
def test_settings_that_cannot_work_are_refused(name, override, message):
    with pytest.raises(ConfigError, match=message):
        tiny_model(name, override)(masked_batch((1, 1)))


@pytest.mark.parametrize("name", [name for name in bundled_configs() if "rcnn" in name])
def test_our_configs_describe_a_model(name):
    config = load_config(name)
    with paddle.LazyGuard():
        model = Workspace(config).create(config["architecture"])
    reads_masks = "gt_poly" in config["TrainDataset"].get("data_fields", ())
    assert ("masks" in model.task.columns) == reads_masks == ("mask" in name)
