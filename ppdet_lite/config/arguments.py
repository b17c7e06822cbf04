"""Check and convert config values by the annotations of the constructor that gets them."""

from __future__ import annotations

import dataclasses
import inspect
import math
import os
import re
import sys
import types
import typing
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cache
from typing import Annotated, Any, Literal, NamedTuple

from ppdet_lite.config.values import Config, Origin, thaw
from ppdet_lite.config.yaml_text import dump_yaml
from ppdet_lite.errors import ConfigError, did_you_mean


@dataclasses.dataclass(frozen=True)
class Between:
    """The allowed range of a value, with both ends included: `Annotated[float, Between(0, 1)]`."""

    low: float
    high: float = math.inf


_PERCENT_OF_EPOCHS = "may be a percentage of the epochs"
_REGEX = "is a regular expression"
_LIMITS = {int: 2**63, float: sys.float_info.max}

Epochs = Annotated[int, _PERCENT_OF_EPOCHS]
"""A number of epochs. A config may also give it as a percentage of `epoch`, such as `30%`."""
FractionalEpochs = Annotated[float, _PERCENT_OF_EPOCHS]
Count = Annotated[int, Between(1)]
NonNegativeInt = Annotated[int, Between(0)]
NonNegative = Annotated[float, Between(0)]
Positive = Annotated[float, Between(0.001)]
PixelScale = Positive | tuple[float, float]  # the value of white, or those of black and white
Fraction = Annotated[float, Between(0, 1)]
Regex = Annotated[str, _REGEX]


class Signature(NamedTuple):
    parameters: dict[str, inspect.Parameter]  # with their annotations evaluated
    takes_any_key: bool


def _read_signature(cls: Any) -> Signature:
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
    parameters = {p.name: p.replace(annotation=hints.get(p.name, Any)) for p in named}
    rest = [p.name for p in declared if p.kind is p.VAR_KEYWORD]
    if rest != ["inherited"]:
        return Signature(parameters, takes_any_key=bool(rest))
    parent = [one for one in cls.__mro__ if "__init__" in vars(one)][1]
    base = _read_signature(getattr(cls, "keys_from", parent))
    return base._replace(parameters=base.parameters | parameters)


signature_of: Callable[[type], Signature] = cache(_read_signature)


class UnknownKeyError(ConfigError):
    """A section has a key that its class does not take."""

    owner: str


def refuse_unknown_keys(section: Config, valid: Collection[str], owner: str) -> None:
    for key in section:
        if key not in valid:
            hint = did_you_mean(key, valid) if valid else " It takes none."
            message = f"{owner} has no key '{key}'.{hint}"
            error = UnknownKeyError(message, key=key, where=section.origin(key))
            error.owner = owner
            raise error


def refuse_ignored_overrides(built: object, section: Config) -> None:
    """Refuse an override of a key that the component ignores, given its other arguments.

    Its `_ignored_keys()` yields such keys, with the reasons. A config file may still state them,
    as PaddleDetection's do.
    """
    for key, reason in getattr(type(built), "_ignored_keys", lambda _: ())(built):
        if key in section and section.origin(key).is_override:
            raise ConfigError(f"{key} would have no effect: {reason}", where=section.origin(key))


def refuse_missing_keys(cls: type, given: Collection[str], owner: str, where: object) -> None:
    for key, parameter in signature_of(cls).parameters.items():
        if key not in given and parameter.default is parameter.empty:
            raise ConfigError(f"{owner} needs the key '{key}'. Add it.", where=where)


class _WrongTypeError(Exception):
    """The message says what was expected, such as "a number"."""


def build_dataclass(
    cls: type, section: Config, name: str, where: Origin | None = None, epochs: object = None
) -> Any:
    """Build the dataclass `cls` from a mapping of its fields."""
    parameters = signature_of(cls).parameters
    refuse_unknown_keys(section, parameters, name)
    refuse_missing_keys(cls, section, name, where)
    fields = {}
    for key, value in section.items():
        convert = ValueConverter(f"{name}.{key}".lstrip("."), section.origin(key), epochs)
        fields[key] = convert(value, parameters[key].annotation)
    try:
        built = cls(**fields)
    except ConfigError as error:
        raise add_location(error, section, name, where) from None
    refuse_ignored_overrides(built, section)
    return built


@dataclasses.dataclass(frozen=True)
class ValueConverter:
    """Converts a key's value to its annotated type. An unknown annotation accepts any value."""

    name: str
    where: Origin
    epochs: object  # the config's `epoch`, which may not have been checked yet

    def __call__(self, value: Any, annotation: Any) -> Any:
        try:
            return self._convert(value, annotation)
        except _WrongTypeError as expected:
            message = f"{self.name} must be {expected}, not {dump_yaml(value, one_line=True)}."
            raise ConfigError(message, where=self.where) from None

    def _convert(self, value: Any, annotation: Any) -> Any:
        kind, args = typing.get_origin(annotation) or annotation, typing.get_args(annotation)
        if kind is Annotated:
            return self._annotated(value, args[0], args[1:])
        if kind in (typing.Union, types.UnionType):
            return self._union(value, args)
        if kind is Literal:
            if value not in args:
                raise _WrongTypeError(" or ".join(dump_yaml(arg, one_line=True) for arg in args))
            return args[args.index(value)]
        if kind in (list, tuple, Sequence):
            return self._sequence(value, kind, args)
        if kind in (dict, Mapping) or dataclasses.is_dataclass(kind):
            return self._mapping(value, kind, args)
        return _scalar(value, kind)

    def _annotated(self, value: Any, base: Any, metadata: tuple[Any, ...]) -> Any:
        if _PERCENT_OF_EPOCHS in metadata and re.fullmatch(r"\d+(\.\d+)?%", str(value)):
            if not isinstance(self.epochs, int | float):
                message = f"{self.name} is a percentage of 'epoch', which is not set."
                raise ConfigError(message, where=self.where)
            value = self.epochs * float(value[:-1]) / 100
            value = round(value) if base is int else value
        value = self._convert(value, base)
        if _REGEX in metadata:
            try:
                re.compile(value)
            except (re.error, OverflowError, RecursionError) as error:
                raise _WrongTypeError(f"a regular expression ({error})") from None
        for limits in metadata:
            if isinstance(limits, Between) and not limits.low <= value <= limits.high:
                upper = f" and at most {limits.high}" if math.isfinite(limits.high) else ""
                raise _WrongTypeError(f"at least {limits.low}{upper}")
        return value

    def _union(self, value: Any, options: tuple[Any, ...]) -> Any:
        expected = []
        for option in options:
            try:
                return self._convert(value, option)
            except _WrongTypeError as error:
                expected.append(str(error))
        raise _WrongTypeError(" or ".join(expected))

    def _sequence(self, value: Any, kind: type, args: tuple[Any, ...]) -> Any:
        if not isinstance(value, tuple):
            raise _WrongTypeError("a list")
        has_fixed_length = kind is tuple and bool(args) and args[-1] is not Ellipsis
        if has_fixed_length and len(args) != len(value):
            raise _WrongTypeError(f"a list of {len(args)}")
        annotations = args if has_fixed_length else (args[:1] or (Any,)) * len(value)
        try:
            items = list(map(self._convert, value, annotations))
        except _WrongTypeError as error:
            raise _WrongTypeError(f"a list with each item {error}") from None
        return tuple(items) if kind is tuple else items

    def _mapping(self, value: Any, kind: type, args: tuple[Any, ...]) -> Any:
        if not isinstance(value, Config):
            raise _WrongTypeError("a mapping")
        if dataclasses.is_dataclass(kind):
            return build_dataclass(kind, value, self.name, self.where, self.epochs)
        key_type, item_type = args or (Any, Any)
        if typing.get_origin(key_type) is Literal:
            refuse_unknown_keys(value, typing.get_args(key_type), self.name)
        items = {}
        for key, item in value.items():
            convert = ValueConverter(f"{self.name}.{key}", value.origin(key), self.epochs)
            items[key] = convert(item, item_type)
        return items


def _scalar(value: Any, kind: Any) -> Any:
    is_number = isinstance(value, int | float) and not isinstance(value, bool) and value == value
    if is_number and kind in (int, float) and _LIMITS[kind] <= abs(value) < math.inf:
        raise _WrongTypeError("a smaller number")
    if kind is bool:
        if value not in (True, False):
            raise _WrongTypeError("true or false")
        return bool(value)
    if kind is int:
        if not is_number or value % 1:
            raise _WrongTypeError("a whole number")
        return int(value)
    if kind is float:
        if not is_number:
            raise _WrongTypeError("a number")
        return float(value)
    if kind is str:
        if not isinstance(value, str | os.PathLike):
            raise _WrongTypeError("text (in quotes, if it looks like something else)")
        return os.fspath(value)
    if kind is types.NoneType and value is not None:
        raise _WrongTypeError("null")
    return thaw(value)


def add_location(error: ConfigError, section: Config, owner: str, where: object) -> ConfigError:
    """Add to a constructor's error the file and line of the key that it is about."""
    if error.where is not None:
        return error
    if error.key is not None and error.key in section:
        where = section.origin(error.key)
    return ConfigError(f"{owner}: {error}" if owner else str(error), where=where)
