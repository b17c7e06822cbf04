"""Turn the arguments of `Model.predict` and `Model.stream` into a predictor and its inputs."""

from __future__ import annotations

import os
import threading
from collections.abc import Iterable, Mapping
from dataclasses import fields
from numbers import Real
from pathlib import Path
from typing import Any

from ppdet_lite.autoconfig.flags import apply_arguments
from ppdet_lite.config import Config
from ppdet_lite.config.arguments import build_dataclass
from ppdet_lite.config.settings import EvalSettings, LimitSettings, TrainSettings, keys_of
from ppdet_lite.datasets import find_images
from ppdet_lite.errors import UserError, did_you_mean
from ppdet_lite.files import expand_home
from ppdet_lite.jobs.predictors import load_predictor
from ppdet_lite.logs import verbosity
from ppdet_lite.runtime import Predictor, Slicing, Source
from ppdet_lite.runtime.selection import ClassChoice
from ppdet_lite.runtime.sources import is_live, is_one_source, is_pattern, is_video, matching_files

_SLICING_KEYS = [field.name for field in fields(Slicing)]
_OTHER_WORDS = {"conf": "threshold", "stream": "model.stream(...)", "save": "result.save(PATH)"}
CALL_OPTIONS = ("threshold", "classes", "iou", "max_det", *_SLICING_KEYS)
_NOT_FOR_PREDICTION = keys_of(TrainSettings, LimitSettings, EvalSettings) | {"epochs", "lr"}


class Predictors:
    """A model's predictor, and the last one that was loaded with a call's own settings."""

    def __init__(self, config: Config, exported: Path | None) -> None:
        self._config, self._exported = config, exported
        self._loaded: dict[str, Predictor] = {}
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        """A predictor cannot be pickled, so a copy loads its own."""
        return Predictors, (self._config, self._exported)

    def get(
        self, classes: ClassChoice | None = None, max_det: int | None = None, **options: Any
    ) -> Predictor:
        for word in options.keys() & _OTHER_WORDS:
            raise UserError(f"There is no argument '{word}'. Use {_OTHER_WORDS[word]}.")
        for word in options.keys() & _NOT_FOR_PREDICTION:
            hint = did_you_mean(word, (*CALL_OPTIONS, "imgsz"))
            raise UserError(f"{word} has no effect on a prediction.{hint}")
        options = {key: value for key, value in options.items() if value is not None}
        slicing = _pop_slicing(options)
        with self._lock, verbosity(options.pop("verbose", True)):
            if self._exported and "imgsz" in options and self._has_size(options["imgsz"]):
                del options["imgsz"]
            return self._load(options).with_options(classes, max_det, slicing)

    def _load(self, settings: Mapping[str, Any]) -> Predictor:
        key, loaded = repr(sorted(settings.items())) if settings else "", self._loaded
        if predictor := loaded.get(key):
            return predictor
        overrides = {name: value for name, value in settings.items() if name != "iou"}
        if self._exported and "weights" in overrides:
            raise UserError(f"{self._exported} has weights of its own. Leave out weights.")
        config = apply_arguments(self._config, overrides, "TestReader")
        predictor = load_predictor(config, model_dir=self._exported, iou=settings.get("iou"))
        self._loaded = {old: one for old, one in loaded.items() if not (old and key)}
        self._loaded[key] = predictor
        return predictor

    def _has_size(self, imgsz: Any) -> bool:
        steps = self._load({}).pipeline.sample_transforms
        return any(getattr(step, "target_size", None) == _pair(imgsz) for step in steps)


def listed_sources(images: Any) -> Iterable[Source]:
    """The files of a folder or a pattern, one source as a list, or any other iterable as it is."""
    if is_pattern(images):
        return matching_files(images)
    if isinstance(images, str | os.PathLike) and not is_live(images):
        path = expand_home(images)
        return [path] if is_video(path) and not path.is_dir() else find_images(path)
    return [images] if is_one_source(images) else images


def _pop_slicing(options: dict[str, Any]) -> Slicing | None:
    """Any of the keys of `Slicing` turns slicing on."""
    given = {key: options.pop(key) for key in _SLICING_KEYS if key in options}
    if not options.pop("slice_infer", bool(given)):
        return None
    given |= {key: _pair(given[key]) for key in given.keys() & {"slice_size", "overlap_ratio"}}
    return build_dataclass(Slicing, Config().override(given, "the argument"), "")


def _pair(value: Any) -> Any:
    if isinstance(value, Real):
        return value, value
    return tuple(value) if isinstance(value, list) else value
