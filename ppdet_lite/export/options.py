"""The options of an export."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, Literal

from ppdet_lite.config.settings import ModelSettings
from ppdet_lite.errors import ExportError


@dataclass(frozen=True)
class ExportOptions:
    """The runtime does any post-processing that is left out of the graph."""

    format: Literal["paddle", "onnx"] = "paddle"
    nms: bool = True
    post_process: bool = True  # false leaves out NMS, and the scaling of boxes to the original
    fuse: bool = True  # batch norms into their convolutions; parallel branches are always fused

    def __post_init__(self) -> None:
        if self.format not in ("paddle", "onnx"):
            raise ExportError(f"format is {self.format!r}, but must be paddle or onnx.")

    @classmethod
    def from_settings(cls, settings: ModelSettings, **overrides: Any) -> ExportOptions:
        """The config's options, with `overrides` applied."""
        section = settings.export
        left_out = section.benchmark or settings.exclude_post_process
        configured = cls(
            nms=section.nms and not settings.exclude_nms,
            post_process=section.post_process and not left_out,
            fuse=section.fuse_conv_bn,
        )
        return replace(configured, **overrides)
