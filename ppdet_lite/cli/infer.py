"""`ppdet-lite infer`. `predict` shares its flags for input and output, and its printed lines.

PaddleDetection's deploy script and its `tools/infer.py` name some flags differently. Both work.
"""

from __future__ import annotations

import logging
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ppdet_lite.cli import options
from ppdet_lite.cli.options import BOOLEAN
from ppdet_lite.config import Config
from ppdet_lite.errors import UserError
from ppdet_lite.logs import is_terminal
from ppdet_lite.tables import format_table

if TYPE_CHECKING:
    from ppdet_lite.tasks import Result

logger = logging.getLogger(__name__)

_CLASSES_PRINTED = 5


def add_arguments(parser: ArgumentParser) -> None:
    options.add_config_arguments(parser)
    options.add_short_flags(parser, "batch", "imgsz", "device", "weights", "name")
    add_prediction_arguments(parser)
    options.add_shared(parser, "slim_config")
    options.add_unsupported_flags(parser, "--use_vdl --vdl_log_dir --do_eval")


def run(args: Namespace) -> None:
    run_prediction(args, options.config_from(args))


def add_prediction_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("input (one of)").add_argument
    add("--image_file", "--infer_img", type=local_path, metavar="FILE", help="an image")
    add(
        "--image_dir",
        "--infer_dir",
        type=local_path,
        metavar="DIR",
        help="the images of a folder and its sub-folders, without earlier results in --output_dir",
    )
    add(
        "--infer_list",
        type=local_path,
        metavar="FILE",
        help="an image's path on each line, relative to --image_dir",
    )
    add_video_arguments(add)
    add(
        "--to_label",
        type=int,
        metavar="N",
        help="go on with only the N images that the model doubts most, without near duplicates",
    )
    add_selection_arguments(parser)
    add = parser.add_argument_group("output").add_argument
    add(
        "--output_dir",
        type=Path,
        default="output",
        metavar="DIR",
        help="for results, and pictures under their own names and sub-folders (default: output)",
    )
    add(
        "--threshold",
        "--draw_threshold",
        type=score_or_auto,
        metavar="SCORE",
        help="the lowest score to show and save; auto is the one that was best in validation "
        "(default: show from 0.5, and save all)",
    )
    add(
        "--save_images",
        "--visualize",
        **BOOLEAN,
        default=True,
        help="draw the pictures (default: true)",
    )
    add("--save_results", **BOOLEAN, default=False, help="write bbox.json, and mask.json for masks")
    add("--save_threshold", type=float, metavar="SCORE", help="another threshold for those files")
    add("--rtn_im_file", **BOOLEAN, default=False, help="add each image's path to them, as im_file")
    add(
        "--save_labels",
        **options.format_choice(options.WRITTEN_FORMATS),
        help="copy the images to a sub-folder, with the detections as labels: %(choices)s",
    )
    options.add_shared(parser, "detector")
    options.add_slicing_arguments(parser)


def add_video_arguments(add: Callable[..., object]) -> None:
    add("--video_file", type=video_source, metavar="FILE", help="a video, or an rtsp:// address")
    add("--camera_id", type=int, default=-1, metavar="N", help="a camera, until Ctrl-C")


def add_selection_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("which detections").add_argument
    add("--classes", nargs="+", metavar="CLASS", help="keep only these classes, by name or index")
    add("--max_det", type=int, metavar="N", help="then keep only the best N of each image")
    add(
        "--iou",
        type=float,
        help="the overlap above which NMS drops a box; not for DETRs, nor exports with NMS inside",
    )


def run_prediction(args: Namespace, config: Config, ids: Any = "model", **job_options: Any) -> None:
    from ppdet_lite.jobs.prediction import find_input_images, predict, read_image_list
    from ppdet_lite.runtime import Outputs

    for flag in ("threshold", "save_threshold"):
        if isinstance(score := getattr(args, flag), float) and not 0 <= score <= 1:
            raise UserError(f"--{flag} is {score}, but must be from 0 to 1.")
    camera = None if args.camera_id == -1 else args.camera_id
    choices = (args.image_file, args.infer_list or args.image_dir, args.video_file, camera)
    given = [choice for choice in choices if choice is not None]
    if len(given) != 1:
        raise UserError(
            "Give one of --image_file (--infer_img), --image_dir (--infer_dir), --video_file and "
            "--camera_id."
        )
    [source] = given
    if args.infer_list:
        source = read_image_list(args.infer_list, args.image_dir or Path())
    elif args.image_file or args.image_dir:
        source = find_input_images(source, args.output_dir)
    outputs = Outputs(
        args.output_dir,
        args.save_images,
        args.threshold,
        args.save_results,
        args.save_threshold,
        args.image_dir,
        args.rtn_im_file,
    )
    job_options.update(slicing=options.slicing_from(args), classes=args.classes, iou=args.iou)
    doubts = []
    if args.to_label is not None:
        from ppdet_lite.jobs.labelling import choose_to_label

        doubts = choose_to_label(config, source, args.to_label, args.output_dir, **job_options)
        source = [one.image for one in doubts]
    job_options.update(max_det=args.max_det, label_format=args.save_labels, ids=ids)
    predict(config, source, outputs, _print_result, **job_options)
    if doubts:
        rows = [(one.image, f"{one.doubt:.2f}", one.near_duplicates) for one in doubts]
        print(f"\n{format_table([('To label next', 'Doubt', 'Near duplicates'), *rows])}")


def _print_result(result: Result) -> None:
    """Off a terminal, each line starts like PaddleDetection's, because programs parse it."""
    source = result.source or f"frame {result.detections.image_id}"
    if not result.task.has_boxes:
        best = zip(result.names[:_CLASSES_PRINTED], result.scores, strict=False)
        print(f"{source}:", ", ".join(f"{' '.join(name.split())} {one:.3f}" for name, one in best))
        return
    logger.info("%s: %d found", source, len(result))
    names = [" ".join(name.split()) for name in result.names]
    width, on_terminal = max(map(len, names), default=0), is_terminal()
    for name, label, score, (x1, y1, x2, y2) in zip(
        names, result.labels, result.scores, result.boxes, strict=True
    ):
        if on_terminal:
            print(f"  {name:<{width}}  {score:.2f}  [{x1:.0f}, {y1:.0f}, {x2:.0f}, {y2:.0f}]")
        else:
            print(
                f"class_id:{label}, confidence:{score:.4f}, left_top:[{x1:.2f},{y1:.2f}],"
                f"right_bottom:[{x2:.2f},{y2:.2f}], name:{name}"
            )


def local_path(text: str) -> Path | None:
    """Scripts pass an empty value for an input that they do not use."""
    if "://" in text:
        raise UserError(f"{text} is an address, and only files are read. Save it as a file first.")
    return Path(text).expanduser() if text else None


def video_source(text: str) -> Path | str | None:
    from ppdet_lite.runtime.sources import is_live

    return text if is_live(text) else local_path(text)


def score_or_auto(text: str) -> float | str:
    try:
        return "auto" if text.lower() == "auto" else float(text)
    except ValueError:
        raise ArgumentTypeError(f"'{text}' is neither a number nor auto") from None
