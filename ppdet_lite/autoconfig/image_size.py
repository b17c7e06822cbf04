"""Move every image size in a config together: training, evaluation and export."""

from __future__ import annotations

import logging
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ppdet_lite.config.values import Config, Origin, freeze
from ppdet_lite.errors import ConfigError
from ppdet_lite.structures.geometry import STRIDE, Size
from ppdet_lite.transforms.configured import TRANSFORM_LISTS, name_and_arguments, reader_steps

logger = logging.getLogger(__name__)

_EVALUATION_RESIZES = ("Resize", "RResize", "PadResize")
_RANGE_STEPS = 6
_LEGACY_MASKS = "PPYOLOEInsHead.legacy_targets"  # PaddleDetection's are right only at 640 pixels

_Change = Callable[[str, Config], dict[str, Any]]
"""From a transform's name and arguments, the arguments to replace."""


def with_image_size(config: Config, size: Size, origin: Origin) -> Config:
    """Evaluate and export at `size`, and scale the training sizes by as much.

    `size` is a height and a width. If images keep their aspect ratio, it limits the two sides.
    """
    if size_key(config) == "trainsize":
        return _with_crop_size(config, size, origin)
    steps = dict(reader_steps(config.get("EvalReader") or config.get("TestReader")))
    resize = next((steps[name] for name in _EVALUATION_RESIZES if name in steps), Config())
    before = resize.get("target_size") or config.get("eval_size")
    if not _is_size(before):
        raise ConfigError(
            "the config states no size to move. Give EvalReader a Resize, or set eval_size.",
            where=origin,
        )
    is_free = bool(resize.get("keep_ratio")) and "Pad" not in steps
    if is_free:
        scaling = _Scaling(sorted(_pair(before)), sorted(size), stride=1)
    else:
        scaling = _Scaling(list(_pair(before)), _rounded(size, origin), STRIDE)
    if "PPYOLOEInsHead" in config and config.value_at(_LEGACY_MASKS) is None:
        config = config.with_value(_LEGACY_MASKS, False, origin)
    config = config.without("eval_height", "eval_width")
    config = config.with_value("eval_size", scaling.after, origin)
    return _with_steps(config, scaling.training_step, scaling.evaluation_step, origin)


def size_key(config: Config) -> str:
    """A top-down model has `trainsize`, the width and the height of its crops."""
    return "trainsize" if _is_size(config.get("trainsize")) else "eval_size"


def stated_size(config: Config) -> Any:
    """The value of `size_key`, with the height first."""
    key = size_key(config)
    return _pair(config[key])[::-1] if key == "trainsize" else config.get(key)


def _with_crop_size(config: Config, size: Size, origin: Origin) -> Config:
    """The heatmaps that the model learns, and the width of their peaks, move with the crops."""
    before, after = _pair(config["trainsize"]), _rounded(size, origin)[::-1]
    across, down = (new / old for new, old in zip(after, before, strict=True))

    def change(name: str, arguments: Config) -> dict[str, Any]:
        has_size = name == "TopDownAffine" or arguments.get("trainsize")
        changed: dict[str, Any] = {"trainsize": None} if has_size else {}  # it follows the key
        if _is_size(arguments.get("hmsize")):
            width, height = _pair(arguments["hmsize"])
            changed["hmsize"] = [round(width * across), round(height * down)]
            if isinstance(sigma := arguments.get("sigma"), int | float):
                changed["sigma"] = sigma * down
        return changed

    return _with_steps(config.with_value("trainsize", after, origin), change, change, origin)


def _rounded(size: Size, origin: Origin) -> list[int]:
    sides = list(map(_on_stride, size))
    if tuple(sides) != size:
        message = "%s: this model needs multiples of %d, so the height is %d and the width %d."
        logger.warning(message, origin, STRIDE, *sides)
    return sides


def _with_steps(config: Config, training: _Change, evaluation: _Change, origin: Origin) -> Config:
    for reader in ("TrainReader", "EvalReader", "TestReader"):
        change = training if reader == "TrainReader" else evaluation
        for path in (f"{reader}.{key}" for key in TRANSFORM_LISTS):
            if (moved := _changed_steps(config.value_at(path), change)) != config.value_at(path):
                config = config.with_frozen_value(path, moved, origin)
    if config.value_at(shape := "TestReader.inputs_def.image_shape"):
        config = config.with_value(shape, None, origin)
    return config


@dataclass(frozen=True)
class _Scaling:
    """From one evaluation size to another. Its methods give a transform's new arguments."""

    before: list[int]
    after: list[int]
    stride: int

    def evaluation_step(self, name: str, arguments: Config) -> dict[str, Any]:
        if name in ("Resize", "RResize") and arguments.get("target_size"):
            return {"target_size": None}  # it then follows eval_size
        return self.training_step(name, arguments)

    def training_step(self, name: str, arguments: Config) -> dict[str, Any]:
        if self.before == self.after:
            return {}
        sizes = arguments.get("target_size")
        if name in ("RandomResize", "BatchRandomResize") and isinstance(sizes, tuple):
            if arguments.get("random_range") and len(sizes) == 2 and all(map(_is_size, sizes)):
                (low, _), (high, long) = map(_pair, sizes)
                step = (high - low) / (_RANGE_STEPS - 1)
                shorts = [round(low + step * index) for index in range(_RANGE_STEPS)]
                listed = self._sizes([(short, long) for short in shorts])
                return {"target_size": listed, "random_range": False, "random_size": True}
            if arguments.get("random_size", True):
                return {"target_size": self._sizes(sizes)}
        scales: dict[str, Callable[[Any], Any]] = {
            **dict.fromkeys(("target_size", "size", "input_dim"), self._size),
            **dict.fromkeys(("short_side_sizes", "resizes", "cropsizes", "min_size"), self._short),
            "max_size": self._long if name == "RandomShortSideResize" else self._short,
        }
        stated = {**_DEFAULT_SIZES.get(name, {}), **arguments}
        return {key: scales[key](value) for key, value in stated.items() if key in scales and value}

    def _sizes(self, sizes: Any) -> list[Any]:
        return list(dict.fromkeys(map(self._size, sizes)))

    def _size(self, size: Any) -> Any:
        if not _is_size(size):
            return size  # the transform refuses it
        factors = [side / old for side, old in zip(_pair(size), self.before, strict=True)]
        if self.stride == 1:  # either side may be the limit, so both must vary
            factors = [min(_pair(size)) / self.before[0]] * 2
        height, width = (
            _on_stride(factor * side, self.stride)
            for factor, side in zip(factors, self.after, strict=True)
        )
        return height if height == width else (height, width)

    def _short(self, sides: Any) -> Any:
        return _scaled(sides, min(self.after) / min(self.before))

    def _long(self, sides: Any) -> Any:
        return _scaled(sides, max(self.after) / max(self.before))


_DEFAULT_SIZES = {"Mosaic": {"input_dim": 640}, "RandomScaledCrop": {"target_size": 512}}


def _changed_steps(steps: Any, change: _Change) -> Any:
    """The arguments that do not change keep their origins, and so the milder rules for files."""
    if not isinstance(steps, tuple):
        return steps
    changed = []
    for step in steps:
        name, arguments = name_and_arguments(step)
        is_nested, origin = arguments is not step, Origin(f"the resized {name}")
        for key in ("transforms1", "transforms2") if name == "RandomSelect" else ():
            inner = _changed_steps(arguments.get(key), change)
            arguments = arguments.with_frozen_value(key, inner, origin)
        arguments = arguments.overlaid(freeze(change(name, arguments), origin))
        if not arguments:
            changed.append(step)
        else:
            changed.append(Config({name: arguments}, {name: origin}) if is_nested else arguments)
    return tuple(changed)


def _is_size(value: Any) -> bool:
    sides = value if isinstance(value, tuple) else (value, value)
    return len(sides) == 2 and all(isinstance(side, int) and side > 0 for side in sides)


def _pair(size: Any) -> Size:
    return (size, size) if isinstance(size, int) else size


def _on_stride(side: float, stride: int = STRIDE) -> int:
    return max(int(side / stride + 0.5), 1) * stride


def _scaled(sides: Any, factor: float) -> Any:
    if isinstance(sides, tuple):
        return [_scaled(side, factor) for side in sides]
    return max(round(sides * factor), 1) if isinstance(sides, int) else sides
