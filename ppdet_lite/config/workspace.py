"""Build components from a config."""

from __future__ import annotations

import inspect
import logging
import typing
from collections import UserDict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from ppdet_lite.config.arguments import (
    ValueConverter,
    add_location,
    refuse_ignored_overrides,
    refuse_missing_keys,
    refuse_unknown_keys,
    signature_of,
)
from ppdet_lite.config.class_changes import drop_stale_keys
from ppdet_lite.config.registry import REGISTRY, is_built_in
from ppdet_lite.config.upstream import drop_upstream_keys
from ppdet_lite.config.values import Config, Origin, as_config, freeze, is_arguments_only, thaw
from ppdet_lite.errors import ConfigError, did_you_mean
from ppdet_lite.upstream_keys import MISSING_CLASSES

logger = logging.getLogger(__name__)

T = TypeVar("T")


class UnknownComponentError(ConfigError):
    """A config names a class that is not registered."""


@dataclass(frozen=True)
class Blueprint(Generic[T]):
    """A class with its checked arguments. Each call builds a new instance.

    An `__inject__` argument annotated `Blueprint[...]` is passed unbuilt, so that the parent can
    supply more context: `neck(input_shape=backbone.out_shape)`.
    """

    cls: type[T]
    arguments: Mapping[str, Any]
    section: Config
    origin: Origin | None
    unread: Sequence[tuple[str, Origin]] = ()  # keys of the config that nothing reads

    def __call__(self, **context: Any) -> T:
        """The class's `from_config` gets those items of `context` that it has parameters for."""
        name = self.cls.__name__
        try:
            arguments = {**self.arguments, **self._derive_arguments(context)}
            for key in getattr(self.cls, "__inject__", ()):
                if key in arguments and not _wants_blueprint(self.cls, key):
                    arguments[key] = _build_nested(arguments[key])
            refuse_missing_keys(self.cls, arguments, name, self.origin)
            built = self.cls(**arguments)
        except ConfigError as error:
            raise add_location(error, self.section, name, self.origin) from None
        # A section that consists only of overrides is treated like one from a file.
        if not all(self.section.origin(key).is_override for key in self.section):
            refuse_ignored_overrides(built, self.section)
        return built

    def require(self, base: type, role: str) -> Blueprint[T]:
        """Refuse a class that cannot play its `role`, such as "a data set"."""
        if not issubclass(self.cls, base):
            raise ConfigError(f"{self.cls.__name__} is not {role}.", where=self.origin)
        return self

    def walk(self) -> Iterator[Blueprint[Any]]:
        """Yield this blueprint and all that are nested in it."""
        yield self
        for value in self.arguments.values():
            for item in value if isinstance(value, list) else [value]:
                if isinstance(item, Blueprint):
                    yield from item.walk()

    def _derive_arguments(self, context: Mapping[str, Any]) -> Mapping[str, Any]:
        if (from_config := getattr(self.cls, "from_config", None)) is None:
            return {}
        wanted = inspect.signature(from_config).parameters
        if not any(p.kind is p.VAR_KEYWORD for p in wanted.values()):
            context = {key: value for key, value in context.items() if key in wanted}
        parameters = signature_of(self.cls).parameters
        defaults = {key: p.default for key, p in parameters.items() if p.default is not p.empty}
        section = _TrackedSection({**defaults, **self.arguments})
        derived = from_config(section, **context) or {}
        for key in self.section:
            if key in derived and key not in section.read:
                self._report_conflict(key, derived[key])
        return derived

    def _report_conflict(self, key: str, derived: Any) -> None:
        stated, origin = thaw(self.section[key]), self.section.origin(key)
        derived = thaw(freeze(derived, origin))
        if stated is None or stated == derived:
            return
        message = (
            f"{self.cls.__name__}.{key} follows from the rest of the model, and is {derived}, "
            f"not {stated}. Remove it."
        )
        if origin.is_override:
            raise ConfigError(message, where=origin)
        logger.warning("%s: %s", origin, message)


class _TrackedSection(UserDict[str, Any]):
    """Records the keys that `from_config` reads. It may derive new values for those."""

    def __init__(self, values: Mapping[str, Any]) -> None:
        super().__init__(values)
        self.read: set[str] = set()

    def __getitem__(self, key: str) -> Any:
        self.read.add(key)
        return super().__getitem__(key)


def _wants_blueprint(cls: type, key: str) -> bool:
    """By the nearest annotation: a subclass may pass the argument on, bare or in `**kwargs`."""
    bases = (base for base in cls.__mro__ if hasattr(base, "__inject__"))
    parameters = filter(None, (signature_of(base).parameters.get(key) for base in bases))
    stated = (one.annotation for one in parameters if one.annotation not in (one.empty, Any))
    annotation = next(stated, None)
    options = (annotation, *typing.get_args(annotation))
    return any(Blueprint in (option, typing.get_origin(option)) for option in options)


def _build_nested(value: Any) -> Any:
    if isinstance(value, list):
        return [_build_nested(item) for item in value]
    return value() if isinstance(value, Blueprint) else value


def _registered_class(name: str, where: Origin | None) -> type:
    if name not in REGISTRY:
        hint = did_you_mean(name, REGISTRY)
        if name in MISSING_CLASSES:
            hint = " PaddleDetection has it, but `ppdet-lite models` lists what is built here."
        raise UnknownComponentError(
            f"there is no component '{name}'.{hint} A class of your own needs @register, and "
            "--import with its file.",
            where=where,
        )
    return REGISTRY[name]


class Workspace:
    """Builds the components of one config. It caches nothing, so two workspaces share nothing."""

    def __init__(self, config: Mapping[str, Any]) -> None:
        self.config = drop_stale_keys(as_config(config))

    def create(self, name: str, **context: Any) -> Any:
        """Build the class or the section with this name."""
        return self.blueprint(name)(**context)

    def blueprint(
        self, spec: Any, where: Origin | None = None, parents: tuple[str, ...] = ()
    ) -> Blueprint[Any]:
        """Check a component and those that it names, without building them.

        `spec` is a name, `{name: X, ...}`, `!X {...}` or `{X: {...}}`. `parents` are the classes
        that contain it.
        """
        if not isinstance(spec, Config):
            spec = freeze(spec, where or Origin("an argument"))
        name, section, where = self._resolve(spec, where)
        cls = _registered_class(name, where)
        if parents.count(name) > 8:
            raise ConfigError(f"'{name}' contains itself. Name another component.", where=where)
        parameters, takes_any_key = signature_of(cls)
        section, unread = drop_upstream_keys(section, cls)
        if not takes_any_key:
            refuse_unknown_keys(section, parameters, name)
        section = self._with_shared_keys(section, cls)
        injected = getattr(cls, "__inject__", ())
        arguments = {}
        for key, value in section.items():
            annotation = parameters[key].annotation if key in parameters else Any
            origin = section.origin(key)
            default = parameters[key].default if key in injected and is_built_in(cls) else None
            if isinstance(default, str) and is_arguments_only(value):
                value = freeze({"name": default}, origin).overlaid(value)
            if key in injected and not is_arguments_only(value):
                arguments[key] = self._inject(value, origin, (*parents, name))
            else:
                convert = ValueConverter(f"{name}.{key}", origin, self.config.get("epoch"))
                arguments[key] = convert(value, annotation)
        for key in injected:
            if key not in section and isinstance(default := parameters[key].default, str):
                arguments[key] = self._inject(default, where, (*parents, name))
        return Blueprint(cls, arguments, section, where, unread)

    def require_classes(self, spec: Any, where: Origin, parents: tuple[str, ...] = ()) -> None:
        """Refuse the first unknown class in a component or its parts, whatever else is wrong."""
        name, section, origin = self._resolve(spec, where)
        injected = getattr(_registered_class(name, origin), "__inject__", ())
        for key in injected if name not in parents else ():
            part = section.get(key)
            if isinstance(part, str | Config) and not is_arguments_only(part):
                self.require_classes(part, section.origin(key), (*parents, name))

    def _inject(self, value: Any, where: Origin | None, parents: tuple[str, ...]) -> Any:
        if isinstance(value, tuple):
            return [self.blueprint(item, where, parents) for item in value]
        return None if value is None else self.blueprint(value, where, parents)

    def _resolve(self, spec: Any, where: Origin | None) -> tuple[str, Config, Origin | None]:
        """Resolve any form of `spec` to a class name, its arguments and its origin."""
        if isinstance(spec, str):
            section = self._section(spec)
            origin = self.config.origin(spec) if spec in self.config else where
            if spec not in REGISTRY and (section.tag is not None or "name" in section):
                return self._resolve(section, origin)
            return spec, section, origin if spec in REGISTRY else where or origin
        if isinstance(spec, Config) and spec.tag:
            return spec.tag, spec, where
        if isinstance(spec, Config) and isinstance(name := spec.get("name"), str):
            return name, self._section(name).overlaid(spec.without("name")), spec.origin("name")
        if isinstance(spec, Config) and len(spec) == 1:
            [(name, section)] = spec.items()
            if section is None or isinstance(section, Config):
                return name, section or Config(), spec.origin(name)
        raise ConfigError(
            f"{thaw(spec)!r} does not name a component. Write 'Name' or 'Name: {{key: value}}', "
            "and check the indentation.",
            where=where,
        )

    def _section(self, name: str) -> Config:
        section = self.config.get(name)
        if section is not None and not isinstance(section, Config):
            raise ConfigError(f"{name} must be a mapping.", where=self.config.origin(name))
        return Config() if section is None else section

    def _with_shared_keys(self, section: Config, cls: type) -> Config:
        shared = [key for key in getattr(cls, "__shared__", ()) if section.get(key) is None]
        inherited = [key for key in shared if self.config.get(key) is not None]
        parameters = signature_of(cls).parameters
        if not any(one.kind is one.VAR_KEYWORD for one in parameters.values()):
            # A subclass inherits `__shared__`, but may take fewer arguments.
            inherited = [key for key in inherited if key in parameters]
        return section.without(*shared).overlaid(self.config.only(*inherited))
