"""`ppdet-lite benchmark`"""

from __future__ import annotations

import argparse
import statistics
import sys
import tempfile
from collections import defaultdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ppdet_lite.cli.options import add_config_arguments, config_from
from ppdet_lite.errors import UserError

if TYPE_CHECKING:
    from ppdet_lite.config import Config

TASKS = {
    "step": "a training step and its parts",
    "loader": "the training loader alone",
    "operations": "the kernels and copies that a step would ask of a GPU",
    "inference": "the live model on one EvalReader batch",
    "evaluation": "COCO's box figures, from the two files; needs no config",
}
_SAME = 1e-9


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("task", choices=TASKS, help="; ".join(f"{name}: {text}" for name, text in TASKS.items()))
    add_config_arguments(parser)
    add("--size", type=int, help="train at this one size, in place of BatchRandomResize's")
    add("--steps", type=int, default=20, help="how many are timed (default: %(default)s)")
    add("--images", type=int, default=5000, help="for evaluation (default: %(default)s)")
    add("--rounds", type=int, default=1, help="the sides take turns; the median counts")
    add("--threads", type=int, help="compute threads (default: as in training)")
    add("--fake_data", action="store_true", help="repeat one batch, leaving out the loader")
    add("--peer", type=Path, metavar="DIR", help="a PaddleDetection checkout to run in turn")
    add("--peer_python", default=sys.executable, metavar="FILE", help="its interpreter")


def run(args: argparse.Namespace) -> None:
    from ppdet_lite.benchmark.sides import OURS, peer_sides

    if args.fake_data and args.peer:
        raise UserError("--fake_data is for our side alone. Leave it out, or --peer.")
    if min(args.steps, args.images, args.rounds) < 1:
        raise UserError("--steps, --images and --rounds must be at least 1.")
    rounds: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    with tempfile.TemporaryDirectory() as folder:
        job, sides = _job(args, Path(folder)), [OURS]
        if args.peer:
            peers = peer_sides(args.peer, args.peer_python, job.get("threads", 1))
            sides += peers if args.task in ("step", "inference") else peers[:1]
        for side in sides * args.rounds:
            for name, value in side.measure(job).items():
                rounds[name][side.name].append(value)
    medians = {
        name: {side: statistics.median(values) for side, values in by_side.items()}
        for name, by_side in rounds.items()
    }
    _print(medians, [side.name for side in sides])


def _job(args: argparse.Namespace, folder: Path) -> dict[str, Any]:
    from ppdet_lite.benchmark.scenes import write_scenes

    job = {"task": args.task, "steps": args.steps, "fake_data": args.fake_data}
    if args.task != "evaluation":
        return job | _model_job(args, folder)
    labels, detections = write_scenes(folder, args.images)
    return job | {"labels": str(labels), "detections": str(detections)}


def _model_job(args: argparse.Namespace, folder: Path) -> dict[str, Any]:
    """One config for all sides, and for inference one file of weights."""
    from ppdet_lite.benchmark.probe import WARM_UP
    from ppdet_lite.config import dump_yaml
    from ppdet_lite.engine import Trainer
    from ppdet_lite.engine.device import gpu_count, worker_count
    from ppdet_lite.machine import default_compute_threads, usable_cores
    from ppdet_lite.weights import Weights, model_arrays, write_weights

    trainer = Trainer(config_from(args), "eval" if args.task == "inference" else "train")
    config, device = trainer.workspace.config, trainer.settings.device
    threads = args.threads or device.compute_threads or default_compute_threads()
    workers = min(worker_count(device, gpu_count() > 0), usable_cores())
    batch_size = config.get("TrainReader", {}).get("batch_size", 1)
    changes: dict[str, Any] = {"save_dir": str(folder), "compute_threads": threads}
    for section in filter(config.get, ("TrainDataset", "EvalDataset")):  # the peer runs elsewhere
        place = Path(config[section].get("dataset_dir") or ".").absolute()
        changes[f"{section}.dataset_dir"] = str(place)
    if args.task == "inference":
        if config.get("weights") and config.origin("weights").is_override:
            trainer.load_weights(config["weights"])
        with (folder / "weights.pdparams").open("wb") as file:
            write_weights(file, Weights(model_arrays(trainer.model)))
    else:  # one long epoch: the peer starts its workers anew for each
        images = (WARM_UP + args.steps + 1) * batch_size
        changes["TrainDataset.repeat"] = -(-images // len(trainer.dataset))
    text = dump_yaml(_at_size(config, args.size).override(changes))
    (folder / "benchmark.yml").write_text(text, encoding="utf-8")
    files = {"config": str(folder / "benchmark.yml"), "weights": str(folder / "weights.pdparams")}
    return files | {"batch_size": batch_size, "threads": threads, "workers": workers}


def _at_size(config: Config, size: int | None) -> Config:
    if size is None:
        return config
    steps = config.get("TrainReader", {}).get("batch_transforms") or ()
    if not any("BatchRandomResize" in step for step in steps):
        raise UserError("--size needs a TrainReader with BatchRandomResize. Leave it out.")
    change = {"BatchRandomResize.target_size": [size]}
    resized = [step.override(change) if "BatchRandomResize" in step else step for step in steps]
    return config.override({"TrainReader.batch_transforms": resized})


def _print(figures: dict[str, dict[str, float]], sides: list[str]) -> None:
    """Less is better in each row, and a ratio is the peer's figure over ours."""
    scores = [figures.pop(name) for name in list(figures) if name.startswith("figure ")]
    print(f"{'':28}" + "".join(f"{side:>22}" for side in sides))
    for name, row in figures.items():
        ours, *others = (row[side] for side in sides if side in row)
        cells = [f"{ours:.2f}", *(f"{one:.2f} ({one / max(ours, _SAME):.2f}x)" for one in others)]
        print(f"{name:28}" + "".join(f"{cell:>22}" for cell in cells))
    if scores and len(sides) > 1:
        gap = max(max(row.values()) - min(row.values()) for row in scores)
        print(
            f"The {len(scores)} figures {'are the same' if gap < _SAME else 'DIFFER'} ({gap:.1g})."
        )
