"""Checking config values against the annotations of the constructor that receives them."""

from __future__ import annotations

import dataclasses
import inspect
import math
import os
import re
import types
import typing
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from typing import Annotated, Any, Literal, NamedTuple

from ppdet_lite.config.values import Config, Origin, thaw
from ppdet_lite.config.yaml_text import dump_yaml
from ppdet_lite.errors import ConfigError, did_you_mean


@dataclasses.dataclass(frozen=True)
class Between:
    """In `Annotated[float, Between(0, 1)]`: the values allowed, both ends included."""

    low: float
    high: float = math.inf


_SHARE_OF_RUN = "share of the run"

Epochs = Annotated[int, _SHARE_OF_RUN]
"""A number of epochs, which a config may also give as a share of `epoch`, such as `30%`."""
FractionalEpochs = Annotated[float, _SHARE_OF_RUN]
Count = Annotated[int, Between(1)]
NonNegativeInt = Annotated[int, Between(0)]
NonNegative = Annotated[float, Between(0)]
Fraction = Annotated[float, Between(0, 1)]


class Parameter(NamedTuple):
    annotation: Any
    default: Any  # `inspect.Parameter.empty` where the argument is required


class Signature(NamedTuple):
    parameters: dict[str, Parameter]
    takes_any_key: bool


def signature_of(cls: type) -> Signature:
    return _signature_of(cls)


@cache
def _signature_of(cls: Any) -> Signature:
    constructor = cls.__init__
    if constructor is object.__init__:
        return Signature({}, takes_any_key=False)
    generated = dataclasses.is_dataclass(cls) and constructor.__code__.co_filename == "<string>"
    try:
        hints = typing.get_type_hints(cls if generated else constructor, include_extras=True)
    except NameError:  # annotations that exist only for a type checker
        hints = {}
    declared = list(inspect.signature(constructor).parameters.values())[1:]
    named = [p for p in declared if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)]
    return Signature(
        {p.name: Parameter(hints.get(p.name, Any), p.default) for p in named},
        takes_any_key=any(p.kind is p.VAR_KEYWORD for p in declared),
    )


class UnknownKeyError(ConfigError):
    """A section has a key that its class does not take."""

    owner: str


def refuse_unknown_keys(section: Config, valid: Iterable[str], owner: str) -> None:
    valid = list(valid)
    for key in section:
        if key not in valid:
            hint = did_you_mean(key, valid) if valid else " It takes none."
            error = UnknownKeyError(
                f"{owner} has no key '{key}'.{hint}", key=key, where=section.origin(key)
            )
            error.owner = owner
            raise error


def refuse_ineffective_overrides(built: object, section: Config) -> None:
    """A class's `_ignored_keys()` yields each key that its other arguments void, with the reason.

    A file may state such keys, as PaddleDetection's do.
    """
    for key, reason in getattr(type(built), "_ignored_keys", lambda _: ())(built):
        if key in section and section.origin(key).is_override:
            raise ConfigError(f"{key} would have no effect: {reason}", where=section.origin(key))


def refuse_missing_keys(cls: type, given: Iterable[str], owner: str, where: object) -> None:
    for key, parameter in signature_of(cls).parameters.items():
        if key not in given and parameter.default is inspect.Parameter.empty:
            raise ConfigError(f"{owner} needs the key '{key}'. Add it.", where=where)


class _WrongTypeError(Exception):
    """Carries what was expected, in words."""


@dataclasses.dataclass(frozen=True)
class Converter:
    """Turns config values into what an annotation asks for. Other annotations take anything."""

    epochs: int | None

    @classmethod
    def for_config(cls, config: Config) -> Converter:
        epochs = config.get("epoch")
        return cls(int(epochs) if isinstance(epochs, int | float) else None)

    def convert(self, value: Any, annotation: Any, name: str, where: Origin) -> Any:
        try:
            return self._convert(value, annotation, name, where)
        except _WrongTypeError as expected:
            raise ConfigError(
                f"{name} must be {expected}, not {dump_yaml(value, one_line=True)}.", where=where
            ) from None

    def dataclass(self, cls: type, section: Config, name: str, where: Origin | None) -> Any:
        """An instance of `cls` from a mapping of its fields."""
        parameters = signature_of(cls).parameters
        refuse_unknown_keys(section, parameters, name)
        refuse_missing_keys(cls, section, name, where)
        fields = {
            key: self.convert(
                value, parameters[key].annotation, f"{name}.{key}".lstrip("."), section.origin(key)
            )
            for key, value in section.items()
        }
        try:
            built = cls(**fields)
        except ConfigError as error:
            raise located(error, section, name, where) from None
        refuse_ineffective_overrides(built, section)
        return built

    def _convert(self, value: Any, annotation: Any, name: str, where: Origin) -> Any:
        kind, inner = typing.get_origin(annotation) or annotation, typing.get_args(annotation)
        if kind is Annotated:
            return self._annotated(value, inner[0], inner[1:], name, where)
        if kind in (typing.Union, types.UnionType):
            return self._first_that_fits(value, inner, name, where)
        if kind is Literal:
            if value not in inner:
                raise _WrongTypeError(" or ".join(dump_yaml(o, one_line=True) for o in inner))
            return inner[inner.index(value)]
        if kind in (list, tuple, Sequence):
            return self._sequence(value, kind, inner, name, where)
        if kind in (dict, Mapping) or dataclasses.is_dataclass(kind):
            return self._mapping(value, kind, inner, name, where)
        return _scalar(value, kind)

    def _annotated(
        self, value: Any, base: Any, notes: tuple[Any, ...], name: str, where: Origin
    ) -> Any:
        if _SHARE_OF_RUN in notes and re.fullmatch(r"\d+(\.\d+)?%", str(value)):
            if self.epochs is None:
                raise ConfigError(f"{name} is a share of 'epoch', which is not set.", where=where)
            value = self.epochs * float(value[:-1]) / 100
            value = round(value) if base is int else value
        value = self._convert(value, base, name, where)
        for limits in notes:
            if isinstance(limits, Between) and not limits.low <= value <= limits.high:
                upper = f" and at most {limits.high}" if math.isfinite(limits.high) else ""
                raise _WrongTypeError(f"at least {limits.low}{upper}")
        return value

    def _first_that_fits(
        self, value: Any, options: tuple[Any, ...], name: str, where: Origin
    ) -> Any:
        expected = []
        for option in options:
            try:
                return self._convert(value, option, name, where)
            except _WrongTypeError as error:
                expected.append(str(error))
        raise _WrongTypeError(" or ".join(expected))

    def _sequence(
        self, value: Any, kind: type, inner: tuple[Any, ...], name: str, where: Origin
    ) -> Any:
        if not isinstance(value, tuple):
            raise _WrongTypeError("a list")
        fixed = kind is tuple and bool(inner) and inner[-1] is not Ellipsis
        if fixed and len(inner) != len(value):
            raise _WrongTypeError(f"a list of {len(inner)}")
        annotations = inner if fixed else (inner[:1] or (Any,)) * len(value)
        try:
            items = [
                self._convert(item, annotation, name, where)
                for item, annotation in zip(value, annotations, strict=True)
            ]
        except _WrongTypeError as error:
            raise _WrongTypeError(f"a list with each item {error}") from None
        return tuple(items) if kind is tuple else items

    def _mapping(
        self, value: Any, kind: type, inner: tuple[Any, ...], name: str, where: Origin
    ) -> Any:
        if not isinstance(value, Config):
            raise _WrongTypeError("a mapping")
        if dataclasses.is_dataclass(kind):
            return self.dataclass(kind, value, name, where)
        keys, items = inner or (Any, Any)
        if typing.get_origin(keys) is Literal:
            refuse_unknown_keys(value, typing.get_args(keys), name)
        return {
            key: self.convert(item, items, f"{name}.{key}", value.origin(key))
            for key, item in value.items()
        }


def _scalar(value: Any, kind: Any) -> Any:
    number = isinstance(value, int | float) and not isinstance(value, bool) and value == value
    if kind is bool:
        if value not in (True, False):
            raise _WrongTypeError("true or false")
        return bool(value)
    if kind is int:
        if not number or value % 1:
            raise _WrongTypeError("a whole number")
        return int(value)
    if kind is float:
        if not number:
            raise _WrongTypeError("a number")
        return float(value)
    if kind is str:
        if not isinstance(value, str | os.PathLike):
            raise _WrongTypeError("text (in quotes, if it looks like something else)")
        return os.fspath(value)
    if kind is types.NoneType and value is not None:
        raise _WrongTypeError("null")
    return thaw(value)


def located(error: ConfigError, section: Config, owner: str, where: Origin | None) -> ConfigError:
    """A constructor's complaint, with the file and line of the key that it is about."""
    if error.where is not None:
        return error
    if error.key is not None and error.key in section:
        where = section.origin(error.key)
    return ConfigError(f"{owner}: {error}" if owner else str(error), where=where)
