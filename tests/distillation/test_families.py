"""Any detector learns from any other, and each method keeps a GPU's rules."""

from contextlib import nullcontext
from functools import cache
from types import SimpleNamespace

import numpy as np
import paddle
import pytest

from ppdet_lite.config import dump_yaml
from ppdet_lite.errors import ConfigError
from ppdet_lite.objectives import distillation, teacher
from ppdet_lite.structures import Category
from ppdet_lite.weights import Weights, model_arrays
from tests.gpu_rules.autocast import autocast, half_weights
from tests.gpu_rules.kernels import gpu_kernels
from tests.gpu_rules.test_families import stalls, vectors_set_to
from tests.modeling.scenes import as_if_trained, masked_batch, random_images, total
from tests.zoo.families import tiny_config, tiny_model

CLASSES = tuple(Category(n, name) for n, name in enumerate("abc"))
SIZE = "eval_size=[64,64]"
FGD = {"slim_method": "FGD", "distill_loss": "FGDFeatureLoss"}
CWD = {"slim_method": "CWD", "distill_loss": "CWDFeatureLoss"}
PPYOLOE = {"slim_method": "PPYOLOEDistill", "distill_loss": "DistillPPYOLOELoss"}
LD_HEAD = "GFL.head={name: LDGFLHead, reg_max: 4, loss_class: {use_sigmoid: true}}"
METHODS = {
    "teacher": ("ppyoloe", "picodet", None),
    "ppyoloe": ("ppyoloe", "ppyoloe", PPYOLOE),
    "fgd": ("fcos", "gfl", FGD),
    "cwd": ("gfl", "gfl", CWD),
    "ld": ("gfl", "gfl", {"slim_method": "LD"}, LD_HEAD, "GFLHead=null"),
    "yolov3": ("yolov3", "yolov3", {"distill_loss": "DistillYOLOv3Loss"}),
}


@cache
def trained(family, *options):
    arrays = model_arrays(as_if_trained(tiny_model(family, *options)))
    return Weights(arrays, CLASSES, tiny_config(family, *options))


@pytest.fixture
def build(monkeypatch, tmp_path):
    def build(student, of_teacher, slim=None, *options, classes=CLASSES):
        monkeypatch.setattr(teacher, "read_weights", lambda *_: trained(of_teacher, *options))
        config = tiny_config(student, SIZE, "teacher=teacher.pdparams", *options)
        if slim:
            (tmp_path / "slim.yml").write_text(dump_yaml({"slim": "Distill"} | slim))
            config = config.override({"slim_config": tmp_path / "slim.yml"})
        model = tiny_model(student, SIZE, *options)
        return distillation.Distillation(model, config, classes).train()

    return build


@pytest.mark.slow
@pytest.mark.parametrize(
    ("student", "of_teacher", "has_head_terms"),
    [
        ("yolox", "ppyoloe_seg", True),
        ("fcos", "gfl", True),
        ("rtdetr", "faster_rcnn", False),
        ("ssd", "rtdetr", False),
    ],
)
def test_the_teacher_may_be_of_another_family(build, student, of_teacher, has_head_terms):
    objective = build(student, of_teacher)
    terms = objective(masked_batch((3, 0))).terms
    added = {name: term for name, term in terms.items() if "distill" in name}
    assert len(added) == (3 if has_head_terms else 1)
    assert all(0 < term.item() < np.inf for term in added.values())
    sum(added.values()).backward()
    assert all(one.grad is not None for one in objective.method.parameters())
    assert any(one.grad is not None for one in objective.model.backbone.parameters())
    assert all(one.grad is None for one in objective.teacher.parameters())


@pytest.mark.slow
@pytest.mark.parametrize("method", METHODS)
def test_a_method_keeps_the_rules_of_a_gpu(build, method):
    objective = build(*METHODS[method])
    for counts, value in ((3, 1), None), ((0, 0), None), ((3, 1), np.nan):
        with nullcontext() if value is None else vectors_set_to(objective, value), gpu_kernels():
            loss = total(objective(masked_batch(counts, epoch=99)))
        assert value is not None or np.isfinite(loss.item())
    as_model = SimpleNamespace(
        children=list, compute_outputs=id, compute_loss=lambda _, batch: objective(batch)
    )
    assert not any(stalls(as_model, masked_batch((5, 2))))
    for level in "O1", "O2":
        with half_weights(objective) if level == "O2" else nullcontext(), autocast(level) as faults:
            losses = objective(masked_batch((3, 0)))
        assert not faults and 0 < total(losses).item() < np.inf
        assert {term.dtype for term in losses.terms.values()} == {paddle.float32}


@pytest.mark.slow
def test_the_teacher_gets_its_own_normalization_and_the_students_class_order(build):
    order = [2, 0, 1]
    objective = build("ppyoloe", "picodet", classes=tuple(CLASSES[n] for n in order))
    batch, pixels = masked_batch((1,)), random_images(1).image.abs().clip(max=1)
    mean, std = np.float32([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]

    def showing(image):
        return batch._replace(images=batch.images._replace(image=paddle.to_tensor(image)))

    alone = as_if_trained(tiny_model("picodet"))
    wanted = alone.compute_outputs(showing((pixels.numpy() - mean) / std))
    found = objective.teacher(showing(pixels.numpy()))
    np.testing.assert_allclose(found.neck[0], wanted.neck[0].numpy(), atol=1e-3, rtol=1e-3)
    np.testing.assert_allclose(found.head.scores, wanted.head.scores.numpy()[:, order], atol=1e-3)


@pytest.mark.parametrize(
    ("slim", "message"),
    [
        (PPYOLOE, "needs a PP-YOLOE student"),
        ({"slim_method": "LD"}, "needs a student with an LDGFLHead"),
        ({"distill_loss": "DistillYOLOv3Loss"}, "a student and a teacher of YOLOv3"),
        ({"distill_loss": "FGDFeatureLoss"}, "no loss for 'slim_method: null'"),
        (FGD | {"FGDFeatureLoss": {"tempp": 1}}, "Did you mean 'temp'"),
    ],
)
def test_a_method_that_does_not_fit_is_refused(build, slim, message):
    with pytest.raises(ConfigError, match=message):
        build("fcos", "fcos", slim)
