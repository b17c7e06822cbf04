"""Parse and write YAML. Parsing never runs code."""

from __future__ import annotations

import logging
import re
import unicodedata
from dataclasses import dataclass
from functools import reduce
from itertools import islice
from pathlib import PurePath
from typing import Any

import yaml

from ppdet_lite.config.values import Config, Origin, thaw
from ppdet_lite.errors import ConfigError

logger = logging.getLogger(__name__)

MAX_DEPTH = 50
_MAX_VALUES = 200_000
_MAX_CONFIG_VALUES = 50_000
_CORE = "tag:yaml.org,2002:"
_SCALAR_TAGS = {_CORE + name for name in ("null", "bool", "int", "float")}
_COMPONENT_TAG = re.compile(r"!(?!Callable$)([A-Za-z_]\w*)")
_MAX_NUMBER_LENGTH = 1000
_VALUE_START = re.compile(r"[,\[{]|[-:?]\s")
# Characters that web pages, word processors and Chinese keyboards put in place of YAML's syntax.
_ODD_SPACE = "[\xa0\u2000-\u200b\u202f\u2060\u3000\ufeff]"
_LOOKALIKE = re.compile(f"{_ODD_SPACE}|[\t\uff1a\uff0c\u2013\u2018\u201c]")
_LOOKALIKE_AS_SYNTAX = re.compile(
    f"^(?:{_ODD_SPACE}|[\u2018\u201c])|{_ODD_SPACE}(?=$|#)|(?:(?<=:)|(?<=^-)){_ODD_SPACE}"
)


class _Loader(yaml.SafeLoader):
    # Allows lone surrogates, which represent the bytes of a path that is not UTF-8.
    NON_PRINTABLE = re.compile(  # type: ignore[misc]
        "[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x84\x86-\x9f\ufffe\uffff]"
    )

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

    def represent_str(self, data: str) -> yaml.ScalarNode:
        style = '"' if _LOOKALIKE_AS_SYNTAX.search(data) else None
        return self.represent_scalar(_CORE + "str", data, style)


# YAML 1.1 reads 1e-4 and None as text. The dumper needs the same rules, to quote such strings.
for _dialect in (_Loader, _Dumper):
    _dialect.add_implicit_resolver(
        _CORE + "float", re.compile(r"[-+]?(\d+(\.\d*)?|\.\d+)[eE][-+]?\d+$"), list("-+.0123456789")
    )
    _dialect.add_implicit_resolver(_CORE + "null", re.compile("None$"), ["N"])
_Dumper.add_representer(str, _Dumper.represent_str)
_Dumper.add_multi_representer(PurePath, lambda dumper, path: dumper.represent_str(str(path)))


@dataclass
class _NodeConverter:
    """Converts one document's nodes. An alias is expanded at each use, so no value is shared."""

    loader: _Loader
    source: str
    is_config: bool
    lost_keys: list[ConfigError] | None
    count: int = 0

    def convert(self, node: yaml.Node, depth: int = 0) -> Any:
        self.count += 1
        if self.count > _MAX_VALUES or depth > MAX_DEPTH:
            raise self._error(node, "its aliases expand without end. Write the values out.")
        if isinstance(node, yaml.ScalarNode) and node.tag in _SCALAR_TAGS:
            if len(node.value) > _MAX_NUMBER_LENGTH:
                raise self._error(node, "this number is too long. Put it in quotes if it is text.")
            try:
                return self.loader.construct_object(node)
            except (ValueError, KeyError):
                raise self._error(node, f"'{node.value}' is not what its tag says.") from None
        if isinstance(node, yaml.ScalarNode) and node.tag in (_CORE + "str", _CORE + "timestamp"):
            return self._text(node)
        if node.tag == _CORE + "seq":
            return tuple(self.convert(item, depth + 1) for item in node.value)
        if node.tag == _CORE + "map":
            return self._mapping(node, depth)
        component = _COMPONENT_TAG.fullmatch(node.tag)
        if component and (isinstance(node, yaml.MappingNode) or node.value == ""):
            return self._mapping(node, depth, tag=component[1])
        raise self._error(
            node,
            f"the tag '{node.tag.replace(_CORE, '!!')}' is not allowed here. "
            "A tag names a component, and a mapping of its arguments follows.",
        )

    def _mapping(self, node: yaml.Node, depth: int, tag: str | None = None) -> Config:
        bases: list[Config] = []
        values: dict[str, Any] = {}
        origins: dict[str, Origin] = {}
        for key_node, value_node in node.value:
            value = self.convert(value_node, depth + 1)
            if key_node.tag == _CORE + "merge":
                for base in value if isinstance(value, tuple) else (value,):
                    if not isinstance(base, Config):
                        raise self._error(key_node, "'<<' takes mappings.")
                    bases.append(base)
                continue
            if not isinstance(key_node, yaml.ScalarNode):
                raise self._error(key_node, "a key must be a name.")
            key = self._text(key_node)
            defines_anchor = value_node in self.loader.anchored
            self.loader.anchored.discard(value_node)
            origin = Origin(self.source, key_node.start_mark.line + 1, defines_anchor)
            if key in values and values[key] != value:
                repeats = f"'{key}' repeats line {origins[key].line}"
                error = self._error(key_node, f"{repeats}, which is lost. Merge the two.")
                if not (self.is_config and (depth or _loses_keys(values[key], value))):
                    logger.warning("%s: %s and wins.", origin, repeats)
                elif self.lost_keys is None:
                    raise error
                else:
                    self.lost_keys.append(error)
            values[key], origins[key] = value, origin
        return reduce(Config.overlaid, [*reversed(bases), Config(values, origins)], Config(tag=tag))

    def _text(self, node: yaml.ScalarNode) -> str:
        odd = self.is_config and node.style is None and _LOOKALIKE_AS_SYNTAX.search(node.value)
        if odd:
            raise self._error(node, _describe_lookalike(odd[0]))
        return node.value

    def _error(self, node: yaml.Node, message: str) -> ConfigError:
        return ConfigError(message, where=Origin(self.source, node.start_mark.line + 1))


def _loses_keys(earlier: Any, later: Any) -> bool:
    if not isinstance(earlier, Config):
        return False
    kept = later if isinstance(later, Config) else {}
    return any(key not in kept or _loses_keys(earlier[key], kept[key]) for key in earlier)


def _describe_lookalike(character: str) -> str:
    name = unicodedata.name(character, "tab").lower()
    plain = "space" if re.match(f"\t|{_ODD_SPACE}", character) else "ASCII character"
    return f"the {name} (U+{ord(character):04X}) is not YAML's syntax. Type a plain {plain} there."


def _syntax_error(error: yaml.MarkedYAMLError, text: str, source: str) -> ConfigError:
    """Look for a lookalike character first. The parser often fails only on the line after it."""
    line = error.problem_mark.line + 1 if error.problem_mark else 1
    start = error.context_mark.line + 1 if error.context_mark else line
    lines = text.splitlines()
    for number in sorted({start, max(line - 1, 1), line}):
        code = re.sub(r"""#.*|"[^"]*"|'[^']*'""", "", "".join(lines[number - 1 : number]))
        if odd := _LOOKALIKE.search(code):
            message = f"not valid YAML: {_describe_lookalike(odd[0])}"
            return ConfigError(message, where=Origin(source, number))
    problem = ", ".join(filter(None, (error.context, error.problem)))
    return ConfigError(f"not valid YAML: {problem}.", where=Origin(source, line))


def parse_yaml(
    text: str, source: str, *, is_config: bool = False, lost_keys: list[ConfigError] | None = None
) -> Any:
    """Parse one YAML document into config values. `source` names it in errors and origins.

    With `is_config`, typing mistakes that are valid YAML, such as odd spaces, are refused too.
    The errors for keys that are stated twice go to `lost_keys` instead, if that is given.
    """
    # Count the values before parsing, which is what takes the time and the memory.
    limit = _MAX_CONFIG_VALUES if is_config else _MAX_VALUES
    if next(islice(_VALUE_START.finditer(text), limit, None), None):
        raise ConfigError(f"it has more than {limit:,} values. Is it the right file?", where=source)
    try:
        loader = _Loader(text)
        root = loader.get_single_node()
    except yaml.MarkedYAMLError as error:
        raise _syntax_error(error, text, source) from None
    except yaml.YAMLError as error:
        raise ConfigError(f"not valid YAML: {error}", where=source) from None
    converter = _NodeConverter(loader, source, is_config, lost_keys)
    return None if root is None else converter.convert(root)


def dump_yaml(value: Any, *, one_line: bool = False) -> str:
    """Write YAML that `parse_yaml` reads back to the same values."""
    options: dict[str, Any] = {"Dumper": _Dumper, "sort_keys": False, "allow_unicode": True}
    if one_line:
        text = yaml.dump([thaw(value)], default_flow_style=True, width=1 << 30, **options)
        return text.strip()[1:-1]
    return yaml.dump(thaw(value), **options)
