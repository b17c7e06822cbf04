"""The cost of the evaluation report at the size of COCO's validation set, on synthetic detections.

python benchmarks/report.py [--images 5000] [--classes 80] [--output_dir output/report]
"""

from __future__ import annotations

import argparse
import time
from dataclasses import replace
from pathlib import Path

import numpy as np

from ppdet_lite.config.settings import EvalSettings
from ppdet_lite.datasets import Dataset
from ppdet_lite.datasets.classes import numbered
from ppdet_lite.structures import Classes, Detections, Objects, Sample
from ppdet_lite.tasks.scorer import Scorer

PICTURE = Path(__file__).parents[1] / "docs" / "images" / "demo.jpg"
OBJECTS, DETECTIONS = 7, 100  # in each image


class SyntheticDataset(Dataset):
    source = Path("synthetic")

    def __init__(self, samples: list[Sample], classes: Classes) -> None:
        self._samples, self._classes = samples, classes

    def __len__(self) -> int:
        return len(self._samples)

    def __getitem__(self, index: int) -> Sample:
        return self._samples[index]

    @property
    def classes(self) -> Classes:
        return self._classes

    def with_classes(self, classes: Classes) -> Dataset:
        return SyntheticDataset(self._samples, classes)


def synthetic_image(image_id: int, classes: int) -> tuple[Sample, Detections]:
    """Each detection is a jittered ground-truth box. Lower scores get more jitter."""
    rng = np.random.default_rng(image_id)
    corners, sides = rng.uniform(0, 250, (OBJECTS, 2)), np.exp(rng.uniform(3, 5.3, (OBJECTS, 1)))
    boxes, labels = np.hstack([corners, corners + sides]), rng.integers(classes, size=OBJECTS)
    targets, scores = np.arange(DETECTIONS) % OBJECTS, rng.random(DETECTIONS) * 0.3
    scores[:OBJECTS] = rng.random(OBJECTS) ** 0.5
    shifts = rng.normal(0, 0.3, (DETECTIONS, 2)) * sides[targets] * (1.1 - scores[:, None])
    is_wrong = rng.random(DETECTIONS) > scores + 0.2
    predicted = (labels[targets] + is_wrong * rng.integers(1, 4, DETECTIONS)) % classes
    sample = Sample(image_id, PICTURE, objects=Objects.of(boxes, labels))
    return sample, Detections(image_id, boxes[targets] + np.tile(shifts, 2), scores, predicted)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=5000)
    parser.add_argument("--classes", type=int, default=80)
    parser.add_argument("--output_dir", type=Path, default="output/report")
    args = parser.parse_args()
    images = [synthetic_image(number, args.classes) for number in range(args.images)]
    classes = numbered(f"class {label}" for label in range(args.classes))
    dataset, detections = (
        SyntheticDataset([one for one, _ in images], classes),
        [one for _, one in images],
    )
    plain = Scorer(EvalSettings(), folder=args.output_dir, writes_detections=False)
    for title, scorer in (
        ("AP and threshold", plain),
        ("with the report", replace(plain, model_name="-")),
    ):
        started = time.process_time()
        page = scorer(dataset, detections).report
        print(f"{title}: {time.process_time() - started:.1f} CPU seconds")
    print(f"{page}: {page.stat().st_size / 1e6:.1f} MB")


if __name__ == "__main__":
    main()
