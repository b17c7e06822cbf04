"""The choices that an export offers."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, Literal

from ppdet_lite.config.settings import ModelSettings
from ppdet_lite.errors import ExportError


@dataclass(frozen=True)
class ExportOptions:
    """Whatever is left out of the graph, the runtime supplies."""

    format: Literal["paddle", "onnx"] = "paddle"
    nms: bool = True
    post_process: bool = True  # false leaves out NMS, and the scaling of boxes to the original
    fuse: bool = True  # each batch norm into its convolution; parallel branches always merge

    def __post_init__(self) -> None:
        if self.format not in ("paddle", "onnx"):
            raise ExportError(f"format is {self.format!r}, but must be paddle or onnx.")

    @classmethod
    def from_settings(cls, settings: ModelSettings, **overrides: Any) -> ExportOptions:
        """What the config asks for, with `overrides` in its place."""
        section = settings.export
        left_out = section.benchmark or settings.exclude_post_process
        configured = cls(
            nms=section.nms and not settings.exclude_nms,
            post_process=section.post_process and not left_out,
            fuse=section.fuse_conv_bn,
        )
        return replace(configured, **overrides)
