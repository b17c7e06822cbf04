"""`--data` and the flags that go with it."""

from __future__ import annotations

from argparse import ArgumentParser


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


def add_data_arguments(parser: ArgumentParser) -> None:
    """For a command that scores a model."""
    add_path_arguments(parser)
    splits = ("train", "val", "test", "all")
    parser.add_argument("--split", choices=splits, help="the part of the data to score")
