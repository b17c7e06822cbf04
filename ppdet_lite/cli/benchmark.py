"""`ppdet-lite benchmark`"""

from __future__ import annotations

import sys
import tempfile
from argparse import ArgumentParser, Namespace
from pathlib import Path

from ppdet_lite.benchmark.probe import METRIC_PREFIX
from ppdet_lite.cli.options import add_config_arguments, config_from
from ppdet_lite.errors import UserError
from ppdet_lite.tables import format_table

TASKS = {
    "step": "time a training step and its parts",
    "loader": "time the training loader alone",
    "operations": "count the GPU kernels and device-to-host copies of a step",
    "inference": "time the model on one EvalReader batch",
    "evaluation": "time COCO box evaluation on synthetic files (needs no config)",
}
_EPSILON = 1e-9


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("task", choices=TASKS, help="; ".join(f"{name}: {text}" for name, text in TASKS.items()))
    add_config_arguments(parser)
    add("--size", type=int, help="train at this size only, instead of BatchRandomResize's sizes")
    add("--steps", type=int, default=20, help="how many steps to time (default: %(default)s)")
    add("--images", type=int, default=5000, help="for evaluation (default: %(default)s)")
    add("--rounds", type=int, default=1, help="repeat this often, and report the median")
    add("--threads", type=int, help="compute threads (default: as in training)")
    add("--fake_data", action="store_true", help="repeat one batch, to leave out the loader")
    add("--peer", type=Path, metavar="DIR", help="a PaddleDetection checkout to compare with")
    add("--peer_python", default=sys.executable, metavar="FILE", help="its Python interpreter")


def run(args: Namespace) -> None:
    from ppdet_lite.benchmark import inputs, sides

    if args.fake_data and args.peer:
        raise UserError("--fake_data does not apply to PaddleDetection. Leave it out, or --peer.")
    if min(args.steps, args.images, args.rounds) < 1:
        raise UserError("--steps, --images and --rounds must be at least 1.")
    job = {"task": args.task, "steps": args.steps, "fake_data": args.fake_data}
    if args.imports:
        job["imports"] = args.imports
    with tempfile.TemporaryDirectory() as folder:
        if args.task == "evaluation":
            labels, detections = inputs.write_scenes(Path(folder), args.images)
            job |= {"labels": str(labels), "detections": str(detections)}
        else:
            job |= inputs.write_model(Path(folder), config_from(args), job, args.size, args.threads)
        results = sides.compare(job, args.rounds, args.peer, args.peer_python)
    _print_results(results)


def _print_results(results: dict[str, dict[str, float]]) -> None:
    """Lower is better in each row. A ratio is PaddleDetection's value divided by ours."""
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
