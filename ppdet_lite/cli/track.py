"""`ppdet-lite track`"""

from __future__ import annotations

import re
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ppdet_lite.autoconfig.flags import apply_flags
from ppdet_lite.cli import infer, options
from ppdet_lite.cli.options import BOOLEAN
from ppdet_lite.config import Config, apply_overrides, load_config
from ppdet_lite.errors import UserError
from ppdet_lite.tables import format_table

if TYPE_CHECKING:
    from ppdet_lite.jobs.tracking import TrackReport
    from ppdet_lite.runtime import Predictor
    from ppdet_lite.tracking.sequences import Sequence

_Shape = tuple[str, list[float]]
_MODEL_FLAGS = ("classes", "iou", "max_det", "batch", "imgsz", "device", "slice_infer")


def add_arguments(parser: ArgumentParser) -> None:
    options.add_config_arguments(parser)
    options.add_shared(parser, "model_dir")
    options.add_short_flags(parser, "batch", "imgsz", "device", "weights", "name")
    add = parser.add_argument_group("input (one of)").add_argument
    infer.add_video_arguments(add)
    path: dict[str, Any] = {"type": infer.local_path, "metavar": "FILE"}
    folder: dict[str, Any] = path | {"metavar": "DIR"}
    add("--image_dir", **folder, help="frames, in the order of the numbers in their names")
    add("--detections", **path, help="MOTChallenge's det.txt, in place of a model")
    add(
        "--sequences",
        **folder,
        help="MOTChallenge's folders: each img1, or without a model each det/det.txt",
    )
    add = parser.add_argument_group("tracking").add_argument
    add("--tracker", choices=("bytetrack", "ocsort"), help="by default the config's, or bytetrack")
    add("--tracker_config", type=Path, metavar="FILE", help="PaddleDetection's tracker_config.yml")
    add(
        "--threshold",
        "--draw_threshold",
        type=infer.score_or_auto,
        metavar="SCORE",
        help="the lowest score that starts a track, or auto (default: 0.5 with a model, and else "
        "the tracker's own)",
    )
    add(
        "--frame_rate",
        type=float,
        metavar="N",
        help="frames a second, of images or detections (default: 30)",
    )
    infer.add_selection_arguments(parser)
    add = parser.add_argument_group("counting, in pixels; give as many as you need").add_argument
    shape: dict[str, Any] = {"type": _shape, "action": "append", "default": []}
    add("--line", **shape, metavar="[NAME=]X1,Y1,X2,Y2", help="count the crossings each way")
    add(
        "--zone",
        **shape,
        metavar="[NAME=]X,Y,X,Y,...",
        help="count inside a polygon, or two corners",
    )
    add(
        "--anchor",
        choices=("center", "bottom"),
        default="center",
        help="the point of a box that is counted (default: center)",
    )
    add = parser.add_argument_group("output").add_argument
    add(
        "--output_dir",
        type=Path,
        default="output",
        metavar="DIR",
        help="for the tracks, the counts and the video (default: output)",
    )
    add(
        "--save_videos",
        "--save_images",
        **BOOLEAN,
        default=True,
        help="draw the video (default: true)",
    )
    add(
        "--fill_gaps",
        type=float,
        default=1.0,
        metavar="SECONDS",
        help="in tracks.txt, interpolate an object that is missed for this long (default: 1)",
    )
    add("--ground_truth", **path, help="score the tracks against MOTChallenge's gt.txt")
    add("--save_mot_txts", **BOOLEAN, help="not needed: tracks.txt is always written")
    add("--scaled", **BOOLEAN, help="not needed: boxes are in the frame's pixels")
    options.add_slicing_arguments(parser)
    options.add_unsupported_flags(parser, "--det_results_dir --show_image --reid_model_dir")


def run(args: Namespace) -> None:
    from ppdet_lite.jobs.tracking import TrackOptions, track

    has_model = bool(args.model_dir or args.config or args.weights or args.name)
    config = _config(args, has_model)
    has_model = has_model and not args.detections
    track_options = TrackOptions(
        config,
        args.tracker,
        args.threshold,
        _by_name(args.line, "line"),
        _by_name(args.zone, "zone"),
        args.anchor,
        args.fill_gaps,
        args.save_videos,
    )
    sequences = _sequences(args, config, has_model)
    predictor = _predictor(args, config, has_model)
    _print(track(predictor, sequences, args.output_dir.expanduser(), track_options))


def _config(args: Namespace, has_model: bool) -> Config:
    from ppdet_lite.tracking.configs import with_tracker_file

    if args.model_dir and (args.weights or args.name):
        raise UserError("--model_dir has weights of its own. Leave out --weights and --name.")
    if has_model and (args.config or not args.model_dir):
        config = options.config_from(args)
    else:
        stated = apply_overrides(Config(), args.opt)
        config = apply_flags(stated, vars(args), stated, "TestReader") if has_model else stated
    if args.tracker_config:
        return with_tracker_file(config, load_config(args.tracker_config))
    return config


def _sequences(args: Namespace, config: Config, has_model: bool) -> list[Sequence]:
    from ppdet_lite.tracking.sequences import Sequence, configured_folder, find_sequences

    camera = None if args.camera_id == -1 else args.camera_id
    rate = None if args.frame_rate == -1 else args.frame_rate  # PaddleDetection's default
    frames = [one for one in (args.video_file, camera, args.image_dir) if one is not None]
    given = [*frames, *filter(None, (args.detections, args.sequences))]
    folder = args.sequences if given else configured_folder(config)
    if len(given) > 1 or not (given or folder):
        raise UserError(
            "Give one of --video_file, --camera_id, --image_dir, --detections and --sequences."
        )
    if folder and args.ground_truth:
        raise UserError("Each sequence is scored by its own gt/gt.txt. Leave out --ground_truth.")
    if folder:
        return find_sequences(folder, rate, with_model=has_model)
    if frames and not has_model:
        raise UserError("Name a model, with --model_dir FOLDER, --weights FILE or -c CONFIG.")
    return [Sequence(frames[0] if frames else None, args.detections, args.ground_truth, rate)]


def _predictor(args: Namespace, config: Config, has_model: bool) -> Predictor | None:
    from ppdet_lite.jobs.prediction import load_with_iou
    from ppdet_lite.tracking.configs import detector_config

    config, slicing = detector_config(config), options.slicing_from(args)
    if has_model:
        predictor = load_with_iou(config, args.iou, model_dir=args.model_dir, slicing=slicing)
        return predictor.with_options(args.classes, args.max_det)
    flags = [f"--{name}" for name in ("model_dir", "weights", *_MODEL_FLAGS) if getattr(args, name)]
    for unread in (*flags, *filter(config.is_overridden, config)):
        raise UserError(f"{unread} has no effect on a file of detections. Leave it out.")
    return None


def _print(report: TrackReport) -> None:
    rows = [
        (f"{sequence} {place}".strip(), kind, name, count)
        for sequence, counts in report.counts.items()
        for place, kinds in counts.items()
        for kind, by_class in kinds.items()
        for name, count in sorted(by_class.items()) or [("", 0)]
    ]
    if rows:
        print(f"\n{format_table([('Place', '', 'Class', 'Count'), *rows], text_columns=3)}")
    scores = [
        (name, *(f"{100 * one[key]:.1f}" for key in ("MOTA", "IDF1", "HOTA")), one["IDSW"])
        for name, one in report.scores.items()
    ]
    if scores:
        print(f"\n{format_table([('', 'MOTA', 'IDF1', 'HOTA', 'Id switches'), *scores])}")


def _shape(text: str) -> _Shape:
    name, _, numbers = text.rpartition("=")
    try:
        return name, [float(one) for one in re.findall(r"[^\s,;()\[\]]+", numbers)]
    except ValueError:
        raise ArgumentTypeError(f"'{text}' is not like door=0,300,640,300") from None


def _by_name(shapes: list[_Shape], kind: str) -> dict[str, list[float]]:
    named = {name or f"{kind} {number}": one for number, (name, one) in enumerate(shapes, 1)}
    if len(named) < len(shapes):
        raise UserError(f"Two of --{kind} have the same name. Rename one.")
    return named
