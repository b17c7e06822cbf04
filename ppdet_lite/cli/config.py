"""`ppdet-lite config`"""

from __future__ import annotations

import argparse
import os
from collections.abc import Iterator
from typing import TYPE_CHECKING

from ppdet_lite.cli.options import add_config_arguments, config_from

if TYPE_CHECKING:
    from ppdet_lite.config import Config
    from ppdet_lite.config.values import Origin

_COMMENT_COLUMN = 60


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_config_arguments(parser)


def run(args: argparse.Namespace) -> None:
    """The output is itself a config that means the same, but for the secrets in its URLs."""
    from ppdet_lite.config import Workspace
    from ppdet_lite.config.values import leaves
    from ppdet_lite.redaction import redacted

    config = config_from(args)
    if any(origin.written_for for _, _, origin in leaves(config)):
        import ppdet_lite.engine  # noqa: F401  Which keys stay depends on the classes.

        config = Workspace(config).config
    for text, origin in _lines(config, ""):
        print(redacted(f"{text:<{_COMMENT_COLUMN}}  # {_short(origin)}" if origin else text))


def _lines(config: Config, indent: str) -> Iterator[tuple[str, Origin | None]]:
    from ppdet_lite.config import Config, dump_yaml

    for key, value in config.items():
        head, origin = f"{indent}{dump_yaml(key, one_line=True)}:", config.origin(key)
        if isinstance(value, Config) and value:
            yield (f"{head} !{value.tag}", origin) if value.tag else (head, None)
            yield from _lines(value, indent + "  ")
        elif isinstance(value, tuple) and any(isinstance(item, Config) for item in value):
            yield head, origin
            yield from ((f"{indent}  - {dump_yaml(item, one_line=True)}", None) for item in value)
        else:
            anchor = f" &{key}" if origin.holds_anchor and key.isidentifier() and not indent else ""
            yield f"{head}{anchor} {dump_yaml(value, one_line=True)}", origin


def _short(origin: Origin) -> str:
    if origin.line is None:
        return origin.source
    return f"{min(os.path.relpath(origin.source), origin.source, key=len)}:{origin.line}"
