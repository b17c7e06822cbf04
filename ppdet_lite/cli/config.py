"""`ppdet-lite config`"""

from __future__ import annotations

import os
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator

from ppdet_lite.autoconfig.flags import FLAGS
from ppdet_lite.cli import flags
from ppdet_lite.cli.options import config_from
from ppdet_lite.config import Config, Workspace, dump_yaml
from ppdet_lite.config.values import Origin
from ppdet_lite.redaction import redacted

_COMMENT_COLUMN = 60


def add_arguments(parser: ArgumentParser) -> None:
    flags.add_config(parser, *FLAGS)


def run(args: Namespace) -> None:
    """The output is an equivalent config file, except that secrets in URLs are hidden."""
    config = config_from(args)
    if any(origin.replaced_class for _, _, origin in config.leaves()):
        import ppdet_lite.engine  # noqa: F401  Registers the classes that decide which keys stay.

        config = Workspace(config).config
    for text, origin in _yaml_lines(config, ""):
        print(redacted(f"{text:<{_COMMENT_COLUMN}}  # {_location(origin)}" if origin else text))


def _yaml_lines(config: Config, indent: str) -> Iterator[tuple[str, Origin | None]]:
    for key, value in config.items():
        head, origin = f"{indent}{dump_yaml(key, one_line=True)}:", config.origin(key)
        if isinstance(value, Config) and value:
            yield (f"{head} !{value.tag}", origin) if value.tag else (head, None)
            yield from _yaml_lines(value, indent + "  ")
        elif isinstance(value, tuple) and any(isinstance(item, Config) for item in value):
            yield head, origin
            yield from ((f"{indent}  - {dump_yaml(item, one_line=True)}", None) for item in value)
        else:
            anchor = (
                f" &{key}" if origin.defines_anchor and key.isidentifier() and not indent else ""
            )
            yield f"{head}{anchor} {dump_yaml(value, one_line=True)}", origin


def _location(origin: Origin) -> str:
    if origin.line is None:
        return origin.source
    return f"{min(os.path.relpath(origin.source), origin.source, key=len)}:{origin.line}"
