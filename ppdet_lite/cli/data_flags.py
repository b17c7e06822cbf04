"""`--data` and the flags that go with it."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from ppdet_lite.errors import UserError

if TYPE_CHECKING:
    from ppdet_lite.config import Config


def add_path_arguments(parser: ArgumentParser, *, required: bool = False) -> None:
    parser.add_argument(
        "--data",
        metavar="PATH",
        required=required,
        help="a folder of images with COCO, VOC, YOLO or LabelMe labels",
    )
    parser.add_argument(
        "--data_format",
        choices=("coco", "voc", "yolo", "labelme"),
        help="which labels to read, if the folder has several kinds",
    )


def add_data_arguments(parser: ArgumentParser, mode: Literal["train", "eval"] = "train") -> None:
    """`config_from` applies them."""
    add_path_arguments(parser)
    if mode == "eval":
        splits = ("train", "val", "test", "all")
        parser.add_argument("--split", choices=splits, help="the part of the data to score")
    parser.set_defaults(data_mode=mode, split=None)


def with_data_from(args: Namespace, config: Config) -> Config:
    if not hasattr(args, "data_mode"):
        return config
    from ppdet_lite.datasets import with_data

    if args.data is None:
        return _without_data(args, config)
    if not args.data:
        raise UserError("--data is empty. Name the folder of images and labels.")
    if args.data_mode == "train":
        earlier = _resumed_config(args.resume, config) if args.resume else None
    else:
        _refuse_results_in(Path(args.data), config)
        config = _with_own_weights(config)
        earlier = (
            _run_config(_run_folder(config))
            if args.model_dir or args.json_eval
            else _weights_config(config)
        )
    return with_data(
        config,
        args.data,
        mode=args.data_mode,
        split=args.split,
        format=args.data_format,
        earlier=earlier,
    )


def _without_data(args: Namespace, config: Config) -> Config:
    """A run's own config already points at its data, so another split of that can be named."""
    has_splits = (config.get("EvalDataset") or {}).get("name") == "DataFolder"
    if args.data_format or (args.split and not has_splits):
        flag = "--data_format" if args.data_format else "--split"
        raise UserError(f"{flag} has no effect on its own. Add --data PATH.")
    return config.override({"EvalDataset.split": args.split}, "--split") if args.split else config


def _refuse_results_in(data: Path, config: Config) -> None:
    if not config.get("output_eval") and Path.cwd().is_relative_to(data.expanduser().resolve()):
        raise UserError(
            "bbox.json would go to this folder, which is the data's. Pass --output_eval ELSEWHERE."
        )


def _run_folder(config: Config) -> Path:
    from ppdet_lite.config.settings import Settings

    return Settings.parse(config).run.folder


def _run_config(folder: Path) -> Config | None:
    """Only of a run that got as far as saving something."""
    from ppdet_lite.config import load_config

    file = folder / "config.yml"
    return load_config(file) if file.is_file() and any(folder.glob("*.pdparams")) else None


def _resumed_config(checkpoint: str, config: Config) -> Config | None:
    path = _run_folder(config) if checkpoint == "auto" else Path(checkpoint).expanduser()
    return _run_config(path if path.is_dir() or checkpoint == "auto" else path.parent)


def _with_own_weights(config: Config) -> Config:
    """After `train -c NAME --data`, NAME's weights are that run's, not the published ones."""
    is_chosen = "weights" in config and config.origin("weights").is_override
    run = None if is_chosen else _run_config(_run_folder(config))
    is_fitted = run and (run.get("TrainDataset") or {}).get("name") == "DataFolder"
    return config.without("weights") if is_fitted else config


def _weights_config(config: Config) -> Config | None:
    from ppdet_lite.checkpoint import is_url, read_weights

    source = config.get("weights")
    if source and config.origin("weights").is_override and not is_url(str(source)):
        return read_weights(str(source)).config
    return None if source else _run_config(_run_folder(config))
