"""`ppdet-lite infer`. `predict` shares its flags for input and output, and its printed lines.

PaddleDetection's deploy script and its `tools/infer.py` name some flags differently. Both work.
"""

from __future__ import annotations

import logging
from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ppdet_lite.cli import flags, options
from ppdet_lite.cli.flags import BOOLEAN, FILE, FOLDER
from ppdet_lite.config import Config
from ppdet_lite.errors import UserError
from ppdet_lite.logs import is_terminal
from ppdet_lite.tables import format_table

if TYPE_CHECKING:
    from ppdet_lite.tasks import Result

logger = logging.getLogger(__name__)

_CLASSES_PRINTED = 5
_MAX_TO_LABEL = 10_000


def add_arguments(parser: ArgumentParser) -> None:
    flags.add_model(parser)
    add_prediction_arguments(parser)
    flags.add_shared(parser, "slim_config")
    flags.add_unsupported(parser, "--use_vdl --vdl_log_dir --do_eval")


def run(args: Namespace) -> None:
    run_prediction(args, options.config_from(args))


def add_prediction_arguments(parser: ArgumentParser) -> None:
    inputs = parser.add_argument_group("input (one of)")
    add = inputs.add_argument
    add("--image_file", "--infer_img", **FILE, help="an image")
    text = "the images of a folder and its sub-folders, without earlier results in --output_dir"
    add("--image_dir", "--infer_dir", **FOLDER, help=text)
    add("--infer_list", **FILE, help="an image's path on each line, relative to --image_dir")
    flags.add_shared(inputs, "video_file", "camera_id")
    flags.add_selection(parser)
    outputs = parser.add_argument_group("output")
    flags.add_output_dir(outputs, "for results, and pictures under their own names and sub-folders")
    add = outputs.add_argument
    add(
        "--threshold",
        "--draw_threshold",
        **flags.SCORE,
        help="the lowest score to show and save; auto is the one that was best in validation "
        "(default: show from 0.5, and save all)",
    )
    text = "draw the pictures (default: true)"
    add("--save_images", "--visualize", **BOOLEAN, default=True, help=text)
    add("--save_results", **BOOLEAN, default=False, help="write bbox.json, and mask.json for masks")
    add("--save_threshold", type=float, metavar="SCORE", help="another threshold for those files")
    add("--rtn_im_file", **BOOLEAN, default=False, help="add each image's path to them, as im_file")
    text = "copy the images to a sub-folder, with the detections as labels: %(choices)s"
    add("--save_labels", **flags.WRITTEN_FORMAT, help=text)
    text = "keep only the N images that the model doubts most, without near duplicates"
    add("--to_label", **flags.NUMBER, help=text)
    flags.add_shared(parser, "detector")
    flags.add_slicing(parser)


def run_prediction(args: Namespace, config: Config, ids: Any = "model", **loading: Any) -> None:
    """`ids` goes to the job `predict`, and `loading` to `load_predictor`."""
    from ppdet_lite.jobs.labelling import choose_to_label
    from ppdet_lite.jobs.prediction import predict
    from ppdet_lite.runtime import Outputs

    for flag in ("threshold", "save_threshold"):
        if isinstance(score := getattr(args, flag), float) and not 0 <= score <= 1:
            raise UserError(f"--{flag} is {score}, but must be from 0 to 1.")
    if args.to_label is not None and not 1 <= args.to_label <= _MAX_TO_LABEL:
        raise UserError(f"--to_label is {args.to_label}, but must be from 1 to {_MAX_TO_LABEL:,}.")
    source, doubts = _source(args), []
    outputs = Outputs(
        args.output_dir,
        args.save_images,
        args.threshold,
        args.save_results,
        args.save_threshold,
        args.image_dir,
        args.rtn_im_file,
    )
    predictor = options.predictor_from(args, config, **loading)
    if args.to_label:
        unlimited = predictor.with_options(args.classes, None)
        doubts = choose_to_label(unlimited, source, args.to_label, args.output_dir)
        source = [one.image for one in doubts]
    predict(predictor, source, outputs, _print_result, label_format=args.save_labels, ids=ids)
    if doubts:
        rows = [(one.image, f"{one.doubt:.2f}", one.near_duplicates) for one in doubts]
        print(f"\n{format_table([('To label next', 'Doubt', 'Near duplicates'), *rows])}")


def _source(args: Namespace) -> Any:
    """A list of image files, a video, or a camera's number."""
    from ppdet_lite.jobs.prediction import find_input_images, read_image_list

    camera = None if args.camera_id == -1 else args.camera_id
    choices = (args.image_file, args.infer_list or args.image_dir, args.video_file, camera)
    given = [choice for choice in choices if choice is not None]
    if len(given) != 1:
        raise UserError(
            "Give one of --image_file (--infer_img), --image_dir (--infer_dir), --video_file and "
            "--camera_id."
        )
    if args.infer_list:
        return read_image_list(args.infer_list, args.image_dir or Path())
    if args.image_file or args.image_dir:
        return find_input_images(given[0], args.output_dir)
    if args.to_label:
        raise UserError("--to_label needs image files. Save the video's frames in a folder first.")
    if args.save_labels:
        raise UserError("--save_labels needs image files. For a video, use --save_results.")
    return given[0]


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
