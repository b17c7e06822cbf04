"""`ppdet-lite predict`"""

from __future__ import annotations

import logging
import time
from argparse import ArgumentParser, Namespace
from dataclasses import fields
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ppdet_lite.cli.options import boolean, input_images, refuse
from ppdet_lite.cli.slicing_flags import add_slicing_arguments, slicing_from
from ppdet_lite.errors import UserError

if TYPE_CHECKING:
    from ppdet_lite.runtime import Result
    from ppdet_lite.structures import Classes, Sample

logger = logging.getLogger(__name__)

_NOT_OURS = """
    action_file collect_trt_shape_info enable_mkldnn_bfloat16 random_pad reid_batch_size
    reid_model_dir run_benchmark save_mot_txt_per_img save_mot_txts scaled tracker_config
    trt_calib_mode tuned_trt_shape_file use_dark use_gpu window_size
"""
_GAPS_IN_COCO_IDS = {12, 26, 29, 30, 45, 66, 68, 69, 71, 83}


def add_arguments(parser: ArgumentParser) -> None:
    switch: dict[str, Any] = {"type": boolean, "nargs": "?", "const": True, "metavar": "BOOL"}
    parser.add_argument("--model_dir", type=Path, required=True, help="a folder that export wrote")
    parser.add_argument("--batch_size", type=int, default=1)
    source = parser.add_argument_group("input (one of)")
    source.add_argument("--image_file", type=Path)
    source.add_argument("--image_dir", type=Path, help="with its sub-folders")
    source.add_argument("--video_file", type=Path)
    source.add_argument("--camera_id", type=int, default=-1, help="records until Ctrl-C")
    output = parser.add_argument_group("output")
    output.add_argument("--output_dir", type=Path, default="output", help="(default: output)")
    output.add_argument(
        "--threshold", type=float, default=0.5, help="the least score shown (default: 0.5)"
    )
    output.add_argument("--save_images", **switch, default=True, help="draw (default: true)")
    output.add_argument("--save_results", **switch, help="write every detection to bbox.json")
    output.add_argument(
        "--use_coco_category",
        **switch,
        help="in bbox.json, the data set's category ids, and file names as image ids",
    )
    backend = parser.add_argument_group("back end")
    backend.add_argument("--device", type=str.lower, choices=("cpu", "gpu"))
    backend.add_argument("--cpu_threads", type=int, help="(default: all usable cores)")
    backend.add_argument("--run_mode", choices=("paddle", "trt_fp32", "trt_fp16"))
    backend.add_argument("--enable_mkldnn", **switch, help="oneDNN, if the model passes a trial")
    for bound in ("min", "opt", "max"):
        backend.add_argument(f"--trt_{bound}_shape", type=int, metavar="SIDE")
    add_slicing_arguments(parser)
    parser.add_argument("--task_type", choices=("Detection",), help="there is no other")
    parser.add_argument("--use_fd_format", action="store_true", help="recognised without this too")
    refuse(parser, *(f"--{name}" for name in _NOT_OURS.split()))


def run(args: Namespace) -> None:
    from ppdet_lite.runtime import BackendOptions, Outputs, Predictor, predict_files, predict_video

    source = _source(args)
    if not 0 <= args.threshold <= 1:
        raise UserError(f"--threshold is {args.threshold}, but must be from 0 to 1.")
    images = args.image_file or args.image_dir
    paths = input_images(images, args.output_dir) if images else None
    given = {field.name: getattr(args, field.name) for field in fields(BackendOptions)}
    options = BackendOptions(**{key: value for key, value in given.items() if value is not None})
    predictor = Predictor.from_export(
        args.model_dir, options, batch_size=args.batch_size, slicing=slicing_from(args)
    )
    predictor.classes = _numbered(predictor.classes, args.use_coco_category)
    outputs = Outputs(args.output_dir, args.save_images, args.threshold, bool(args.save_results))
    show, start = _Listing(args.threshold), time.perf_counter()
    if paths is None:
        predict_video(predictor, source, outputs, show)
    else:
        predict_files(
            predictor, _by_file_name(paths) if args.use_coco_category else paths, outputs, show
        )
    each = 1000 * (time.perf_counter() - start) / max(show.images, 1)
    logger.info("Images: %d, %.1f ms each, with reading and saving.", show.images, each)


class _Listing:
    """Prints each detection as PaddleDetection does."""

    def __init__(self, threshold: float) -> None:
        self._threshold = threshold
        self.images = 0

    def __call__(self, result: Result) -> None:
        self.images += 1
        found = result.detections.above(self._threshold)
        name = result.source or f"frame {found.image_id}"
        logger.info("%s: %d found", name, len(found))
        for label, score, box in zip(found.labels, found.scores, found.boxes, strict=True):
            x1, y1, x2, y2 = (f"{value:.2f}" for value in box)
            print(
                f"class_id:{label}, confidence:{score:.4f}, "
                f"left_top:[{x1},{y1}],right_bottom:[{x2},{y2}]"
            )


def _source(args: Namespace) -> Path | int:
    camera = None if args.camera_id == -1 else args.camera_id
    choices = (args.image_file, args.image_dir, args.video_file, camera)
    given = [choice for choice in choices if choice is not None]
    if len(given) != 1:
        raise UserError("Give one of --image_file, --image_dir, --video_file and --camera_id.")
    return given[0]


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
    return [Sample(int(path.stem), path) for path in paths]
