"""The options of an export, the outputs that they give, and the models that they fit."""

from __future__ import annotations

import logging
import os
from dataclasses import dataclass, replace
from typing import Any, Literal

from ppdet_lite import paddle_api
from ppdet_lite.config.settings import ModelSettings
from ppdet_lite.errors import ExportError
from ppdet_lite.export.onnx.requirements import check_converter
from ppdet_lite.modeling.detector import Detector
from ppdet_lite.modeling.matrix_nms import MatrixNMS
from ppdet_lite.modeling.nms import MultiClassNMS
from ppdet_lite.runtime.export_folder import PADDLEX_STEM, STEM
from ppdet_lite.runtime.manifest import OutputKind

logger = logging.getLogger(__name__)

_PIR_FLAG = "FLAGS_enable_pir_api"
_NO_PDMODEL = (
    "asks for a .pdmodel file, which Paddle 3 cannot write. Remove it to get a .json file, or "
    "export these weights with Paddle 2.6."
)


@dataclass(frozen=True)
class ExportOptions:
    """The runtime does any post-processing that is left out of the graph."""

    format: Literal["paddle", "onnx"] = "paddle"
    nms: bool = True
    post_process: bool = True  # false leaves out NMS, and the scaling of boxes to the original
    fuse: bool = True  # batch norms into their convolutions; parallel branches are always fused
    for_fd: bool = False  # the file names of PaddleX and FastDeploy
    model_name: str | None = None  # PaddleX's
    pir: bool | None = None  # .json or .pdmodel. None: this Paddle's own format
    trt: bool = False
    picodet_outputs: bool = False  # a PicoDet's are as under PaddleDetection's section `export`

    def __post_init__(self) -> None:
        if self.format not in ("paddle", "onnx"):
            raise ExportError(f"format is {self.format!r}, but must be paddle or onnx.")

    @classmethod
    def from_settings(cls, settings: ModelSettings, **overrides: Any) -> ExportOptions:
        """The config's options, with `overrides` applied."""
        section = settings.export
        post_process = section.post_process and not section.benchmark
        configured = cls(
            nms=section.nms and not settings.exclude_nms,
            post_process=post_process and not settings.exclude_post_process,
            fuse=section.fuse_conv_bn,
            model_name=settings.pdx_model_name,
            pir=settings.export_with_pir,
            trt=settings.trt,
            picodet_outputs=not (post_process and section.nms),
        )
        return replace(configured, **overrides)

    @property
    def stem(self) -> str:
        """The name of the graph's files, without their suffixes."""
        return PADDLEX_STEM if self.for_fd else STEM

    def output_kind(self, model: Detector) -> OutputKind:
        if not model.task.has_boxes:
            return "scores"
        if not has_separable_nms(model):
            return "detections" if self.post_process else "queries"
        if self.nms and self.post_process:
            return "detections"
        if self.picodet_outputs and hasattr(model, "level_outputs"):
            return "input_candidates" if self.post_process else "levels"
        return "candidates" if self.post_process else "raw"

    def check(self, model: Detector) -> None:
        """Refuse the options that this model, or this version of Paddle, cannot follow."""
        self._check_format()
        self._check_left_out_steps(model)
        if self.output_kind(model) != "detections":
            return
        if all(getattr(nms, "nms_eta", 1) >= 1 for nms in find_nms(model)):
            return
        is_separable = has_separable_nms(model)
        if self.format == "onnx":
            remedy = "use --no-nms to get the runtime's" if is_separable else "use --format paddle"
            raise ExportError(f"ONNX's NMS has no nms_eta. Set it to 1, or {remedy}.")
        if self.trt and is_separable:
            raise ExportError("TensorRT's NMS has no nms_eta. Set it to 1, or trt to false.")

    def _check_format(self) -> None:
        """Paddle 2 writes only `.pdmodel`, and many of Paddle 3's operators only `.json`."""
        if paddle_api.is_paddle_2():
            if self.format == "onnx":
                raise ExportError(
                    "Exporting to ONNX needs Paddle 3. Use --format paddle, or export these "
                    "weights where the extra 'cpu' is installed."
                )
        elif os.environ.get(_PIR_FLAG, "").lower() in ("0", "false", "off"):
            raise ExportError(f"The environment variable {_PIR_FLAG} {_NO_PDMODEL}")
        elif self.format == "onnx":
            check_converter()
        if self.format == "paddle" and self.pir == paddle_api.is_paddle_2():
            self._report_other_format()

    def _report_other_format(self) -> None:
        """PaddleX sets `export_with_pir` whatever the version of Paddle, and reads both formats."""
        if self.model_name:
            logger.warning(
                "export_with_pir is ignored: this version of Paddle writes only %s files, which "
                "PaddleX also reads.",
                ".pdmodel" if self.pir else ".json",
            )
        elif self.pir:
            raise ExportError(
                "export_with_pir needs Paddle 3. Set it to false to get a .pdmodel file."
            )
        else:
            raise ExportError(f"export_with_pir {_NO_PDMODEL}")

    def _check_left_out_steps(self, model: Detector) -> None:
        drops_nms, arch = not self.nms and find_nms(model), model.export_traits.arch
        if (columns := ", ".join(model.task.columns)) and (drops_nms or not self.post_process):
            raise ExportError(
                "NMS and post-processing cannot be left out of this model's graph, since the "
                f"runtime's NMS handles only boxes, not {columns}. Set export.nms and "
                "export.post_process to true, and export.benchmark to false."
            )
        if has_separable_nms(model):
            return
        if not self.post_process and not hasattr(model, "queries"):
            raise ExportError(
                f"The post-processing of this {arch} model cannot be left out of its graph. Set "
                "export.post_process to true, and export.benchmark and exclude_post_process to "
                "false."
            )
        if drops_nms:
            raise ExportError(
                f"The NMS of this {arch} model is not its last step, so it cannot be left out of "
                "the graph. Set export.nms to true, and exclude_nms to false."
            )


def has_separable_nms(model: Detector) -> bool:
    """Whether NMS is the model's last step, and can run outside the graph.

    That needs `candidates`, which are only boxes and scores, so the task must have no columns.
    """
    return hasattr(model, "candidates") and not model.task.columns


def find_nms(model: Detector) -> list[MultiClassNMS | MatrixNMS]:
    parts = (part for layer in model.sublayers(include_self=True) for part in vars(layer).values())
    found = (getattr(part, "nms", part) for part in parts)
    return [nms for nms in found if isinstance(nms, MultiClassNMS | MatrixNMS)]
