"""YAML text to config values and back. Nothing in the text can run code."""

from __future__ import annotations

import logging
import re
from pathlib import PurePath
from typing import Any

import yaml

from ppdet_lite.config.values import Config, Origin, thaw
from ppdet_lite.errors import ConfigError

logger = logging.getLogger(__name__)

MAX_DEPTH = 50
MAX_VALUES = 200_000
_CORE = "tag:yaml.org,2002:"
_SCALAR_TAGS = {_CORE + name for name in ("null", "bool", "int", "float")}
_COMPONENT_TAG = re.compile(r"!(?!Callable$)([A-Za-z_]\w*)")


class _Loader(yaml.SafeLoader):
    def __init__(self, text: str) -> None:
        super().__init__(text)
        self.anchored: set[yaml.Node | None] = set()
        self._depth = 0

    def compose_node(self, parent: Any, index: Any) -> Any:
        event = self.peek_event()
        self._depth += 1
        if self._depth > MAX_DEPTH:
            raise yaml.MarkedYAMLError(
                problem=f"nested more than {MAX_DEPTH} deep", problem_mark=event.start_mark
            )
        node = super().compose_node(parent, index)
        self._depth -= 1
        if event.anchor and not isinstance(event, yaml.AliasEvent):
            self.anchored.add(node)
        return node


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True


# YAML 1.1 reads 1e-4 and None as text. The dumper learns of them too, so that it quotes such text.
for _dialect in (_Loader, _Dumper):
    _dialect.add_implicit_resolver(
        _CORE + "float", re.compile(r"[-+]?(\d+\.?\d*|\.\d+)[eE][-+]?\d+$"), list("-+.0123456789")
    )
    _dialect.add_implicit_resolver(_CORE + "null", re.compile("None$"), ["N"])
_Dumper.add_multi_representer(PurePath, lambda dumper, path: dumper.represent_str(str(path)))


class _Converter:
    """Walks one document's nodes. An alias is expanded anew at each use, so none is shared."""

    def __init__(self, loader: _Loader, source: str) -> None:
        self._loader = loader
        self._source = source
        self._values = 0

    def convert(self, node: yaml.Node, depth: int = 0) -> Any:
        self._values += 1
        if self._values > MAX_VALUES or depth > MAX_DEPTH:
            raise self._error(node, "its aliases expand without end. Write the values out.")
        if isinstance(node, yaml.ScalarNode) and node.tag in _SCALAR_TAGS:
            try:
                return self._loader.construct_object(node)
            except (ValueError, KeyError):
                raise self._error(node, f"'{node.value}' is not what its tag says.") from None
        if isinstance(node, yaml.ScalarNode) and node.tag in (_CORE + "str", _CORE + "timestamp"):
            return node.value
        if node.tag == _CORE + "seq":
            return tuple(self.convert(item, depth + 1) for item in node.value)
        if node.tag == _CORE + "map":
            return self._mapping(node, depth)
        component = _COMPONENT_TAG.fullmatch(node.tag)
        if component and (isinstance(node, yaml.MappingNode) or node.value == ""):
            arguments = self._mapping(node, depth)
            return Config(tag=component[1]).overlaid(arguments)
        raise self._error(
            node,
            f"the tag '{node.tag.replace(_CORE, '!!')}' is not allowed here. "
            "A tag names a component, and a mapping of its arguments follows.",
        )

    def _mapping(self, node: yaml.Node, depth: int) -> Config:
        inherited = Config()
        values: dict[str, Any] = {}
        origins: dict[str, Origin] = {}
        for key_node, value_node in node.value:
            value = self.convert(value_node, depth + 1)
            if key_node.tag == _CORE + "merge":
                for base in value if isinstance(value, tuple) else (value,):
                    if not isinstance(base, Config):
                        raise self._error(key_node, "'<<' takes mappings.")
                    inherited = base.overlaid(inherited)
                continue
            if not isinstance(key_node, yaml.ScalarNode):
                raise self._error(key_node, "a key must be a name.")
            key = key_node.value
            holds_anchor = value_node in self._loader.anchored
            self._loader.anchored.discard(value_node)
            origin = Origin(self._source, key_node.start_mark.line + 1, holds_anchor)
            if key in values:
                logger.warning("%s: '%s' repeats line %s and wins.", origin, key, origins[key].line)
            values[key], origins[key] = value, origin
        return inherited.overlaid(Config(values, origins))

    def _error(self, node: yaml.Node, message: str) -> ConfigError:
        return ConfigError(message, where=Origin(self._source, node.start_mark.line + 1))


def parse_yaml(text: str, source: str) -> Any:
    """One YAML document as config values. `source` names it in errors and origins."""
    try:
        loader = _Loader(text)
        root = loader.get_single_node()
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        problem = ", ".join(filter(None, (error.context, error.problem)))
        raise ConfigError(f"not valid YAML: {problem}.", where=Origin(source, line)) from None
    except yaml.YAMLError as error:
        raise ConfigError(f"not valid YAML: {error}", where=source) from None
    return None if root is None else _Converter(loader, source).convert(root)


def dump_yaml(value: Any, *, one_line: bool = False) -> str:
    """YAML that `parse_yaml` reads back to the same meaning."""
    if one_line:
        flow = yaml.dump(
            [thaw(value)],
            Dumper=_Dumper,
            sort_keys=False,
            allow_unicode=True,
            default_flow_style=True,
            width=1 << 30,
        )
        return flow.strip()[1:-1]
    return yaml.dump(thaw(value), Dumper=_Dumper, sort_keys=False, allow_unicode=True)
