"""`ppdet-lite benchmark`"""

from __future__ import annotations

import sys
import tempfile
from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import TYPE_CHECKING

from ppdet_lite.benchmark.probe import METRIC_PREFIX, Job
from ppdet_lite.cli import flags
from ppdet_lite.cli.flags import NUMBER
from ppdet_lite.cli.options import config_from
from ppdet_lite.errors import UserError
from ppdet_lite.paddle_api import load_paddle
from ppdet_lite.tables import format_table

if TYPE_CHECKING:
    from ppdet_lite.benchmark.sides import Side

TASKS = {
    "step": "time a training step and its parts",
    "loader": "time the training loader alone, or the data servers in TrainReader.servers",
    "operations": "count the GPU kernels and device-to-host copies of a step",
    "inference": "time the model on one EvalReader batch",
    "backbone": "time the backbone and neck on a CPU, forward and backward (needs no data)",
    "evaluation": "time COCO box evaluation on synthetic files (needs no config)",
}
_EPSILON = 1e-9
_BACKBONE_SIZE = 320
_TUNED_TASKS = ("step", "inference")
_TOLERANCES = {"outputs": 1e-3, "gradients": 5e-2}  # of float32, through a hundred batch norms


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("task", choices=TASKS, help="; ".join(f"{name}: {text}" for name, text in TASKS.items()))
    flags.add_config(parser)
    text = f"train at this size only (for backbone: {_BACKBONE_SIZE})"
    add("--size", type=int, metavar="SIDE", help=text)
    add("--steps", **NUMBER, default=20, help="steps to time (default: %(default)s)")
    add("--images", **NUMBER, default=5000, help="images for evaluation (default: %(default)s)")
    add("--rounds", **NUMBER, default=1, help="repeat, and report the median")
    add(
        "--cpu_threads", "--threads", **NUMBER, help="the model's threads (default: as in training)"
    )
    add("--fake_data", action="store_true", help="repeat one batch, to leave out the loader")
    add("--peer", type=Path, metavar="DIR", help="a PaddleDetection checkout to compare with")
    add("--peer_python", default=sys.executable, metavar="FILE", help="its Python interpreter")
    add("--tuned_only", action="store_true", help="leave out PaddleDetection as it is shipped")
    add("--torch_python", metavar="FILE", help="for backbone: compare with this Python's PyTorch")
    add("--amp", dest="with_amp", action="store_true", help="for step: also time mixed precision")


def run(args: Namespace) -> None:
    from ppdet_lite.benchmark import sides

    _check_flags(args)
    with tempfile.TemporaryDirectory() as name:
        job = _write_job(args, Path(name))
        results = sides.compare(job, _sides(args, job), args.rounds)
        threads = f", compute threads: {job['threads']}" if "threads" in job else ""
        print(f"Processor: {sides.processor_name()}{threads}")
        _print_results(results)
        if args.torch_python:
            _print_differences(Path(name))


def _check_flags(args: Namespace) -> None:
    if args.fake_data and args.peer:
        raise UserError("--fake_data does not apply to PaddleDetection. Leave it out, or --peer.")
    if args.tuned_only and not args.peer:
        raise UserError("--tuned_only needs --peer. Name a PaddleDetection checkout.")
    for name in ("steps", "images", "rounds", "size", "cpu_threads"):
        if (value := getattr(args, name)) is not None and value < 1:
            raise UserError(f"--{name} must be at least 1.")
    misplaced = {
        "--peer": args.peer and args.task == "backbone",
        "--tuned_only": args.tuned_only and args.task not in _TUNED_TASKS,
        "--torch_python": args.torch_python and args.task != "backbone",
        "--amp": args.with_amp and args.task != "step",
    }
    for flag in filter(misplaced.get, misplaced):
        raise UserError(f"{flag} does not apply to the task {args.task}. Leave it out.")


def _write_job(args: Namespace, folder: Path) -> Job:
    from ppdet_lite.benchmark import inputs

    job = {"task": args.task, "steps": args.steps, "fake_data": args.fake_data}
    job |= {"imports": args.imports, "amp": args.with_amp}
    if args.task == "evaluation":
        labels, detections = inputs.write_scenes(folder, args.images)
        return job | {"labels": str(labels), "detections": str(detections)}
    if args.task == "backbone":
        load_paddle()
        from ppdet_lite.benchmark.backbone import write_network

        size = args.size or _BACKBONE_SIZE
        return job | write_network(folder, config_from(args), size)
    return job | inputs.write_model(folder, config_from(args), job, args.size)


def _sides(args: Namespace, job: Job) -> list[Side]:
    from ppdet_lite.benchmark import sides

    chosen = [sides.OURS, sides.OURS_WITH_AMP] if args.with_amp else [sides.OURS]
    if args.torch_python:
        chosen.append(sides.pytorch(args.torch_python))
    if args.peer:
        shipped, tuned = sides.paddledetection(args.peer, args.peer_python, job.get("threads", 1))
        chosen += [] if args.tuned_only else [shipped]
        chosen += [tuned] if args.task in _TUNED_TASKS else []
    return chosen


def _print_differences(folder: Path) -> None:
    from ppdet_lite.benchmark.backbone import differences

    for name, gap in differences(folder).items():
        print(f"The {name} {'agree' if gap < _TOLERANCES[name] else 'DIFFER'} ({gap:.1g}).")


def _print_results(results: dict[str, dict[str, float]]) -> None:
    """A ratio is the other side's value divided by ours."""
    side_names = list(next(iter(results.values())))
    rows, metric_gaps = [["", *side_names]], []
    for name, by_side in results.items():
        ours, *others = values = list(by_side.values())
        if name.startswith(METRIC_PREFIX):
            metric_gaps.append(max(values) - min(values))
        else:
            cells = [f"{other:.2f} ({other / max(ours, _EPSILON):.2f}x)" for other in others]
            rows.append([name, f"{ours:.2f}", *cells])
    print(format_table(rows))
    if metric_gaps and len(side_names) > 1:
        verdict = "are the same" if max(metric_gaps) < _EPSILON else "DIFFER"
        print(f"The {len(metric_gaps)} metrics {verdict} ({max(metric_gaps):.1g}).")
