"""An export's preprocessing, taken from `TestReader`."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ppdet_lite.config import Config, Workspace
from ppdet_lite.config.registry import replaces_built_in
from ppdet_lite.errors import ConfigError
from ppdet_lite.export.graph import GraphInputs
from ppdet_lite.runtime.comparison import synthetic_samples
from ppdet_lite.structures import Sample
from ppdet_lite.transforms import Decode, NormalizeImage, PadBatch, Pipeline, Resize, describe
from ppdet_lite.transforms.geometric import Pad, refuse_offset_padding
from ppdet_lite.transforms.resizing import as_size

logger = logging.getLogger(__name__)

_PROBE_SIZE = (480, 640)


class Preprocess:
    """`pipeline` feeds the live model; `steps` tell the runtime how to feed the exported one."""

    def __init__(self, workspace: Workspace) -> None:
        reader = workspace.config.get("TestReader")
        if not isinstance(reader, Config) or not reader.get("sample_transforms"):
            raise ConfigError("An export needs TestReader.sample_transforms. Add them.")
        self._workspace, self._reader = workspace, reader
        self._fuses_normalize = bool(reader.get("fuse_normalize"))
        self._image_shape = _image_shape(reader)
        self.pipeline = Pipeline(
            [self._apply_image_shape(step) for step in self._build(reader, "sample_transforms")],
            self._build(reader, "batch_transforms"),
            pixel_scale=reader.get("pixel_scale") or workspace.config.get("pixel_scale"),
        )
        refuse_offset_padding(self.pipeline.steps)

    def steps(self) -> list[dict[str, Any]]:
        """The manifest's `Preprocess`."""
        steps = self.pipeline.steps
        if custom := next((kind for kind in map(type, steps) if replaces_built_in(kind)), None):
            raise ConfigError(
                f"Your {custom.__name__} has the name of a built-in transform, which a deployment "
                "would run in its place. Rename the class."
            )
        left_out = (Decode, NormalizeImage) if self._fuses_normalize else Decode
        return [_deployed_step(step) for step in steps if not isinstance(step, left_out)]

    def graph_inputs(self, names: Sequence[str]) -> GraphInputs:
        """The input size is fixed if images of different shapes are all transformed to one size."""
        batches = [self.pipeline([sample]) for sample in synthetic_samples()]
        sizes = {tuple(batch.pixels.shape[1:3]) for batch in batches}
        if self._image_shape and sizes != {self._image_shape}:
            raise ConfigError(
                f"TestReader.inputs_def.image_shape asks for {list(self._image_shape)}, but the "
                f"transforms give {sorted(map(list, sizes))}. Remove image_shape, or use a Resize "
                "with keep_ratio: false, to a size that needs no padding.",
                where=self._reader.origin("inputs_def"),
            )
        size = next(iter(sizes)) if len(sizes) == 1 else None
        if not self._fuses_normalize:
            return GraphInputs(names, size)
        if batches[0].pixels.dtype != np.uint8:
            raise ConfigError(
                "fuse_normalize needs NormalizeImage after all that resizes or pads the image. "
                "Move it there, or remove fuse_normalize.",
                where=self._reader.origin("fuse_normalize"),
            )
        is_padded = any(tuple(batch.extents[0]) != size for batch in batches)
        names = sorted({*names, "im_shape"}) if is_padded else names
        return GraphInputs(names, size, batches[0].normalization, is_padded)

    def compare_with_evaluation(self) -> None:
        """Warn if `EvalReader` gives another input size. Raise if it gives other pixel values."""
        evaluation = self._workspace.config.get("EvalReader")
        if not isinstance(evaluation, Config) or not evaluation.get("sample_transforms"):
            return
        evaluated = Pipeline(
            self._build(evaluation, "sample_transforms"),
            self._build(evaluation, "batch_transforms"),
        )
        (size, colours), (own_size, own_colours) = map(_probe, (evaluated, self.pipeline))
        if not np.allclose(colours, own_colours, rtol=0.01, atol=0.01):
            raise ConfigError(
                "TestReader gives the model other pixel values than EvalReader, so the export "
                "would not find what the evaluation found. Give both readers the same "
                "NormalizeImage, and the same other changes of colour.",
                where=self._reader.origin("sample_transforms"),
            )
        if size != own_size:
            logger.warning(
                "The export resizes as TestReader says: an image of %s becomes %s. EvalReader "
                "makes it %s, so score the export itself, with eval --model_dir.",
                *(f"{height}x{width}" for height, width in (_PROBE_SIZE, own_size, size)),
            )

    def _build(self, reader: Config, key: str) -> list[Any]:
        steps = reader.get(key) or ()
        return [self._workspace.blueprint(step, reader.origin(key))() for step in steps]

    def _apply_image_shape(self, step: Any) -> Any:
        """As in PaddleDetection, `image_shape` overrides the size of a fixed-size Resize."""
        if self._image_shape and isinstance(step, Resize) and not step.keep_ratio:
            return replace(step, target_size=self._image_shape)
        return step


def _deployed_step(step: Any) -> dict[str, Any]:
    """A step with only the keys, in the one form, that PaddleX, FastDeploy and C++ all read."""
    if isinstance(step, PadBatch):
        return {"type": "PadStride", "stride": step.pad_to_stride}
    if type(step) is Pad and step.size:
        fill_value = np.broadcast_to(step.fill_value, 3).tolist()
        return {"type": "Pad", "size": list(as_size(step.size)), "fill_value": fill_value}
    if type(step) is NormalizeImage and step.norm_type == "none":  # PaddleX applies them anyway
        step = replace(step, mean=(0.0, 0.0, 0.0), std=(1.0, 1.0, 1.0))
    return describe(step)


def _probe(pipeline: Pipeline) -> tuple[tuple[int, ...], NDArray[np.floating]]:
    """Transform two single-colour images. Returns their size without padding, and their values."""
    images = (np.full((*_PROBE_SIZE, 3), rgb, np.uint8) for rgb in ((200, 90, 30), (20, 160, 250)))
    one, other = (pipeline([Sample(0, Path("probe"), image=p)]).image()[0] for p in images)
    inside = (one != other).any(axis=0)
    size = tuple(int(inside.any(axis=axis).sum()) for axis in (1, 0))
    return size, np.median([one[:, inside], other[:, inside]], axis=2)


def _image_shape(reader: Config) -> tuple[int, int] | None:
    shape = (reader.get("inputs_def") or {}).get("image_shape") or (-1, -1)
    height, width = (side or -1 for side in shape[-2:])
    return (height, width) if min(height, width) > 0 else None
