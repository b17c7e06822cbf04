"""The steps of an export: fuse a copy, write the graph and the manifest, check, and install."""

from __future__ import annotations

import copy
import hashlib
import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, fields, replace
from pathlib import Path
from typing import Any

import paddle

from ppdet_lite.config import Workspace
from ppdet_lite.errors import ExportError
from ppdet_lite.export.graph import GraphInputs, deployable_copy, save_graph
from ppdet_lite.export.options import ExportOptions, find_nms, has_separable_nms
from ppdet_lite.export.preprocess import Preprocess
from ppdet_lite.export.self_check import SelfCheck
from ppdet_lite.history import History
from ppdet_lite.modeling.detector import Detector
from ppdet_lite.runtime.comparison import Difference, compare_detections
from ppdet_lite.runtime.decoding import QueryDecoder
from ppdet_lite.runtime.export_install import install_export
from ppdet_lite.runtime.manifest import Manifest, OutputKind, exported_threshold
from ppdet_lite.runtime.manifest_parts import manifest_keys
from ppdet_lite.runtime.native_io import temporary_folder
from ppdet_lite.runtime.nms import NMS, MatrixNMS, Suppression
from ppdet_lite.structures import Category, Classes, Detections
from ppdet_lite.weights import Weights

logger = logging.getLogger(__name__)


def check_exportable(model: Detector, workspace: Workspace, options: ExportOptions) -> None:
    """Refuse, before the long work, what is known to fail."""
    options.check(model)
    manifest_keys(model.task)  # refuses a task that is not registered
    Preprocess(workspace).compare_with_evaluation()


def export_model(
    model: Detector,
    workspace: Workspace,
    classes: Classes,
    folder: Path,
    options: ExportOptions,
    history: History,
    overwrite: bool,
) -> Path:
    """Export `model` to `folder`, if the export's detections match. `model` is not changed.

    Without `overwrite`, only an unchanged export of the same run is replaced. PaddleX cannot pass
    that option, so under `uniform_output_enabled` an earlier export is set aside.
    """
    check_exportable(model, workspace, options)
    is_onnx = options.format == "onnx"
    run_id = history.run_id or _hash_weights(model)
    with (
        install_export(
            folder,
            run_id,
            is_onnx=is_onnx,
            overwrite=overwrite,
            stem=options.stem,
            keeps_earlier=options.for_fd and bool(workspace.config.get("uniform_output_enabled")),
        ) as temporary,
        _evaluating_on_cpu(model, workspace) as live,
    ):
        export = _Export(live, workspace, classes, options, replace(history, run_id=run_id))
        export.write(temporary)
        export.check(temporary)
    logger.info("Exported in the %s format: %s", options.format, folder)
    if options.for_fd and not options.model_name:
        logger.info("PaddleX also needs its name for the model, as in -o pdx_model_name=PicoDet-S.")
    return folder


def export_weights(
    weights: Weights, workspace: Workspace, folder: Path, options: ExportOptions
) -> None:
    """Write the checked export of `weights` into an empty folder. Call `check_exportable` first."""
    with _model_on_cpu(workspace, weights.arrays) as model:
        export = _Export(model, workspace, weights.classes or (), options, weights.history)
        export.write(folder)
        export.check(folder)


class _Export:
    """Writes the files of one model's export, and checks them."""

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
        preprocess, traits = Preprocess(workspace), model.export_traits
        outputs = options.output_kind(model)
        self._inputs = _graph_inputs(preprocess, model, outputs)
        self._check = SelfCheck(model, preprocess.pipeline, workspace)
        self._fused = deployable_copy(model, fuse=options.fuse)
        classes = classes or tuple(Category(i, str(i)) for i in range(model.num_classes))
        nms_block = {"name": self._nms.name, **asdict(self._nms)} if self._nms else None
        self.manifest = Manifest(
            arch="PicoDet" if outputs == "levels" else traits.arch,
            metric=workspace.config.get("metric", "COCO"),
            use_dynamic_shape=self._inputs.size is None,
            min_subgraph_size=traits.min_subgraph_size,
            task=model.task,
            Global={"model_name": options.model_name} if options.model_name else None,
            outputs=outputs,
            NMS=nms_block,
            NMS_in_graph=nms_block if outputs == "detections" else None,
            Preprocess=preprocess.steps(),
            label_list=[category.name for category in classes],
            category_ids=[int(category.id) for category in classes],
            draw_threshold=exported_threshold(history, model.task),
            pixel_scale=preprocess.pipeline.pixel_scale,
            history=history,
            box_masks=self._check.has_box_masks or None,
            **_decoding_keys(model, outputs),
        )

    def write(self, folder: Path, **changes: Any) -> None:
        manifest = replace(self.manifest, **changes)
        graph = save_graph(self._fused, self._inputs, manifest.outputs, self._options, folder)
        if self._options.format == "onnx":
            from ppdet_lite.export.onnx.conversion import convert_to_onnx
            from ppdet_lite.export.onnx.output_names import name_outputs

            convert_to_onnx(graph)
            name_outputs(graph.with_suffix(".onnx"), manifest)
        manifest.write(folder, self._options.stem)

    def check(self, folder: Path) -> None:
        difference = self._difference(folder)
        if not difference.compared and find_nms(self._model):
            difference = self._check_without_threshold()
        if not difference.is_small:
            columns = ", ".join(self._model.task.columns)
            note = f" (a match needs the same {columns})" if columns else ""
            raise ExportError(
                f"The export differs from the live model by up to {difference}{note}, so it was "
                "not kept. Try the other --format, or -o export.fuse_conv_bn=false."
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
        if self.manifest.outputs not in ("detections", "queries", "scores"):
            return self._check.compare_candidates(folder)
        found = self._check.exported_detections(folder)
        difference = Difference.largest(map(compare_detections, self._check.expected, found))
        if self._nms and (difference.unmatched or not difference.compared):
            return self._check_in_two_steps(found)
        return difference

    def _check_without_threshold(self) -> Difference:
        """If the model finds nothing, export and check a copy whose NMS has no score threshold."""
        model = copy.deepcopy(self._model)
        for nms in find_nms(model):
            vars(nms).update(score_threshold=0.0, keep_top_k=10)  # few, since columns may be large
            if hasattr(nms, "post_threshold"):  # Matrix NMS, which is quadratic in the boxes
                vars(nms).update(post_threshold=0.0, nms_top_k=100)
        export = _Export(model, self._workspace, (), self._options, History())
        with temporary_folder() as folder:
            export.write(folder)
            return export._difference(folder)

    def _check_in_two_steps(self, found: list[Detections]) -> Difference:
        """If nothing is found, or ties change the result, check NMS and its inputs separately."""
        with temporary_folder() as folder:
            self.write(folder, outputs="candidates", NMS_in_graph=None)
            expected = self._check.exported_detections(folder)
            of_nms = Difference.largest(map(compare_detections, expected, found))
            return self._check.compare_candidates(folder) if of_nms.is_small else of_nms


def _separable_nms(model: Detector) -> Suppression | None:
    if not has_separable_nms(model):
        return None
    return _settings_of(model.nms, MatrixNMS if hasattr(model.nms, "post_threshold") else NMS)


def _settings_of(part: Any, settings: type[Any]) -> Any:
    """The runtime's counterpart of one of the model's parts."""
    return settings(**{field.name: getattr(part, field.name) for field in fields(settings)})


def _graph_inputs(preprocess: Preprocess, model: Detector, outputs: OutputKind) -> GraphInputs:
    """Without `scale_factor`, a graph's boxes are in the input's pixels."""
    if outputs in ("detections", "candidates"):
        return preprocess.graph_inputs(model.export_traits.inputs)
    inputs = preprocess.graph_inputs(["image"])
    if outputs == "queries" and inputs.size is None:  # a transformer masks a batch's padding
        return replace(inputs, names=["im_shape", "image"])
    return inputs


def _decoding_keys(model: Any, outputs: OutputKind) -> dict[str, Any]:
    if outputs == "queries":
        return {"DETRPostProcess": _settings_of(model.post_process, QueryDecoder)}
    if not hasattr(model, "level_outputs"):
        return {}
    offset = model.head.point_offset if outputs == "levels" else None
    return {"fpn_stride": list(model.head.strides), "cell_offset": offset}


def _hash_weights(model: Detector) -> str:
    """A substitute for the run id, for weights that have none."""
    digest = hashlib.sha256()
    for value in model.state_dict().values():
        digest.update(value.numpy().tobytes())
    return digest.hexdigest()[:32]


@contextmanager
def _evaluating_on_cpu(model: Detector, workspace: Workspace) -> Iterator[Detector]:
    """Give the model in evaluation mode or, if it is on a GPU, a float32 copy on the CPU.

    A GPU's reduced precision would hide small errors from the check, or be mistaken for them.
    """
    if paddle.get_device() != "cpu":
        state = model.state_dict()
        arrays = {name: value.astype("float32").numpy() for name, value in state.items()}
        with _model_on_cpu(workspace, arrays) as on_cpu:
            yield on_cpu
        return
    modes = [(layer, layer.training) for layer in model.sublayers(include_self=True)]
    try:
        model.eval()
        yield model
    finally:
        for layer, training in modes:
            layer.training = training


@contextmanager
def _model_on_cpu(workspace: Workspace, arrays: Mapping[str, Any]) -> Iterator[Detector]:
    """Give a new model with these weights, in evaluation mode. Meanwhile the device is the CPU."""
    device = paddle.get_device()
    paddle.set_device("cpu")
    try:
        model = workspace.create(workspace.config["architecture"])
        for name, value in model.state_dict().items():
            value.set_value(arrays[name].astype(value.numpy().dtype))
        model.eval()
        yield model
    finally:
        paddle.set_device(device)
