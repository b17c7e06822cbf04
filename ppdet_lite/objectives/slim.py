"""PaddleDetection's `--slim_config` files, which describe a teacher and how to learn from it."""

from __future__ import annotations

from ppdet_lite.config.loading import load_config
from ppdet_lite.config.values import Config
from ppdet_lite.errors import ConfigError, did_you_mean

TEACHER_KEYS = ("teacher", "slim_config")
_METHODS = ("PPYOLOEDistill", "FGD", "CWD", "LD")


def load_slim_config(path: str) -> Config:
    """Refuse a file that is for anything but distillation."""
    slim = load_config(path)
    kind, method = slim.get("slim"), slim.get("slim_method")
    if not kind:
        message = "a slim config needs 'slim: Distill'. For a trained model, use --teacher WEIGHTS."
        raise ConfigError(message, where=path)
    if kind != "Distill":
        raise ConfigError(
            f"'slim: {kind}' is not supported: --slim_config is only for 'slim: Distill'. To "
            "prune, use the key `pruning`. To quantize, use `ppdet-lite quantize`.",
            where=slim.origin("slim"),
        )
    if method and method not in _METHODS:
        hint = did_you_mean(str(method), _METHODS) or f" Use one of {', '.join(_METHODS)}."
        raise ConfigError(f"there is no method '{method}'.{hint}", where=slim.origin("slim_method"))
    return slim
