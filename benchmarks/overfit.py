"""Check that each model family can overfit eight real images from random initialization.

    python benchmarks/overfit.py picodet yolov3 --dataset_dir coco \
        --anno_path annotations/instances_val2017.json --image_dir val2017

A recipe is an ordinary config in benchmarks/overfit/. It trains on the first images that have
objects and is evaluated on the same ones. The goal is an AP50 of 0.9, for boxes and for masks.
The last column says which of them met it, and the exit status is 1 if any did not.
"""

from __future__ import annotations

import argparse
import sys
import tempfile
import time
from pathlib import Path

from ppdet_lite.config import Config, apply_overrides, load_config
from ppdet_lite.errors import UserError

RECIPES = {file.stem: file for file in sorted(Path(__file__).with_suffix("").glob("[!_]*.yml"))}
GOAL = 0.9


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("recipes", nargs="*", help=f"of {', '.join(RECIPES)} (default: all), or config files")
    add("--dataset_dir", required=True, help="a data set in COCO's format")
    add("--anno_path", default="annotations/instances_val2017.json")
    add("--image_dir", default="val2017")
    add("--images", type=int, default=8, help="how many to train on")
    add("--save_dir", help="keep the runs here (default: discard them)")
    add("--eval", action="store_true", help="also evaluate at every snapshot_epoch")
    add("-o", "--opt", nargs="+", default=[], metavar="KEY=VALUE")
    return parser.parse_args()


def config_for(recipe: str, args: argparse.Namespace, save_dir: str) -> Config:
    images = {
        "dataset_dir": args.dataset_dir,
        "anno_path": args.anno_path,
        "image_dir": args.image_dir,
        "sample_num": args.images,
        "allow_empty": False,
    }
    config = load_config(RECIPES.get(recipe, recipe)).override(
        {
            "TrainDataset": images,
            "EvalDataset": images,
            "class_names": None,
            "save_dir": save_dir,
            "compute_threads": 1,
            "worker_num": 0,  # so that this process's CPU time covers all the work
        }
    )
    return apply_overrides(config, args.opt)


def overfit(config: Config, validate: bool) -> tuple[str, bool]:
    """Return a row of the results table, and whether each AP50 reaches the goal."""
    from ppdet_lite.engine import Trainer

    started, cpu_started = time.perf_counter(), time.process_time()
    trainer = Trainer(config, mode="train")
    trainer.load_weights(trainer.settings.model.pretrain_weights)
    steps = trainer.train(validate=validate, overwrite=True).step
    scores = trainer.evaluate().values
    cpu, wall = time.process_time() - cpu_started, time.perf_counter() - started
    aps = {"boxes": scores.get("bbox_ap50"), "masks": scores.get("mask_ap50")}
    met = {kind: ap >= GOAL for kind, ap in aps.items() if ap is not None}
    cells = [
        config["filename"],
        *("" if ap is None else f"{ap:.3f}" for ap in aps.values()),
        *(f"{number:.0f}" for number in (steps, cpu, wall)),
        ", ".join(f"{kind} {'met' if is_met else 'missed'}" for kind, is_met in met.items()),
    ]
    return f"| {' | '.join(cells)} |", all(met.values())


def main() -> int:
    args = parse_arguments()
    with tempfile.TemporaryDirectory() as scratch:
        folder = args.save_dir or scratch
        configs = [config_for(recipe, args, folder) for recipe in args.recipes or RECIPES]
        results = [overfit(config, args.eval) for config in configs]
    print(f"| Recipe | AP50 | Mask AP50 | Steps | CPU s | Wall s | Goal of {GOAL} |")
    print("|---" * 7 + "|")
    print("\n".join(line for line, _ in results))
    return 0 if all(reached for _, reached in results) else 1


if __name__ == "__main__":
    try:
        sys.exit(main())
    except UserError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2)
