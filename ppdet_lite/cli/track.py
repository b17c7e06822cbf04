"""`ppdet-lite track`"""

from __future__ import annotations

import re
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ppdet_lite.cli import flags, options
from ppdet_lite.cli.flags import BOOLEAN, FILE, FOLDER
from ppdet_lite.config import Config, apply_overrides, load_config
from ppdet_lite.errors import UserError
from ppdet_lite.files import expand_home
from ppdet_lite.tables import format_table

if TYPE_CHECKING:
    from ppdet_lite.jobs.tracking import TrackReport
    from ppdet_lite.runtime import Predictor
    from ppdet_lite.tracking.sequences import Sequence

_Shape = tuple[str, list[float]]
_MODEL_FLAGS = (
    *("model_dir", "weights", "batch", "imgsz", "device", "cpu_threads"),
    *("classes", "iou", "max_det", "slice_infer"),
)


def add_arguments(parser: ArgumentParser) -> None:
    flags.add_model(parser)
    inputs = parser.add_argument_group("input (one of)")
    flags.add_shared(inputs, "video_file", "camera_id")
    add = inputs.add_argument
    add("--image_dir", **FOLDER, help="frames, in the order of the numbers in their names")
    add("--detections", **FILE, help="MOTChallenge's det.txt, in place of a model")
    text = "MOTChallenge's folders: each img1, or without a model each det/det.txt"
    add("--sequences", **FOLDER, help=text)
    add = parser.add_argument_group("tracking").add_argument
    add("--tracker", choices=("bytetrack", "ocsort"), help="by default the config's, or bytetrack")
    add("--tracker_config", type=Path, metavar="FILE", help="PaddleDetection's tracker_config.yml")
    add(
        "--threshold",
        "--draw_threshold",
        **flags.SCORE,
        help="the lowest score that starts a track, or auto (default: 0.5 with a model, and else "
        "the tracker's own)",
    )
    text = "frames a second, of images or detections (default: 30)"
    add("--frame_rate", type=float, metavar="N", help=text)
    flags.add_selection(parser)
    add = parser.add_argument_group("counting, in pixels; give as many as you need").add_argument
    shape: dict[str, Any] = {"type": _shape, "action": "append", "default": []}
    add("--line", **shape, metavar="[NAME=]X1,Y1,X2,Y2", help="count the crossings each way")
    text = "count inside a polygon, or two corners"
    add("--zone", **shape, metavar="[NAME=]X,Y,X,Y,...", help=text)
    text = "the point of a box that is counted (default: %(default)s)"
    add("--anchor", choices=("center", "bottom"), default="center", help=text)
    outputs = parser.add_argument_group("output")
    flags.add_output_dir(outputs, "for the tracks, the counts and the video")
    add = outputs.add_argument
    text = "draw the video (default: true)"
    add("--save_videos", "--save_images", **BOOLEAN, default=True, help=text)
    text = "in tracks.txt, interpolate an object that is missed for this long (default: 1)"
    add("--fill_gaps", type=float, default=1.0, metavar="SECONDS", help=text)
    add("--ground_truth", **FILE, help="score the tracks against MOTChallenge's gt.txt")
    add("--save_mot_txts", **BOOLEAN, help="not needed: tracks.txt is always written")
    add("--scaled", **BOOLEAN, help="not needed: boxes are in the frame's pixels")
    flags.add_slicing(parser)
    flags.add_unsupported(parser, "--det_results_dir --show_image --reid_model_dir")


def run(args: Namespace) -> None:
    from ppdet_lite.jobs.tracking import TrackOptions, track

    has_model = options.names_model(args)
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
    _print(track(predictor, sequences, expand_home(args.output_dir), track_options))


def _config(args: Namespace, has_model: bool) -> Config:
    from ppdet_lite.tracking.configs import with_tracker_file

    config = options.config_from(args) if has_model else apply_overrides(Config(), args.opt)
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
    from ppdet_lite.runtime import Slicing
    from ppdet_lite.tracking.configs import detector_config

    config = detector_config(config)
    if has_model:
        return options.predictor_from(args, config)
    given = [*filter(vars(args).get, _MODEL_FLAGS), *options.given_fields(args, Slicing)]
    for unread in (*(f"--{name}" for name in given), *filter(config.is_overridden, config)):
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
