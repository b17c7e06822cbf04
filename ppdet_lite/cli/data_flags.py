"""`--data` and the flags that go with it."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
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
    from ppdet_lite import resolving

    if args.data is None:
        if args.data_format or (args.split and not resolving.has_splits(config)):
            flag = "--data_format" if args.data_format else "--split"
            raise UserError(f"{flag} has no effect on its own. Add --data PATH.")
        if args.data_mode == "eval":
            resolving.require_data_of_weights(config, "Name its folder with --data PATH.")
        return config.override({"EvalDataset.split": args.split} if args.split else {}, "--split")
    if not args.data:
        raise UserError("--data is empty. Name the folder of images and labels.")
    if args.data_mode == "train":
        return resolving.with_training_data(config, args.data, args.data_format, args.resume)
    uses_weights = not (args.model_dir or args.json_eval)
    return resolving.with_evaluation_data(
        config, args.data, args.data_format, args.split, uses_weights=uses_weights
    )
