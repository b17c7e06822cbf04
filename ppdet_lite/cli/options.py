"""The flags that several commands share, and turning them into a config."""

from __future__ import annotations

import argparse
import importlib
import importlib.util
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

from ppdet_lite.errors import ConfigError, UserError

if TYPE_CHECKING:
    from ppdet_lite.config import Config


def boolean(text: str) -> bool:
    """For flags that take a value, where `--flag=False` must mean false."""
    meanings = {"true": True, "1": True, "yes": True, "false": False, "0": False, "no": False}
    if text.lower() not in meanings:
        raise argparse.ArgumentTypeError(f"'{text}' is neither true nor false")
    return meanings[text.lower()]


class _Refused(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: Any, **__: Any) -> NoReturn:
        flag = self.option_strings[0]
        parser.exit(2, f"Error: PaddleDetection's {flag} is not supported. Leave it out.\n")


def refuse(parser: argparse.ArgumentParser, *flags: str) -> None:
    """Name PaddleDetection's flags that we lack, so that each is refused for what it is."""
    for flag in flags:
        parser.add_argument(flag, action=_Refused, nargs="*", help=argparse.SUPPRESS)


def add_config_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-c", "--config", help="a YAML file, or the name of one of ours")
    parser.add_argument(
        "-o",
        "--opt",
        nargs="*",
        action="extend",
        default=[],
        metavar="KEY=VALUE",
        help="override config keys, such as epoch=50 TrainReader.batch_size=8",
    )
    parser.add_argument(
        "--import",
        dest="imports",
        action="append",
        default=[],
        metavar="FILE",
        help="a Python file or module that registers components of your own",
    )


def config_from(args: argparse.Namespace, **flags: Any) -> Config:
    """The file, then those `flags` that were given (not None), then `-o`.

    Without `-c`, the config is the one that travels in the weights that `-o weights=` names, or
    to train, `-r` or `-o pretrain_weights=`. An export that is scored on `--data` needs none.
    """
    from ppdet_lite.config import Config, apply_overrides, load_config

    for module in args.imports:
        _import(module)
    if args.config:
        config = load_config(args.config)
    else:
        stated = apply_overrides(Config(), args.opt)
        weights = stated.get("weights")
        if args.command == "train":
            checkpoint = None if args.resume == "auto" else args.resume
            weights = weights or stated.get("pretrain_weights") or checkpoint
        needs_none = getattr(args, "model_dir", None) and args.data and not weights
        config = Config() if needs_none else _config_in_weights(weights)
    given = {key: value for key, value in flags.items() if value is not None}
    return apply_overrides(config.override(given, "the flag for"), args.opt)


def _config_in_weights(source: object) -> Config:
    if not source:
        raise ConfigError(
            "Name a config with -c, such as -c picodet_s_320, or our weights with -o weights=FILE."
        )
    from ppdet_lite.jobs import config_in_weights

    return config_in_weights(str(source), "Name the model's with -c.")


def _import(module: str) -> None:
    path = Path(module)
    if path.suffix == ".py":
        if not path.is_file():
            raise UserError(f"--import: {path.absolute()} does not exist.")
        module = path.stem
    sys.path.append(str(path.absolute().parent))
    try:
        spec = importlib.util.find_spec(module)
    except ModuleNotFoundError:
        spec = None
    if spec is None:
        raise UserError(f"--import: there is no module '{module}'. Give its file's path.")
    if path.suffix == ".py" and Path(spec.origin or "").resolve() != path.resolve():
        raise UserError(f"--import: another module is named '{module}'. Rename {path}.")
    importlib.import_module(module)
