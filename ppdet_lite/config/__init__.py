"""Load, override and check configs, and build the components that they name."""

from ppdet_lite.config.arguments import (
    Between,
    Count,
    Epochs,
    Fraction,
    FractionalEpochs,
    NonNegative,
    NonNegativeInt,
    PixelScale,
    Positive,
)
from ppdet_lite.config.loading import CONFIG_FILE, apply_overrides, bundled_configs, load_config
from ppdet_lite.config.registry import component, register
from ppdet_lite.config.values import Config, thaw
from ppdet_lite.config.workspace import Blueprint, Workspace
from ppdet_lite.config.yaml_text import dump_yaml, parse_yaml

__all__ = [
    "CONFIG_FILE",
    "Between",
    "Blueprint",
    "Config",
    "Count",
    "Epochs",
    "Fraction",
    "FractionalEpochs",
    "NonNegative",
    "NonNegativeInt",
    "PixelScale",
    "Positive",
    "Workspace",
    "apply_overrides",
    "bundled_configs",
    "component",
    "dump_yaml",
    "load_config",
    "parse_yaml",
    "register",
    "thaw",
]
