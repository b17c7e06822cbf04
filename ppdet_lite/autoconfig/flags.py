"""The common settings, such as `--epochs` and `--imgsz`, as flags and as Python's arguments.

Each stands for one or more keys, and moves the keys that depend on those.
"""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Mapping
from pathlib import PureWindowsPath
from typing import Any, NoReturn

from ppdet_lite.autoconfig.image_size import size_key, with_image_size
from ppdet_lite.config.values import Config, Origin, freeze, thaw
from ppdet_lite.errors import ConfigError
from ppdet_lite.structures.geometry import STRIDE, Size

FLAGS = ("epochs", "batch", "imgsz", "lr", "device", "cpu_threads", "weights", "name")
DATA_ORIGIN = Origin("--data")

_MIN_LR_MULTIPLIER = 0.01  # a parameter group's learning rate below this is never a multiplier
_MAX_SIDE = 16384
_FRACTIONAL_EPOCHS = {"milestones", "max_epochs", "last_plateau_epochs", "period_epochs", "epochs"}
_WHOLE_EPOCHS = {
    *("static_assigner_epoch", "detach_epoch", "l1_epoch"),
    *("start_epoch", "stop_epoch", "end_epoch"),
}
_MIXING_EPOCHS = {"mixup_epoch", "cutmix_epoch", "mosaic_epoch"}  # 0 means all epochs


def apply_arguments(
    config: Config, settings: Mapping[str, Any], reader: str | None = None
) -> Config:
    """Apply the keyword arguments of a Python call: config keys, and the words in `FLAGS`.

    `batch` is the batch size of `reader`, such as "TrainReader", or else of every reader.
    """
    keys = {key: value for key, value in settings.items() if key not in FLAGS or key == "weights"}
    flags = {key: value for key, value in settings.items() if key not in keys}
    source = "the argument"
    stated = Config().override(keys, source)
    return apply_flags(config.override(keys, source), flags, stated, reader, f"{source} ")


def apply_flags(
    config: Config,
    flags: Mapping[str, Any],
    stated: Config,
    reader: str | None = None,
    prefix: str = "--",
) -> Config:
    """Apply the flags that are not None.

    `stated` are the overrides that came with the flags, and that `config` already has. A flag
    never moves those, and is refused if it contradicts one.
    """
    for flag in (flag for flag in FLAGS if flags.get(flag) is not None):
        origin = Origin(prefix + flag, is_override=True)
        value = freeze(flags[flag], origin)
        moved, keys = _expand(flag, value, config, reader, origin)
        for key, new in keys.items():
            if (where := stated.origin_at(key)) and _differ(key, stated.value_at(key), new):
                raise ConfigError(f"this contradicts {where}. Leave one out.", where=origin)
            moved = moved.with_value(key, new, origin)
        config = moved.with_overrides_of(stated.without(*keys))
    return config


def _expand(
    flag: str, value: Any, config: Config, reader: str | None, origin: Origin
) -> tuple[Config, dict[str, Any]]:
    """The config with the dependent keys moved, and the keys that the flag stands for."""
    if flag == "epochs":
        epochs = _count(value, origin)
        return with_schedule_for(config, epochs, origin), {"epoch": epochs}
    if flag == "batch":
        trains = ["TrainReader"] if "TrainReader" in config else []
        readers = [reader] if reader else [*trains, "EvalReader", "TestReader"]
        return config, {f"{one}.batch_size": _count(value, origin) for one in readers}
    if flag == "imgsz":
        size = _size(value, origin)
        if "architecture" not in config:
            message = "an export keeps the size that it was made with. Export the weights again."
            raise ConfigError(message, where=origin)
        moved, key = with_image_size(config, size, origin), size_key(config)
        return moved, {key: moved[key]}
    if flag == "lr":
        if type(value) not in (int, float) or not 0 < value < math.inf:
            _refuse(value, "a number above 0, such as 0.002", origin)
        keys = {"LearningRate.base_lr": value, "LearningRate.reference_batch_size": None}
        return _with_groups_for(config, value, origin), keys
    if flag == "device":
        return config.without("gpu_id"), _device_keys(value, origin)
    if flag == "cpu_threads":
        return config, {"compute_threads": _count(value, origin)}
    if flag == "weights":
        if not value:
            _refuse(value, "a file. To train from scratch, pass -o pretrain_weights=", origin)
        return config, {"weights": value}
    return config, {"filename": _folder_name(value, origin)}


def gpu_ids(device: Any, where: object) -> list[int] | None:
    """The ids in `0`, `0,1`, `gpu:1` or `cuda:1`. There are none in `gpu`, and None is the CPU."""
    text = ",".join(map(str, device)) if isinstance(device, tuple) else str(device)
    text = text.lower().replace(" ", "")
    if text == "cpu":
        return None
    if not re.fullmatch(r"gpu|cuda|((gpu|cuda):)?[0-9]{1,4}(,[0-9]{1,4})*", text):
        _refuse(device, "cpu, gpu, or the ids of GPUs, such as 0 or 0,1", where)
    return [int(one) for one in re.findall(r"\d+", text)]


def _device_keys(device: Any, origin: Origin) -> dict[str, Any]:
    ids = gpu_ids(device, origin)
    if ids and len(ids) > 1:
        message = "only the commands train and eval start several GPUs. Give one id."
        raise ConfigError(message, where=origin)
    return {"use_gpu": ids is not None} | ({"gpu_id": ids[0]} if ids and ids[0] else {})


def _count(value: Any, origin: Origin) -> int:
    if type(value) is not int or value < 1:
        _refuse(value, "a whole number of at least 1", origin)
    return value


def _size(value: Any, origin: Origin) -> Size:
    text = " ".join(map(str, value)) if isinstance(value, tuple) else str(value)
    match = re.fullmatch(r"\[?([0-9]{1,9})(?:[ ,x]+([0-9]{1,9}))?]?", text.strip().lower())
    sides = (int(match[1]), int(match[2] or match[1])) if match else (0, 0)
    if not all(STRIDE <= side <= _MAX_SIDE for side in sides):
        _refuse(value, f"a side, or a height and a width, from {STRIDE} to {_MAX_SIDE}", origin)
    return sides


def _folder_name(value: Any, origin: Origin) -> str:
    name = str(value)
    if name.strip() in ("", ".", "..") or PureWindowsPath(name).name != name:
        _refuse(value, "the name of one folder. Its parent is -o save_dir=FOLDER", origin)
    return name


def _refuse(value: Any, expected: str, where: object) -> NoReturn:
    raise ConfigError(f"this is {thaw(value)!r}, but must be {expected}.", where=where)


def _differ(key: str, stated: Any, new: Any) -> bool:
    if key == "eval_size" and isinstance(stated, int):
        stated = (stated, stated)
    return str(stated) != str(new) and stated != new


def with_schedule_for(config: Config, epochs: int, origin: Origin) -> Config:
    """Stretch each number of epochs with the run. Percentages follow by themselves."""
    before = config.get("epoch")
    if not isinstance(before, int) or before < 1 or before == epochs:
        return config

    def stretch(key: str, value: float) -> float:
        scaled = value * epochs / before
        if value <= 0:
            return value
        if key in _FRACTIONAL_EPOCHS:
            return int(scaled) if scaled.is_integer() else float(f"{scaled:.6g}")
        return max(round(scaled), int(key in _MIXING_EPOCHS))

    for path, value, where in config.leaves():
        keys = _WHOLE_EPOCHS | _MIXING_EPOCHS
        keys = _FRACTIONAL_EPOCHS if path.startswith("LearningRate.") else keys
        if (new := _map_numbers(path.rpartition(".")[2], value, keys, stretch)) != value:
            # A file's value stays the file's, so that `--data` may still replace it.
            config = config.with_frozen_value(path, new, origin if where.is_from_weights else where)
    return config


def _with_groups_for(config: Config, lr: float, origin: Origin) -> Config:
    """A parameter group with a learning rate of its own keeps its ratio to `base_lr`."""
    path = "OptimizerBuilder.optimizer.param_groups"
    before, groups = config.value_at("LearningRate.base_lr"), config.value_at(path)
    if not (groups and before and isinstance(before, int | float)):
        return config

    def scale(_: str, rate: float) -> float:
        is_multiplier = rate > before and rate >= _MIN_LR_MULTIPLIER
        return rate if is_multiplier else rate * lr / before

    scaled = _map_numbers("", groups, {"learning_rate"}, scale)
    return config if scaled == groups else config.with_frozen_value(path, scaled, origin)


def _map_numbers(
    key: str, value: Any, keys: set[str], change: Callable[[str, float], float]
) -> Any:
    """Change the numbers under any of `keys`, at any depth."""
    if isinstance(value, Config):
        items = {name: _map_numbers(name, item, keys, change) for name, item in value.items()}
        return Config(items, {name: value.origin(name) for name in value}, value.tag)
    if isinstance(value, tuple):
        return tuple(_map_numbers(key, item, keys, change) for item in value)
    return change(key, value) if key in keys and type(value) in (int, float) else value
