"""Compare a short run on BCCD from a pretrained timm backbone with the same run from scratch.

python benchmarks/pretraining.py --dataset_dir bccd
"""

from __future__ import annotations

import argparse
import sys
import tempfile
import time
from pathlib import Path

from ppdet_lite.config import load_config
from ppdet_lite.engine import Trainer

RECIPE = Path(__file__).with_suffix(".yml")
STARTS = ("hf://timm/resnet18.a1_in1k", None)


def train_from(weights: str | None, options: list[str]) -> tuple[float, str]:
    """The final AP on the validation images, and a row of the results table."""
    started = time.process_time()
    with tempfile.TemporaryDirectory() as folder:
        config = load_config(RECIPE, options).override({"save_dir": folder})
        trainer = Trainer(config, mode="train")
        trainer.load_weights(weights)
        steps = trainer.train().step
        scores = trainer.evaluate().values
    aps = f"{scores['bbox_ap']:.3f} | {scores['bbox_ap50']:.3f}"
    seconds = time.process_time() - started
    return scores["bbox_ap"], f"| {weights or 'scratch'} | {aps} | {steps} | {seconds:.0f} |"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--dataset_dir", required=True, help="with JPEGImages and coco/*.json")
    parser.add_argument("-o", "--opt", nargs="+", default=[], metavar="KEY=VALUE")
    args = parser.parse_args()
    data = [f"{split}Dataset.dataset_dir={args.dataset_dir}" for split in ("Train", "Eval")]
    scores, lines = zip(*(train_from(start, data + args.opt) for start in STARTS), strict=True)
    print("| Start | AP | AP50 | Steps | CPU s |", "|---|---|---|---|---|", *lines, sep="\n")
    return 0 if scores[0] > scores[1] else 1


if __name__ == "__main__":
    sys.exit(main())
