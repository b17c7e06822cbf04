"""`ppdet-lite predict`"""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from dataclasses import fields
from pathlib import Path
from typing import TYPE_CHECKING

from ppdet_lite.cli.options import refuse
from ppdet_lite.cli.prediction import (
    SWITCH,
    add_prediction_arguments,
    checked_source,
    run_prediction,
)
from ppdet_lite.cli.slicing_flags import add_slicing_arguments, slicing_from
from ppdet_lite.errors import UserError

if TYPE_CHECKING:
    from ppdet_lite.structures import Classes, Sample

_NOT_OURS = """
    action_file collect_trt_shape_info enable_mkldnn_bfloat16 random_pad reid_batch_size
    reid_model_dir run_benchmark save_mot_txt_per_img save_mot_txts scaled tracker_config
    trt_calib_mode tuned_trt_shape_file use_dark use_gpu window_size
"""
_GAPS_IN_COCO_IDS = {12, 26, 29, 30, 45, 66, 68, 69, 71, 83}


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--model_dir", type=Path, required=True, help="a folder that export wrote")
    parser.add_argument("--batch_size", type=int, default=1)
    add_prediction_arguments(parser)
    parser.add_argument(
        "--use_coco_category",
        **SWITCH,
        help="in bbox.json, the data set's category ids, and file names as image ids",
    )
    backend = parser.add_argument_group("back end")
    backend.add_argument("--device", type=str.lower, choices=("cpu", "gpu"))
    backend.add_argument("--cpu_threads", type=int, help="(default: all usable cores)")
    backend.add_argument("--run_mode", choices=("paddle", "trt_fp32", "trt_fp16"))
    backend.add_argument("--enable_mkldnn", **SWITCH, help="oneDNN, if the model passes a trial")
    for bound in ("min", "opt", "max"):
        backend.add_argument(f"--trt_{bound}_shape", type=int, metavar="SIDE")
    add_slicing_arguments(parser)
    parser.add_argument("--task_type", choices=("Detection",), help="there is no other")
    parser.add_argument("--use_fd_format", action="store_true", help="recognised without this too")
    refuse(parser, *(f"--{name}" for name in _NOT_OURS.split()))


def run(args: Namespace) -> None:
    from ppdet_lite.runtime import BackendOptions, Predictor

    source = checked_source(args)
    given = {field.name: getattr(args, field.name) for field in fields(BackendOptions)}
    options = BackendOptions(**{key: value for key, value in given.items() if value is not None})
    predictor = Predictor.from_export(
        args.model_dir, options, batch_size=args.batch_size, slicing=slicing_from(args)
    )
    predictor.classes = _numbered(predictor.classes, args.use_coco_category)
    if args.use_coco_category and isinstance(source, list):
        return run_prediction(predictor, _by_file_name(source), args)
    run_prediction(predictor, source, args)


def _numbered(classes: Classes, use_coco_category: bool) -> Classes:
    """PaddleDetection's exports hold no ids; for 80 classes it means COCO's."""
    ids = list(range(len(classes)))
    if use_coco_category:
        if len(ids) != 80 or [category.id for category in classes] != ids:
            return classes
        ids = [number for number in range(1, 91) if number not in _GAPS_IN_COCO_IDS]
    return tuple(category._replace(id=id_) for category, id_ in zip(classes, ids, strict=True))


def _by_file_name(paths: list[Path]) -> list[Sample]:
    from ppdet_lite.structures import Sample

    if odd := next((path for path in paths if not path.stem.isdecimal()), None):
        raise UserError(
            f"--use_coco_category takes image ids from file names, and {odd.name} is no number. "
            "Leave the flag out, or use eval --model_dir."
        )
    owners: dict[int, Path] = {}
    for path in paths:
        if (other := owners.setdefault(int(path.stem), path)) != path:
            raise UserError(
                f"--use_coco_category would give {other} and {path} the same image id. "
                "Rename one, or leave the flag out."
            )
    return [Sample(int(path.stem), path) for path in paths]
