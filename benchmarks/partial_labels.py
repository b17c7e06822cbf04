"""Drop one class's labels from half of BCCD's training images, and see what that class loses.

It trains three times: on the full labels, on the two halves merged plainly, and on the two halves
with partial labels. It fails unless partial labels recover half of what plain merging loses.

python benchmarks/partial_labels.py --dataset_dir bccd
"""

from __future__ import annotations

import argparse
import json
import shutil
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from ppdet_lite.autoconfig.flags import apply_arguments
from ppdet_lite.config import load_config
from ppdet_lite.datasets.sources import DataSources
from ppdet_lite.jobs.evaluation import evaluate
from ppdet_lite.jobs.models import config_in_weights
from ppdet_lite.jobs.training import train

RUNS = {  # whether the second half lacks the class, and whether training knows that
    "full labels": (False, False),
    "plain merging": (True, False),
    "partial labels": (True, True),
}


def write_half(bccd: Path, folder: Path, half: int, without: str | None) -> Path:
    """Every second image of train and of val. The class stays listed, but has no objects."""
    for split in ("train", "val"):
        labels = json.loads((bccd / "coco" / f"{split}.json").read_text())
        images = labels["images"][half::2]
        ids = {image["id"] for image in images}
        kept = {one["id"] for one in labels["categories"] if one["name"] != without}
        if without and len(kept) == len(labels["categories"]):
            sys.exit(f"{bccd} has no class '{without}'.")
        objects = [one for one in labels["annotations"] if one["image_id"] in ids]
        objects = [one for one in objects if one["category_id"] in kept]
        (folder / split).mkdir(parents=True)
        for image in images:
            shutil.copy(bccd / "JPEGImages" / image["file_name"], folder / split)
        content = labels | {"images": images, "annotations": objects}
        (folder / split / "labels.json").write_text(json.dumps(content))
    return folder


def run(name: str, args: argparse.Namespace, folder: Path) -> tuple[float, str]:
    """The class's AP with the last weights on full labels, and a row of the results table."""
    started, (drops, is_partial) = time.process_time(), RUNS[name]
    halves = [
        write_half(args.dataset_dir, folder / "a", 0, None),
        write_half(args.dataset_dir, folder / "b", 1, args.drop if drops else None),
    ]
    settings: dict[str, Any] = {
        "epochs": args.epochs,
        "imgsz": args.imgsz,
        "seed": args.seed,
        "save_dir": folder / "output",
        "TrainDataset.partial_labels": is_partial,
    }
    config = load_config(args.config, ["pretrain_weights=", "plot_results=false", *args.opt])
    weights = train(apply_arguments(config, settings), DataSources.of(halves))
    scoring = {"weights": weights, "output_eval": folder / "scores", "eval_report": False}
    trained = config_in_weights(weights, "").override(scoring)
    scores = evaluate(trained, DataSources.of(args.dataset_dir, "coco"), split=args.split)
    values = (scores.per_class[args.drop], scores["bbox_ap"], scores["bbox_ap50"])
    cells = " | ".join(f"{value:.3f}" for value in values)
    return values[0], f"| {name} | {cells} | {time.process_time() - started:.0f} |"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    add = parser.add_argument
    add("--dataset_dir", type=Path, required=True, help="with JPEGImages and coco/*.json")
    add("--drop", default="Platelets", help="the class (default: %(default)s)")
    add("--split", default="test", choices=("val", "test"), help="(default: %(default)s)")
    add("-c", "--config", default="picodet_s_320")
    add("--epochs", type=int, help="(default: as --data chooses)")
    add("--imgsz", type=int)
    add("--seed", type=int, default=0)
    add("-o", "--opt", nargs="+", default=[], metavar="KEY=VALUE")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        results = [run(name, args, Path(folder, str(n))) for n, name in enumerate(RUNS)]
    (full, plain, partial), rows = zip(*results, strict=True)
    header = f"| Labels | AP of {args.drop} | AP | AP50 | CPU s |"
    print(header, "|---|---|---|---|---|", *rows, sep="\n")
    if full <= plain:
        print("Plain merging lost nothing, so there is nothing to recover.")
        return 1
    print(f"Partial labels recover {(partial - plain) / (full - plain):.0%} of the loss.")
    return 0 if partial - plain >= (full - plain) / 2 else 1


if __name__ == "__main__":
    sys.exit(main())
