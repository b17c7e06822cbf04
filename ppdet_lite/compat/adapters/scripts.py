"""What a script calls before it builds anything: flags, checks, its logger, ranks and seeds."""

from __future__ import annotations

import logging
import random
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import paddle

from ppdet_lite.config import Config, Workspace, apply_overrides, thaw
from ppdet_lite.config.checks import unread_keys
from ppdet_lite.config.settings import DeviceSettings
from ppdet_lite.errors import ConfigError
from ppdet_lite.hardware.strategy import choose_strategy
from ppdet_lite.logs import LOG_FORMAT
from ppdet_lite.objectives.slim import load_slim_config

__all__ = [
    "ArgsParser", "build_slim_model", "check_config", "check_gcu", "check_gpu", "check_mlu",
    "check_npu", "check_version", "check_xpu", "init_fleet_env", "init_parallel_env", "merge_args",
    "set_random_seed", "setup_logger",
]  # fmt: skip

_flags: set[str] = set()  # the keys that `merge_args` has set
_defaults: dict[str, int] = {}  # the seed of `set_random_seed`


class ArgsParser(ArgumentParser):
    def __init__(self) -> None:
        super().__init__()
        self.add_argument("-c", "--config", help="a YAML file, or the name of a bundled config")
        self.add_argument("-o", "--opt", nargs="*", action="extend", default=[], help="KEY=VALUE")

    def parse_args(self, argv: Any = None) -> Namespace:  # type: ignore[override]
        args = super().parse_args(argv)
        if args.config is None:
            self.error("name a config with -c")
        args.opt = thaw(apply_overrides(Config(), args.opt))
        return args


def merge_args(
    config: Any, args: Namespace, exclude_args: Collection[str] = ("config", "opt", "slim_config")
) -> Any:
    config.update(flags := {k: v for k, v in vars(args).items() if k not in exclude_args})
    _flags.update(flags)
    return config


def engine_config(cfg: Mapping[str, Any]) -> Config:
    """A program's config without the flags that only the program reads, and with its seed."""
    workspace = Workspace(cfg)
    unread = _flags.intersection(unread_keys(workspace))
    for flag in filter(cfg.get, unread & {"bias", "save_proposals", "use_wandb"}):
        raise ConfigError(f"PaddleDetection's --{flag} is not supported. Leave it out.")
    config = workspace.config.without(*unread)
    return config if "seed" in config else config.override(_defaults, "set_random_seed")


def build_slim_model(cfg: Any, slim_cfg: str, mode: str = "train") -> Any:
    """The Trainer builds the teacher. In the other modes the student is an ordinary model."""
    load_slim_config(slim_cfg)
    if mode == "train":
        cfg["slim_config"] = slim_cfg
    return cfg


def check_config(cfg: Any) -> Any:
    cfg.setdefault("log_iter", 20)
    return cfg


def check_gpu(*_: Any, **__: Any) -> None:
    """Nothing is left to do: a Trainer checks its device, and the package Paddle's version."""


check_gcu = check_mlu = check_npu = check_version = check_xpu = check_gpu


def init_parallel_env() -> None:
    choose_strategy(DeviceSettings(), on_gpu=paddle.get_device() != "cpu")


def init_fleet_env(find_unused_parameters: bool = False) -> None:
    settings = DeviceSettings(fleet=True, find_unused_parameters=find_unused_parameters)
    choose_strategy(settings, on_gpu=paddle.get_device() != "cpu")


def set_random_seed(seed: int) -> None:
    _defaults["seed"] = seed
    paddle.seed(seed)
    random.seed(seed)
    np.random.seed(seed)


def setup_logger(name: str = "ppdet", output: str | None = None, log_ranks: Any = "0") -> Any:
    """A logger that prints on `log_ranks`. `output` is a .txt or .log file, or else a folder."""
    logger = logging.getLogger(name)
    if not logger.handlers:
        logger.setLevel(logging.INFO)
        logger.propagate, rank = False, paddle.distributed.get_rank()
        if rank in map(int, str(log_ranks).strip("[]").split(",")):
            logger.addHandler(console := logging.StreamHandler(sys.stdout))
            console.setFormatter(LOG_FORMAT)
        if output:
            file = Path(output) if output.endswith((".txt", ".log")) else Path(output, "log.txt")
            file.parent.mkdir(parents=True, exist_ok=True)
            logger.addHandler(logging.FileHandler(f"{file}.rank{rank}" if rank else file))
    return logger
