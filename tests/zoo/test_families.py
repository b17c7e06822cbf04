"""The contract that every family keeps. families.py has the table."""

import json
import shutil
from contextlib import nullcontext

import numpy as np
import onnx
import paddle
import pytest
import yaml
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from benchmarks.upstream_configs import write_data
from ppdet_lite.config import Workspace, load_config
from ppdet_lite.config.registry import REGISTRY, is_built_in
from ppdet_lite.engine import Trainer
from ppdet_lite.export import exporter
from ppdet_lite.export.graph import save_graph
from ppdet_lite.modeling import Detector
from ppdet_lite.modeling.architectures.ppyoloe import PPYOLOE, PPYOLOEWithAuxHead
from ppdet_lite.modeling.inference import fused_context
from ppdet_lite.runtime import BackendOptions, Predictor
from ppdet_lite.runtime.comparison import Difference, compare_detections
from tests.export.small_models import CATEGORIES, detect, lively_trainer, write_dataset
from tests.modeling.scenes import CLASSES, masked_batch, total
from tests.needs import require
from tests.zoo.families import FAMILIES, TINY_MODELS, tiny_config, tiny_model

EARLY, LATE = 0, 99  # epochs before and after a head switches its assigner


@pytest.fixture(scope="module", params=TINY_MODELS)
def model(request):
    return tiny_model(request.param)


def test_every_architecture_has_a_row():
    built_in = {name: cls for name, cls in REGISTRY.items() if is_built_in(cls)}
    architectures = {name for name, cls in built_in.items() if issubclass(cls, Detector)}
    architectures.remove("TopDownHRNet")  # it finds no boxes; see tests/keypoints
    architectures -= {"Classifier", "Encoder"}  # likewise; see tests/classification
    assert {tiny_config(name)["architecture"] for name in FAMILIES} == architectures


@pytest.mark.parametrize(
    ("counts", "epoch"), [((3, 0), EARLY), ((0, 0), EARLY), ((20, 0), LATE), ((0, 0), LATE)]
)
def test_every_parameter_gets_a_finite_gradient(model, counts, epoch):
    for parameter in model.parameters():
        parameter.clear_gradient(False)
    loss = total(model.loss(masked_batch(counts, epoch)))
    loss.backward()
    assert 0 < loss.item() < np.inf
    for name, parameter in model.named_parameters():
        assert parameter.stop_gradient or np.isfinite(parameter.grad.numpy()).all(), name


def test_ranks_with_and_without_objects_have_the_same_terms_and_collectives(model):
    def terms_and_collectives(counts):
        calls = []
        batch = masked_batch(counts)._replace(mean_over_ranks=lambda x: calls.append(x) or x)
        return list(model.loss(batch).terms), len(calls)

    assert terms_and_collectives((3, 1)) == terms_and_collectives((0, 0))


def test_the_outputs_expose_the_features_that_the_loss_is_computed_from(model):
    batch = masked_batch((2, 1))
    outputs = model.compute_outputs(batch)
    neck = model.backbone if model.neck is None else model.neck
    for features, layer in ((outputs.backbone, model.backbone), (outputs.neck, neck)):
        assert [x.shape[1] for x in features] == [shape.channels for shape in layer.out_shape]
    reached = []
    outputs.neck[-1].register_hook(lambda gradient: reached.append(gradient.shape))
    total(model.compute_loss(outputs, batch)).backward()
    assert reached == [outputs.neck[-1].shape]


def test_an_auxiliary_head_keeps_the_learning_rate_from_scratch():
    assert PPYOLOEWithAuxHead.scratch_learning_rate == PPYOLOE.scratch_learning_rate == 1e-3


@pytest.mark.slow
@pytest.mark.parametrize("name", FAMILIES)
def test_a_few_steps_lower_the_loss(name):
    # Boxes that start far larger than the image match so poorly that the loss first rises.
    options = ["PPYOLOEHead.reg_max=3"] if "ppyoloe" in name else []
    options += ["SimpleConvHead.reg_max=3"] if "aux" in name else []
    model, batch, losses = tiny_model(name, *options), masked_batch((2, 3)), []
    optimizer = paddle.optimizer.Adam(0.003, parameters=model.parameters())
    while len(losses) < 2 or losses[-1] >= 0.9 * losses[0]:
        assert len(losses) < 10, losses
        np.random.seed(0)
        loss = total(model.loss(batch))
        loss.backward()
        optimizer.step()
        optimizer.clear_grad()
        losses.append(loss.item())
    assert np.isfinite(losses).all()


@pytest.mark.gpu
@pytest.mark.parametrize("level", ["O1", "O2"])
@pytest.mark.parametrize("name", TINY_MODELS)
def test_losses_stay_float32_under_amp(name, level):
    model = paddle.amp.decorate(tiny_model(name), level=level)
    with paddle.amp.auto_cast(level=level):
        terms = model.loss(masked_batch((3, 0), LATE)).terms.values()
    assert all(term.dtype == paddle.float32 and np.isfinite(term.item()) for term in terms)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "case", "overrides"),
    [
        ("picodet_s_320", "picodet_s_tal", []),
        ("ppyoloe_plus_s", "ppyoloe_plus_s_tal", []),
        ("yolov3_mobilenet_v1", "yolov3_mobilenet_v1", []),
        ("detr_r50", "detr_r50", []),
        ("rtdetr_r18", "rtdetr_r18", []),
        ("rtdetr_hgnetv2_l", "rtdetr_hgnetv2_l", []),
        ("rtdetrv2_r18", "rtdetrv2_r18", []),
        ("mask_rcnn_r50", "mask_rcnn_r50_fpn", ["ResNet.variant=b"]),
    ],
)
def test_our_configs_have_the_tensors_of_the_published_weights(name, case, overrides, shared):
    recorded = json.loads((shared / "conformance" / "cases" / f"{case}.json").read_text())
    config = load_config(name, overrides)
    with paddle.LazyGuard() if "detr" in name or "rcnn" in name else nullcontext():
        tensors = Workspace(config).create(config["architecture"]).state_dict()
    assert {key: list(tensor.shape) for key, tensor in tensors.items()} == recorded["shapes"]


def augmented_trainer(name, root, run):
    """Three epochs of one step. The first uses Mosaic and Mixup, the second only Mosaic."""
    data = f"{{dataset_dir: {root}, image_dir: '', anno_path: coco.json}}"
    config = tiny_config(
        name,
        f"TrainDataset={data}",
        f"EvalDataset={data}",
        f"save_dir={root / run}",
        "TrainReader.sample_transforms=[Mosaic: {input_dim: 96}, Mixup: {}, AugmentHSV: {}]",
        "TrainReader.batch_transforms=[BatchRandomResize: "
        "{target_size: [64, 96], keep_ratio: false}, NormalizeImage: {}]",
        "TrainReader={mosaic_epoch: 2, mixup_epoch: 0, batch_size: 2}",
        "epoch=3",
        "snapshot_epoch=1",
        "pretrain_weights=",
        "eval_report=false",
        "plot_results=false",
        "worker_num=0",
        "compute_threads=1",
        "use_gpu=false",
    )
    return Trainer(config)


@pytest.mark.slow
@pytest.mark.parametrize("name", FAMILIES)
def test_a_resumed_run_ends_with_the_same_weights(name, tmp_path):
    write_data(tmp_path, CLASSES)
    uninterrupted = augmented_trainer(name, tmp_path, "uninterrupted")
    state = uninterrupted.train(validate=True)
    assert (state.step, state.skipped_steps) == (3, 0)
    resumed = augmented_trainer(name, tmp_path, "resumed")
    assert resumed.resume_weights(next(tmp_path.glob("uninterrupted/*/0.pdparams")))
    assert resumed.train().step == 3
    expected = uninterrupted.model.state_dict()
    for key, tensor in resumed.model.state_dict().items():
        np.testing.assert_array_equal(tensor, expected[key], key)


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    return write_dataset(tmp_path_factory.mktemp("data"))


@pytest.fixture(scope="module", params=FAMILIES)
def name_and_trainer(request, dataset):
    return request.param, lively_trainer(request.param, dataset)


@pytest.mark.slow
def test_fusing_changes_no_detection(name_and_trainer, dataset):
    _, trainer = name_and_trainer
    predictor = trainer.predictor(reader="EvalReader")
    expected = detect(predictor, dataset, 3)
    with fused_context(trainer.model):
        found = detect(predictor, dataset, 3)
    difference = Difference.largest(map(compare_detections, expected, found))
    assert difference.compared >= 30 and difference.is_small


@pytest.fixture(scope="module")
def graphs():
    return {}


@pytest.fixture
def traced_once(name_and_trainer, graphs, tmp_path_factory, monkeypatch):
    """Both formats start from the same graph, and tracing it is most of an export's time."""

    def save_copy(model, inputs, outputs, options, folder):
        key = name_and_trainer[0], repr(inputs), outputs
        if key not in graphs:
            kept = tmp_path_factory.mktemp("graph")
            graphs[key] = save_graph(model, inputs, outputs, options, kept)
        return shutil.copytree(graphs[key].parent, folder, dirs_exist_ok=True) / graphs[key].name

    monkeypatch.setattr(exporter, "save_graph", save_copy)


@pytest.mark.slow
@pytest.mark.usefixtures("traced_once")
@pytest.mark.parametrize("format", ["paddle", "onnx"])
def test_an_export_predicts_what_the_live_model_does(name_and_trainer, format, dataset, tmp_path):
    if format == "onnx":
        require("paddle3")
    name, trainer = name_and_trainer
    folder = trainer.export(tmp_path, format=format)
    assert yaml.safe_load((folder / "infer_cfg.yml").read_bytes())["arch"] == FAMILIES[name].arch
    runs = {"paddle": (1, 3)}
    if format == "onnx":
        runs["openvino"] = (3,)
        operators = {node.op_type for node in onnx.load(folder / "model.onnx").graph.node}
        assert name != "picodet" or "HardSwish" in operators
    for run_mode, batch_sizes in runs.items():
        exported = Predictor.from_export(folder, BackendOptions(cpu_threads=1, run_mode=run_mode))
        for batch_size in batch_sizes:
            expected = detect(trainer.predictor(reader="EvalReader"), dataset, batch_size)
            found = detect(exported, dataset, batch_size)
            difference = Difference.largest(map(compare_detections, expected, found))
            assert difference.compared >= 30 and difference.unmatched == 0
            assert difference.box <= 0.5 and difference.score <= 0.002


@pytest.mark.slow
@pytest.mark.parametrize("name", FAMILIES)
def test_evaluation_gives_the_ap_of_pycocotools(name, dataset, tmp_path):
    """The labels are some of the model's own detections, so that the AP is well above 0."""
    options = [f"save_dir={tmp_path}", f"output_eval={tmp_path}", "eval_report=false"]
    trainer = lively_trainer(name, dataset, *options)
    labels = json.loads((dataset / "labels.json").read_text()) | {"annotations": []}
    records = []
    for image, found in zip(labels["images"], trainer.evaluate().detections, strict=True):
        for box, score, label in zip(found.boxes.tolist(), found.scores, found.labels, strict=True):
            record = {"image_id": image["id"], "category_id": CATEGORIES[label]["id"]}
            records.append(record | {"bbox": as_xywh(box), "score": float(score)})
            clipped = as_xywh(np.clip(box, 0, [image["width"], image["height"]] * 2).tolist())
            if len(records) % 2 and min(clipped[2:]) > 2:
                fields = {"id": len(records), "area": clipped[2] * clipped[3], "iscrowd": 0}
                labels["annotations"].append(record | fields | {"bbox": clipped})
    (tmp_path / "own.json").write_text(json.dumps(labels))
    ground_truth = COCO(tmp_path / "own.json")
    ground_truth.dataset["info"] = {}
    reference = COCOeval(ground_truth, ground_truth.loadRes(records), "bbox")
    reference.evaluate()
    reference.accumulate()
    reference.summarize()

    options.append(f"EvalDataset.anno_path={tmp_path / 'own.json'}")
    evaluation = lively_trainer(name, dataset, *options).evaluate()
    assert reference.stats[0] > 0.02
    assert evaluation["bbox_ap"] == pytest.approx(reference.stats[0], abs=1e-4)


def as_xywh(box):
    x1, y1, x2, y2 = box
    return [x1, y1, x2 - x1, y2 - y1]
