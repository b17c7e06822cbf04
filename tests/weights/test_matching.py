import logging

import numpy as np
import pytest
from paddle import nn

from ppdet_lite.errors import WeightsError
from ppdet_lite.modeling.backbones.csp_resnet import CSPResNet
from ppdet_lite.modeling.backbones.lcnet import LCNet
from ppdet_lite.modeling.backbones.resnet import Res5Head, ResNet
from ppdet_lite.structures import Category
from ppdet_lite.weights import Weights, load_pretrained, load_strictly, model_arrays


def tree(**parts):
    return nn.Sequential(*parts.items())


def detector(classes=3, **more):
    backbone = tree(conv=nn.Linear(2, 4), norm=nn.BatchNorm2D(4))
    return tree(backbone=backbone, head=tree(cls=nn.Linear(4, classes)), **more)


def weights_of(model, **fields):
    return Weights(model_arrays(model), source="m.pdparams", **fields)


def test_strict_loading_copies_everything():
    model, weights = detector(), weights_of(detector())
    weights.arrays["backbone.norm._mean"] += 1
    load_strictly(model, weights)
    np.testing.assert_equal(model_arrays(model), weights.arrays)
    assert not model.head.cls.weight.stop_gradient


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float64"])
def test_values_take_the_models_precision(dtype):
    model = nn.Linear(1, 2, bias_attr=False)
    model.to(dtype=dtype)
    load_strictly(model, Weights({"weight": np.float32([[1.5, -2]])}))
    assert str(model.weight.dtype).endswith(f".{dtype}")
    assert model_arrays(model)["weight"].tolist() == [[1.5, -2]]


def test_strict_loading_names_every_kind_of_mismatch_and_changes_nothing():
    model, weights = detector(), weights_of(detector(5, neck=nn.Linear(1, 1)))
    del weights.arrays["backbone.conv.bias"]
    before = model_arrays(model)
    with pytest.raises(WeightsError) as error:
        load_strictly(model, weights)
    for part in ("m.pdparams", "file: backbone.conv.bias", "model: neck.weight", "[5] in the file"):
        assert part in str(error.value)
    assert "num_classes" not in str(error.value)
    np.testing.assert_equal(model_arrays(model), before)


def test_another_class_count_is_recognised():
    with pytest.raises(WeightsError, match="likely num_classes"):
        load_strictly(detector(3), weights_of(detector(1)))
    with pytest.raises(WeightsError, match="-o num_classes=1"):
        load_strictly(detector(3), weights_of(detector(1), classes=(Category(0, "a"),)))


def test_an_auxiliary_head_may_be_absent_or_extra():
    plain, with_aux = detector(), detector(aux_head=nn.Linear(1, 1), aux_neck=nn.Linear(1, 1))
    for model, source in ((plain, with_aux), (with_aux, detector())):
        load_strictly(model, weights_of(source))
        assert (model.head.cls.weight == source.head.cls.weight).all()


@pytest.mark.parametrize("load", [load_strictly, load_pretrained])
def test_non_finite_weights_are_refused(load):
    weights = weights_of(detector())
    weights.arrays["head.cls.bias"][0] = np.inf
    with pytest.raises(WeightsError, match=r"m\.pdparams holds NaN or infinity in head\.cls\.bias"):
        load(detector(), weights)


def test_fine_tuning_reports_what_was_left_out(caplog):
    model, source = detector(3, neck=nn.Linear(1, 1)), detector(80, fc=nn.Linear(1, 1))
    with caplog.at_level(logging.INFO, "ppdet_lite"):
        report = load_pretrained(model, weights_of(source))
    assert (model.backbone.conv.weight == source.backbone.conv.weight).all()
    assert list(report.misshapen) == ["head.cls.weight", "head.cls.bias"]
    assert (report.absent, report.unused) == (
        ("neck.weight", "neck.bias"),
        ("fc.weight", "fc.bias"),
    )
    for part in ("6 of the model's 10", "[80] in the file", "neck.weight", "fc.weight"):
        assert part in caplog.text


def test_the_longest_dotted_suffix_wins():
    arrays = {name: np.zeros(4, "f") for name in ("bias", "conv.bias", "bone.conv.bias")}
    model = tree(backbone=tree(conv=nn.Linear(2, 4)))
    assert load_pretrained(model, Weights(arrays)).loaded == {"backbone.conv.bias": "conv.bias"}


def test_the_last_stage_of_a_backbone_reaches_the_box_head():
    source = tree(backbone=tree(res5=nn.Linear(2, 2)))
    for model in (tree(bbox_head=tree(head=tree(res5=nn.Linear(2, 2)))), source):
        assert len(load_pretrained(model, weights_of(source)).loaded) == 2


def test_an_ambiguous_name_takes_the_commonest_prefix():
    model = detector(neck=tree(conv=nn.Linear(2, 4)))
    report = load_pretrained(model, weights_of(detector().backbone))
    assert all(name.startswith("backbone.") for name in report.loaded)
    assert "neck.conv.weight" in report.absent
    with pytest.raises(WeightsError, match="fits both"):
        load_pretrained(model, weights_of(tree(conv=nn.Linear(2, 4))))


def test_weights_of_another_model_are_refused():
    with pytest.raises(WeightsError, match=r"No tensor in m\.pdparams.*-o pretrain_weights="):
        load_pretrained(detector(), weights_of(tree(stem=nn.Linear(2, 4))))


def small_csp(**more):
    return CSPResNet(width_mult=0.25, depth_mult=0.33, **more)


@pytest.mark.parametrize(
    ("trained", "wanted"),
    [
        (small_csp, lambda: LCNet(0.35)),
        (lambda: LCNet(0.5), lambda: LCNet(0.35)),
        (
            lambda: ResNet(18, num_stages=2, return_idx=1),
            lambda: ResNet(34, num_stages=2, return_idx=1),
        ),
        (lambda: ResNet(18), lambda: ResNet(18, "d")),
        (lambda: tree(conv=nn.Conv2D(3, 4, 1)), lambda: tree(conv=nn.Conv2D(3, 8, 1))),
    ],
    ids=["family", "width", "depth", "variant", "a user's own"],
)
def test_weights_that_leave_the_backbone_unfilled_are_refused(trained, wanted):
    source, model = (tree(backbone=one(), head=nn.Linear(2, 2)) for one in (trained, wanted))
    before = model_arrays(model)
    with pytest.raises(
        WeightsError, match=r"m\.pdparams is for another backbone.*pretrain_weights"
    ):
        load_pretrained(model, weights_of(source))
    np.testing.assert_equal(model_arrays(model), before)


@pytest.mark.slow
def test_backbone_weights_load_into_variants_of_the_backbone():
    weights = weights_of(ResNet(18))
    deformable = load_pretrained(tree(backbone=ResNet(18, dcn_v2_stages=[2, 3])), weights)
    assert deformable.absent and all("conv_offset" in name for name in deformable.absent)
    c4 = tree(backbone=ResNet(18, num_stages=3, return_idx=2), bbox_head=tree(head=Res5Head(18)))
    assert not load_pretrained(c4, weights).unused
    assert not load_pretrained(tree(backbone=ResNet(18)), weights_of(c4)).absent
    plus = load_pretrained(tree(backbone=small_csp(use_alpha=True)), weights_of(small_csp()))
    assert plus.absent and all(name.endswith("alpha") for name in plus.absent)


def test_a_users_backbone_may_have_layers_that_the_file_lacks():
    class WithAttention(LCNet):
        def __init__(self):
            super().__init__(0.35)
            self.attention = nn.Conv2D(8, 8, 1)

    report = load_pretrained(tree(backbone=WithAttention()), weights_of(LCNet(0.35)))
    assert report.absent == ("backbone.attention.weight", "backbone.attention.bias")
