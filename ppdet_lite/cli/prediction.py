"""What `infer` and `predict` share: their inputs, outputs and printed lines.

Each flag has both of PaddleDetection's names: its deploy script's and its `tools/infer.py`'s.
"""

from __future__ import annotations

import logging
import time
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ppdet_lite.cli.options import boolean
from ppdet_lite.errors import DataError, UserError
from ppdet_lite.files import read_text
from ppdet_lite.logs import is_terminal
from ppdet_lite.outputs import OutputFiles

if TYPE_CHECKING:
    from ppdet_lite.runtime import Predictor, Result
    from ppdet_lite.structures import Sample

logger = logging.getLogger(__name__)

SWITCH: dict[str, Any] = {"type": boolean, "nargs": "?", "const": True, "metavar": "BOOL"}
_LABEL_FORMATS = ("voc", "yolo", "labelme")


def add_prediction_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("input (one of)").add_argument
    add("--image_file", "--infer_img", type=_path, metavar="FILE")
    add("--image_dir", "--infer_dir", type=_path, metavar="DIR", help="with its sub-folders")
    add("--infer_list", type=_path, metavar="FILE", help="images, a line each, within --image_dir")
    add("--video_file", type=_path, metavar="FILE")
    add("--camera_id", type=int, default=-1, help="records until Ctrl-C")
    add = parser.add_argument_group("output").add_argument
    add("--output_dir", type=Path, default="output", metavar="DIR", help="(default: output)")
    add(
        "--threshold",
        "--draw_threshold",
        type=_score_or_auto,
        metavar="SCORE",
        help="the least score shown and saved, or 'auto' for the one that validation found "
        "(default: show from 0.5, and save all)",
    )
    add("--save_images", "--visualize", **SWITCH, default=True, help="draw (default: true)")
    add("--save_results", **SWITCH, help="write the detections to bbox.json")
    add("--save_threshold", type=float, metavar="SCORE", help="another least score for bbox.json")
    add(
        "--save_labels",
        choices=_LABEL_FORMATS,
        help="copy the images to OUTPUT_DIR/<format>, with what is drawn as their labels",
    )


def checked_source(args: Namespace) -> list[Path] | Path | int:
    """The images, the video or the camera's number. Mistakes in the flags are refused here."""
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
    if args.infer_list:
        return _listed_images(args.infer_list, args.image_dir or Path())
    if args.image_file or args.image_dir:
        return _input_images(given[0], args.output_dir)
    if args.save_labels:
        raise UserError("--save_labels needs image files. For a video, use --save_results.")
    return given[0]


def _listed_images(file: Path, folder: Path) -> list[Path]:
    """Windows' "Copy as path" puts a name in quotes."""
    names = [line.strip().strip('"') for line in read_text(file, DataError).splitlines()]
    if not any(names):
        raise DataError(f"{file} lists no images. Write one path on each line.")
    return [folder / name.replace("\\", "/") for name in names if name]


def _input_images(source: Path, output_dir: Path) -> list[Path]:
    """The images in `source`, less the pictures and copies that earlier runs left below it."""
    from ppdet_lite.datasets import find_images

    images, output, files = find_images(source), output_dir.resolve(), OutputFiles()
    if source.resolve() not in output.parents:
        return images
    copies = [output / name for name in _LABEL_FORMATS if (output / name / "classes.txt").exists()]

    def is_result(image: Path) -> bool:
        within = image.parent.resolve().is_relative_to
        return within(output) and (any(map(within, copies)) or files.is_ours(image))

    if images := [image for image in images if not is_result(image)]:
        return images
    raise UserError(f"All images in {source} are earlier results. Name the folder of your images.")


def run_prediction(
    predictor: Predictor, source: Sequence[Path | Sample] | Path | int, args: Namespace
) -> None:
    from ppdet_lite.runtime import Outputs, predict_files, predict_video
    from ppdet_lite.runtime.label_files import LabelFolder
    from ppdet_lite.runtime.thresholds import resolve_threshold

    threshold = resolve_threshold(predictor, args.threshold)
    if not isinstance(args.threshold, float) and threshold != 0.5:
        logger.info("The threshold is the model's own: %g", threshold)
    outputs = Outputs(
        args.output_dir,
        save_images=args.save_images,
        draw_threshold=args.threshold,
        save_results=bool(args.save_results),
        save_threshold=args.save_threshold,
    )
    labels, count, start = None, 0, time.perf_counter()

    def on_result(result: Result) -> None:
        nonlocal count
        count += 1
        if labels:
            labels.add(result.above(threshold))
        _print(result.above(threshold))

    if isinstance(source, Path | int):
        predict_video(predictor, source, outputs, on_result)
    else:
        with ExitStack() as stack:
            if args.save_labels:
                paths = [one if isinstance(one, Path) else one.path for one in source]
                folder = outputs.folder / args.save_labels
                labels = LabelFolder(folder, args.save_labels, paths, predictor.classes)
                stack.callback(labels.log)
            predict_files(predictor, source, outputs, on_result)
    each = 1000 * (time.perf_counter() - start) / max(count, 1)
    logger.info("Images: %d, %.1f ms each, with reading and saving.", count, each)


def _print(result: Result) -> None:
    """Off a terminal, a line begins as PaddleDetection's does, since programs parse it."""
    logger.info("%s: %d found", result.source or f"frame {result.detections.image_id}", len(result))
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


def _path(text: str) -> Path | None:
    """Scripts pass an empty value for an input that they do not use."""
    if "://" in text:
        raise UserError(f"{text} is an address, and only files are read. Save it as a file first.")
    return Path(text).expanduser() if text else None


def _score_or_auto(text: str) -> float | str:
    try:
        return "auto" if text.lower() == "auto" else float(text)
    except ValueError:
        raise ArgumentTypeError(f"'{text}' is neither a number nor auto") from None
