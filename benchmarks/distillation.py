"""Train a student from scratch on BCCD with and without a teacher, and score the val split.

It fails unless the teacher raises the mean AP over the seeds. Each run's last weights are scored.

python benchmarks/distillation.py --dataset_dir bccd --teacher output/picodet_s_320
"""

from __future__ import annotations

import argparse
import sys
import tempfile
import time
from statistics import mean

import ppdet_lite
from ppdet_lite.autoconfig.flags import apply_arguments
from ppdet_lite.config import load_config
from ppdet_lite.datasets.sources import DataSources
from ppdet_lite.jobs.training import train


def run(teacher: str | None, seed: int, args: argparse.Namespace) -> float:
    """Print a row of the results table, and return the AP."""
    started = time.process_time()
    with tempfile.TemporaryDirectory() as folder:
        config = load_config(args.config, ["pretrain_weights=", "plot_results=false", *args.opt])
        settings = {"epochs": args.epochs, "seed": seed, "save_dir": folder, "teacher": teacher}
        data = DataSources.of(args.dataset_dir)
        student = ppdet_lite.load(train(apply_arguments(config, settings), data))
        scores = student.evaluate(
            args.dataset_dir, split="val", output_eval=folder, eval_report=False
        )
    aps = f"{scores['bbox_ap']:.3f} | {scores['bbox_ap50']:.3f}"
    seconds = time.process_time() - started
    print(f"| {'yes' if teacher else 'no'} | {seed} | {aps} | {seconds:.0f} |", flush=True)
    return scores["bbox_ap"]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    add = parser.add_argument
    add("--dataset_dir", required=True, help="a folder that --data reads, with a val split")
    add("--teacher", required=True, help="weights trained on its train split")
    add("-c", "--config", default="picodet_xs_320")
    add("--epochs", type=int, default=10)
    add("--seeds", type=int, nargs="+", default=[0, 1])
    add("-o", "--opt", nargs="+", default=[], metavar="KEY=VALUE")
    args = parser.parse_args()
    print("| Teacher | Seed | AP | AP50 | CPU s |", "|---|---|---|---|---|", sep="\n")
    taught, alone = (
        mean(run(teacher, seed, args) for seed in args.seeds) for teacher in (args.teacher, None)
    )
    print(f"The mean AP is {taught:.3f} with the teacher, and {alone:.3f} without.")
    return 0 if taught > alone else 1


if __name__ == "__main__":
    sys.exit(main())
