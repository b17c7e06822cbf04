"""Check that the one-stage pose model learns a few images by heart, from random initialization.

    python benchmarks/keypoints.py --dataset_dir coco-keypoints

The exit status is 1 if the keypoint AP50 is below 0.8, or if over 2% of the points with a flip
partner lie at that partner. OKS alone hardly tells left from right where the two are close.
"""

from __future__ import annotations

import argparse
import json
import sys
import tempfile
import time
from pathlib import Path

import ppdet_lite
from ppdet_lite.config import apply_overrides, load_config
from ppdet_lite.jobs.training import train

MIN_AP50, MAX_SWAPPED = 0.8, 0.02


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("--dataset_dir", required=True, help="a data set in COCO's format")
    add("--anno_path", default="annotations/person_keypoints_val2017.json")
    add("--image_dir", default="val2017")
    add("--save_dir", help="keep the run here (default: discard it)")
    add("-o", "--opt", nargs="+", default=[], metavar="KEY=VALUE")
    args = parser.parse_args()
    images = {key: getattr(args, key) for key in ("dataset_dir", "anno_path", "image_dir")}
    with tempfile.TemporaryDirectory() as scratch:
        keys = {"TrainDataset": images, "EvalDataset": images, "save_dir": args.save_dir or scratch}
        config = load_config(Path(__file__).with_suffix(".yml"))
        config = config.override(keys | {"compute_threads": 1, "worker_num": 0})
        weights = train(apply_overrides(config, args.opt), overwrite=True)
        seconds = time.process_time()
        scores = ppdet_lite.load(weights).evaluate(output_eval=str(weights.parent))
        points = json.loads(weights.with_name("eval_report.json").read_text())["keypoints"]
    sided = [one for one in points if one["labels"] and one["name"].startswith(("left", "right"))]
    labels = sum(one["labels"] for one in sided)
    swapped = round(sum(one["labels"] * one["swapped"] for one in sided))
    for name in ("keypoint_ap50", "keypoint_ap", "bbox_ap50"):
        print(f"{name}: {scores[name]:.3f}")
    print(f"Swapped: {swapped} of {labels} left and right points. CPU seconds: {seconds:.0f}")
    return int(scores["keypoint_ap50"] < MIN_AP50 or swapped > MAX_SWAPPED * labels)


if __name__ == "__main__":
    sys.exit(main())
