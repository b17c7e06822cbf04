"""The steps of an export: simplify a copy, write the graph and the manifest, check, install."""

from __future__ import annotations

import copy
import hashlib
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import fields, replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import paddle

from ppdet_lite import paddle_api
from ppdet_lite.config import Workspace
from ppdet_lite.errors import ExportError, import_extra
from ppdet_lite.export.check import SelfCheck, compare
from ppdet_lite.export.graph import deployable_copy, save_graph
from ppdet_lite.export.onnx_format import convert_to_onnx
from ppdet_lite.export.options import ExportOptions
from ppdet_lite.export.preprocess import Preprocess
from ppdet_lite.history import History
from ppdet_lite.modeling.detector import Detector
from ppdet_lite.modeling.nms import MultiClassNMS
from ppdet_lite.runtime.agreement import Difference
from ppdet_lite.runtime.manifest import Manifest, draw_threshold_of, nms_block
from ppdet_lite.runtime.nms import NMS
from ppdet_lite.runtime.scratch import scratch_folder
from ppdet_lite.runtime.staging import staged
from ppdet_lite.structures import Category, Classes

logger = logging.getLogger(__name__)


def export_model(
    model: Detector,
    workspace: Workspace,
    classes: Classes,
    folder: Path,
    options: ExportOptions,
    history: History | None = None,
    overwrite: bool = False,
) -> Path:
    """Write `folder`, but only if it gives the boxes that `model` gives. `model` stays as it is.

    Without `overwrite`, only an unchanged export of the same run is replaced.
    """
    if options.format == "onnx" and paddle_api.is_paddle_2():
        raise ExportError(
            "Exporting to ONNX needs Paddle 3. Use --format paddle, or export these weights where "
            "the extra 'cpu' is installed."
        )
    Preprocess(workspace).compare_with_evaluation()
    history = history or History()
    run_id = history.run_id or _hash_of_weights(model)
    with (
        staged(folder, run_id, is_onnx=options.format == "onnx", overwrite=overwrite) as stage,
        _evaluating_on_cpu(model, workspace) as live,
    ):
        export = _Export(live, workspace, classes, options, replace(history, run_id=run_id))
        export.write(stage, export.manifest)
        export.check(stage)
    logger.info("Exported in the %s format: %s", options.format, folder)
    return folder


class _Export:
    def __init__(
        self,
        model: Detector,
        workspace: Workspace,
        classes: Classes,
        options: ExportOptions,
        history: History,
    ) -> None:
        self._model, self._workspace, self._options = model, workspace, options
        self._nms = _separable_nms(model)
        _refuse_impossible(model, self._nms, options)
        preprocess = Preprocess(workspace)
        traits = model.export_traits
        self._inputs = preprocess.graph_inputs(traits.inputs if options.post_process else ["image"])
        self._check = SelfCheck(model, preprocess.pipeline, workspace)
        self._expected = self._check.live_detections()
        self._copy = deployable_copy(model, fuse=options.fuse)
        classes = classes or tuple(Category(i, str(i)) for i in range(model.num_classes))
        unfinished: Any = "candidates" if options.post_process else "raw"
        is_finished = self._nms is None or (options.nms and options.post_process)
        self.manifest = Manifest(
            arch=traits.arch,
            metric=workspace.config.get("metric", "COCO"),
            use_dynamic_shape=self._inputs.size is None,
            min_subgraph_size=traits.min_subgraph_size,
            task=model.task,
            outputs="detections" if is_finished else unfinished,
            NMS=self._nms and nms_block(self._nms),
            NMS_in_graph=nms_block(self._nms) if self._nms and is_finished else None,
            Preprocess=preprocess.steps(),
            label_list=[category.name for category in classes],
            category_ids=[int(category.id) for category in classes],
            draw_threshold=draw_threshold_of(history),
            pixel_scale=preprocess.pipeline.pixel_scale,
            history=history,
        )

    def write(self, folder: Path, manifest: Manifest) -> None:
        is_onnx = self._options.format == "onnx"
        # The converter's own NMS works for one image only.
        onnx_nms = self._nms if is_onnx and manifest.outputs == "detections" else None
        outputs = "candidates" if onnx_nms else manifest.outputs
        graph = save_graph(self._copy, self._inputs, outputs, folder)
        if is_onnx:
            convert_to_onnx(graph, onnx_nms)
        manifest.write(folder)

    def check(self, folder: Path) -> None:
        difference = self._difference(folder)
        if not difference.compared and _nms_parts(self._model):
            difference = self._check_without_threshold()
        if not difference.is_small:
            raise ExportError(
                f"The export differs from the live model by up to {difference}, so it was not "
                "kept. Try the other --format, or -o export.fuse_conv_bn=false."
            )
        if not difference.compared:
            raise ExportError(
                f"The model gives no box at all for {self._check.images}, so the export could not "
                "be checked and was not kept. Check the weights with eval, and give an "
                "EvalDataset whose first images hold objects."
            )
        logger.info(
            "Checked against the live model on %s. Largest difference: %s.",
            self._check.images,
            difference,
        )

    def _difference(self, folder: Path) -> Difference:
        if self.manifest.outputs != "detections":
            return self._check.candidates_against_live(folder)
        found = self._check.detections(folder)
        difference = compare(self._expected, found)
        if self._nms and (difference.unmatched or not difference.compared):
            return self._check_around_nms(found)
        return difference

    def _check_without_threshold(self) -> Difference:
        """Where an R-CNN finds nothing, export and check a twin whose NMS takes any score."""
        model = copy.deepcopy(self._model)
        for nms in _nms_parts(model):
            vars(nms).update(score_threshold=0.0, keep_top_k=10)  # few: columns may be large
        twin = _Export(model, self._workspace, (), self._options, History())
        with scratch_folder() as folder:
            twin.write(folder, twin.manifest)
            return twin._difference(folder)

    def _check_around_nms(self, found: list[Any]) -> Difference:
        """Where nothing is found, or ties decide NMS, check the boxes before it, and then NMS."""
        with scratch_folder() as twin:
            self.write(twin, replace(self.manifest, outputs="candidates", NMS_in_graph=None))
            of_nms = compare(self._check.detections(twin), found)
            return self._check.candidates_against_live(twin) if of_nms.is_small else of_nms


def _separable_nms(model: Detector) -> NMS | None:
    """The settings of an NMS that is the model's last step, and so can be done by another."""
    if not hasattr(model, "candidates") or model.task.columns:
        return None
    return NMS(**{field.name: getattr(model.nms, field.name) for field in fields(NMS)})


def _nms_parts(model: Detector) -> list[MultiClassNMS]:
    parts = (part for layer in model.sublayers(include_self=True) for part in vars(layer).values())
    return [nms for part in parts if isinstance(nms := getattr(part, "nms", part), MultiClassNMS)]


def _hash_of_weights(model: Detector) -> str:
    """Stands for the run of weights that name none."""
    digest = hashlib.sha256()
    for value in model.state_dict().values():
        digest.update(value.numpy().tobytes())
    return digest.hexdigest()[:32]


def _refuse_impossible(model: Detector, nms: NMS | None, options: ExportOptions) -> None:
    if not options.post_process and nms is None:
        raise ExportError(
            f"The post-processing of this {model.export_traits.arch} model cannot be left out of "
            "its graph. Set export.post_process to true and export.benchmark to false."
        )
    if not options.nms and nms is None and _nms_parts(model):
        raise ExportError(
            f"The NMS of this {model.export_traits.arch} model is not its last step, so it cannot "
            "be left out of the graph. Set export.nms to true."
        )
    if options.format != "onnx":
        return
    for package in ("onnx", "onnxruntime", "paddle2onnx"):
        if find_spec(package) is None:
            import_extra(package, "onnx")
    if options.nms and options.post_process and nms and nms.nms_eta < 1:
        raise ExportError("ONNX's NMS has no nms_eta. Set export.nms to false: the runtime's has.")


@contextmanager
def _evaluating_on_cpu(model: Detector, workspace: Workspace) -> Iterator[Detector]:
    """The model in evaluation mode or, if it is on a GPU, a float32 twin on the CPU.

    A GPU's reduced precision would hide small faults from the check, or be taken for them.
    """
    device = paddle.get_device()
    modes = [(layer, layer.training) for layer in model.sublayers(include_self=True)]
    try:
        if device != "cpu":
            weights = {
                name: value.astype("float32").numpy() for name, value in model.state_dict().items()
            }
            paddle.set_device("cpu")
            model = workspace.create(workspace.config["architecture"])
            for name, value in model.state_dict().items():
                value.set_value(weights[name].astype(value.numpy().dtype))
        model.eval()
        yield model
    finally:
        paddle.set_device(device)
        for layer, training in modes:
            layer.training = training
