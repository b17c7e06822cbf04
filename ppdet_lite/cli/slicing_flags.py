"""The flags for sliced inference, which eval, infer and predict share."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from dataclasses import fields
from typing import TYPE_CHECKING, Any

from ppdet_lite.errors import UserError

if TYPE_CHECKING:
    from ppdet_lite.runtime import Slicing


def add_slicing_arguments(parser: ArgumentParser) -> None:
    flags = parser.add_argument_group("sliced inference, for small objects in large images")
    flags.add_argument("--slice_infer", action="store_true", help="predict tile by tile")
    flags.add_argument(
        "--slice_size", type=int, nargs=2, metavar=("H", "W"), help="of a tile (default: 640 640)"
    )
    flags.add_argument(
        "--overlap_ratio",
        type=float,
        nargs=2,
        metavar=("H", "W"),
        help="the share that neighbouring tiles have in common (default: 0.25 0.25)",
    )
    flags.add_argument(
        "--combine_method",
        choices=("nms", "concat"),
        help="drop or keep an object that two tiles both found (default: nms)",
    )
    flags.add_argument(
        "--match_threshold", type=float, help="the overlap that makes a duplicate (default: 0.6)"
    )
    flags.add_argument(
        "--match_metric",
        choices=("iou", "ios"),
        help="overlap over the union, or over the smaller box (default: ios)",
    )


def slicing_from(args: Namespace) -> Slicing | None:
    """What the flags ask for, or None without --slice_infer."""
    from ppdet_lite.runtime import Slicing

    given: dict[str, Any] = {
        field.name: tuple(value) if isinstance(value, list) else value
        for field in fields(Slicing)
        if (value := getattr(args, field.name)) is not None
    }
    if given and not args.slice_infer:
        raise UserError(f"--{next(iter(given))} has no effect on its own. Add --slice_infer.")
    return Slicing(**given) if args.slice_infer else None
