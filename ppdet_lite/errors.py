"""Errors that a user can fix. Any other exception is a bug, and keeps its traceback."""

from __future__ import annotations

import difflib
import importlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from types import ModuleType

from ppdet_lite.redaction import redacted

SCORING_PACKAGES = ("hotcoco", "jinja2")
TRAINING_PACKAGES = (*SCORING_PACKAGES, "matplotlib", "scipy", "visualdl")
_TRAIN_EXTRA = (*TRAINING_PACKAGES, "fsspec", "ml_dtypes", "onnx", "paddle2onnx")


class UserError(Exception):
    """The message names the file, the key and the remedy. Commands print it with no traceback."""

    def __str__(self) -> str:
        return redacted(super().__str__())

    def __repr__(self) -> str:
        return f"{type(self).__name__}({str(self)!r})"


class ConfigError(UserError):
    """A config or an override is wrong.

    A constructor names the bad argument in `key`. The workspace adds its file and line.
    """

    def __init__(self, message: str, *, key: str | None = None, where: object = None) -> None:
        super().__init__(message if where is None else f"{where}: {message}")
        self.key = key
        self.where = where


class DataError(UserError):
    """An image or a label file is missing, damaged or ambiguous."""


class WeightsError(UserError):
    """Weights are missing, damaged, or do not fit the model."""


class CheckpointError(UserError):
    """A checkpoint or a run's folder cannot be read or written."""


class TrainingError(UserError):
    """Training cannot continue with the current settings."""


class OtherRankError(TrainingError):
    """This rank ends because another one has failed."""


class ExportError(UserError):
    """A model cannot be exported, or an exported one cannot be run."""


def did_you_mean(name: object, valid: Iterable[str]) -> str:
    """A sentence, with a leading space, that suggests the closest valid name or lists them all."""
    by_folded = {option.casefold(): option for option in valid}
    if nearest := difflib.get_close_matches(str(name).casefold(), by_folded, n=1):
        return f" Did you mean '{by_folded[nearest[0]]}'?"
    if 0 < len(by_folded) <= 20:
        return f" Valid: {', '.join(sorted(by_folded.values()))}."
    return ""


def counted(count: int, noun: str) -> str:
    """For a message: "1 image", "2 images", "3 classes"."""
    ending = "" if count == 1 else "es" if noun.endswith(("s", "x", "tch")) else "s"
    return f"{count} {noun}{ending}"


def import_extra(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or raise a UserError that names the extra to install."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        if error.name != module.partition(".")[0]:
            raise
        raise _missing_package(error.name, extra) from None


def require_packages(*packages: str) -> None:
    """Refuse a job at its start if it would later need a missing package of the extra `train`."""
    for package in packages:
        if find_spec(package) is None:
            raise _missing_package(package, "train")


@contextmanager
def naming_extras() -> Iterator[None]:
    """Turn the failed import of a package that a deployment leaves out into a UserError."""
    try:
        yield
    except ModuleNotFoundError as error:
        package = (error.name or "").partition(".")[0]
        if package not in ("paddle", *_TRAIN_EXTRA) or find_spec(package):
            raise
        raise _missing_package(package, "cpu" if package == "paddle" else "train") from None


def _missing_package(package: str, extra: str) -> UserError:
    """Where Paddle is installed, `cpu` is never advised: it would overwrite a GPU's wheel."""
    note = ""
    if extra == "cpu":
        note = " For a GPU, install Paddle's own wheel and the extra 'train'."
    elif extra == "train" and find_spec("paddle") is None:
        note = " The extras 'cpu' and 'gpu' include it, and add Paddle."
    return UserError(
        f"This needs the package '{package}'. Install ppdet_lite with its extra '{extra}': "
        f'pip install ".[{extra}]" in its folder.{note}'
    )
