"""PaddleDetection's `load_config`, `merge_config`, `create` and `register`.

Only this module has a "current config", the last one loaded. No other module reads it.
"""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ppdet_lite import config
from ppdet_lite.config import Workspace, register
from ppdet_lite.config.values import Origin, freeze
from ppdet_lite.core.mutable import MutableConfig, merge_into
from ppdet_lite.errors import ConfigError

__all__ = ["create", "load_config", "merge_config", "register"]

_current: MutableConfig | None = None


def load_config(file_path: str | Path) -> MutableConfig:
    """Read a config into a dict that may be edited, and make it the current one."""
    global _current
    loaded = config.load_config(file_path)
    defaults = {"weights": None, "pretrain_weights": None}  # programs read them as attributes
    _current = MutableConfig(freeze(defaults, Origin(str(file_path))).merged(loaded))
    return _current


def merge_config(changes: Mapping[str, Any]) -> MutableConfig:
    """Change the current config in place, and return it."""
    merge_into(current := current_config(), changes, "merge_config")
    return current


def create(cls_or_name: type | str, **context: Any) -> Any:
    """Build a component from the current config."""
    import ppdet_lite.engine  # noqa: F401  Registers every component.
    from ppdet_lite.datasets.evaluation_sets import evaluation_dataset

    name = cls_or_name if isinstance(cls_or_name, str) else cls_or_name.__name__
    workspace = Workspace(current_config())
    if name == "EvalDataset":
        return evaluation_dataset(workspace)
    return workspace.create(name, **context)


def current_config() -> MutableConfig:
    if _current is None:
        raise ConfigError("No config is loaded. Call load_config first.")
    return _current
