"""Spoil ten images that a model has not seen, and count those among the first 20 suspects.

python benchmarks/label_errors.py --weights RUN --data PATH [--split test] [--cleanlab PYTHON]

Each image gets one fault. Its object is drawn from all objects, or from a class that is drawn
first. `images` counts the spoilt images that are named, and `objects` the faults that are pointed
at. With the Python of an environment that has cleanlab, the same labels and detections go to its
ObjectLab, and the spoilt images among its 20 worst are counted.
"""

from __future__ import annotations

import argparse
import itertools
import json
import subprocess
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ppdet_lite.datasets.data_folder import DataFolder
from ppdet_lite.datasets.training_images import training_images_in
from ppdet_lite.jobs.models import config_in_weights
from ppdet_lite.jobs.predictors import load_predictor
from ppdet_lite.metrics.matching import box_ious
from ppdet_lite.metrics.suspects import find_suspects
from ppdet_lite.structures import Detections, Objects, Sample
from ppdet_lite.tables import format_table
from ppdet_lite.transforms.label_sizes import label_size

SPOILT, FIRST = 10, 20
KINDS = ("overlooked", "swapped", "spurious", "badly_placed")
CLEANLAB = """
import json, sys, numpy as np
from cleanlab.object_detection.rank import get_label_quality_scores
found, trials = json.load(sys.stdin)
found = [[np.array(rows, np.float32).reshape(-1, 5) for rows in image] for image in found]
worst = []
for trial in trials:
    labels = [
        {"bboxes": np.array(boxes, np.float32).reshape(-1, 4), "labels": np.array(classes, int)}
        for boxes, classes in trial
    ]
    worst.append(np.argsort(get_label_quality_scores(labels, found, verbose=False)).tolist())
print(json.dumps(worst))
"""


class Trial(NamedTuple):
    objects: list[Objects]
    faults: dict[int, NDArray[np.floating]]  # for each spoilt image, the boxes that are involved


def spoil(
    samples: Sequence[Sample], kinds: Sequence[str], classes: int, by_class: bool, seed: int
) -> Trial:
    rng, trial = np.random.default_rng(seed), Trial([one.objects for one in samples], {})
    rows = [(n, row) for n, one in enumerate(samples) for row in range(len(one.objects))]
    labels = np.concatenate([one.labels for one in trial.objects])
    odds = 1 / np.bincount(labels)[labels] if by_class else np.ones(len(labels))
    for kind in itertools.islice(itertools.cycle(rng.permutation(kinds)), SPOILT):
        odds = odds * [image not in trial.faults for image, _ in rows]
        image, row = rows[rng.choice(len(rows), p=odds / odds.sum())]
        trial.objects[image], trial.faults[image] = _fault(samples[image], row, kind, classes, rng)
    return trial


def _fault(
    sample: Sample, row: int, kind: str, classes: int, rng: np.random.Generator
) -> tuple[Objects, NDArray[np.floating]]:
    """A misplaced box moves by 30 to 50% of each side. A spurious one is put where no label is."""
    boxes, labels = sample.objects.boxes.copy(), sample.objects.labels.copy()
    box, limits = boxes[row].copy(), np.array(label_size(sample)[::-1])
    sides = box[2:] - box[:2]
    if kind == "overlooked":
        return sample.objects.select(np.arange(len(boxes)) != row), box[None]
    if kind == "spurious":
        corners = rng.random((50, 2)) * (limits - sides)
        places = np.hstack([corners, corners + sides])
        box = places[np.maximum(box_ious(places, boxes).max(axis=1), 0.1).argmin()]
        return Objects.of([*boxes, box], [*labels, labels[row]]), box[None]
    if kind == "swapped":
        labels[row] = (labels[row] + rng.integers(1, classes)) % classes
    else:
        shift = sides * rng.uniform(0.3, 0.5, 2) * rng.choice([-1, 1], 2)
        shift *= np.where((box[:2] + shift < 0) | (box[2:] + shift > limits), -1, 1)
        boxes[row] += np.tile(shift, 2)
    return replace(sample.objects, boxes=boxes, labels=labels), np.array([box, boxes[row]])


def our_counts(trial: Trial, found: Sequence[Detections], classes: int) -> tuple[int, int]:
    suspects = find_suspects(
        trial.objects, found, np.ones(classes, bool), np.zeros(len(found), bool)
    )
    named = [one for one in suspects[:FIRST] if one.image in trial.faults]
    exact = [one for one in named if box_ious(one.box[None], trial.faults[one.image]).max() >= 0.5]
    return len({one.image for one in named}), len({one.image for one in exact})


def cleanlab_counts(
    python: str, trials: Sequence[Trial], found: Sequence[Detections], classes: int
) -> list[int]:
    rows = [
        [np.column_stack([one.boxes, one.scores])[one.labels == n].tolist() for n in range(classes)]
        for one in found
    ]
    labels = [[(one.boxes.tolist(), one.labels.tolist()) for one in t.objects] for t in trials]
    printed = subprocess.check_output(
        [python, "-c", CLEANLAB], input=json.dumps([rows, labels]), text=True
    )
    worst = json.loads(printed.splitlines()[-1])
    return [len(t.faults.keys() & images[:FIRST]) for t, images in zip(trials, worst, strict=True)]


def measure(
    samples: Sequence[Sample],
    found: Sequence[Detections],
    classes: int,
    seeds: int,
    cleanlab: str | None,
) -> str:
    kinds = [kind for kind in KINDS if kind != "swapped" or classes > 1]
    faults = {"mixed": kinds} | {kind: [kind] for kind in kinds}
    cases = list(itertools.product((False, True)[: min(classes, 2)], faults))
    trials = [
        spoil(samples, faults[name], classes, by_class, seed)
        for by_class, name in cases
        for seed in range(seeds)
    ]
    counts = np.array([our_counts(trial, found, classes) for trial in trials])
    if cleanlab:
        counts = np.column_stack([counts, cleanlab_counts(cleanlab, trials, found, classes)])
    rows: list[Any] = [
        ["Drawn by", "Faults", "images", "objects", "cleanlab"][: 2 + counts.shape[1]]
    ]
    for (by_class, name), part in zip(cases, np.split(counts, len(cases)), strict=True):
        cells = (f"{one.mean():.1f} ({one.min()} to {one.max()})" for one in part.T)
        rows.append(["class" if by_class else "object", name, *cells])
    return format_table(rows, text_columns=2)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--weights", required=True)
    parser.add_argument("--data", required=True)
    parser.add_argument("--split", default="test")
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--cleanlab", metavar="PYTHON")
    args = parser.parse_args()
    config = config_in_weights(args.weights, "Use weights of ppdet_lite.")
    predictor = load_predictor(config.override({"weights": args.weights}))
    dataset = DataFolder(args.data, args.split).with_classes(predictor.classes)
    dataset = dataset.subset(~training_images_in(dataset, predictor.history))
    found = [result.detections for result in predictor.predict(dataset)]
    print(
        f"Of {SPOILT} spoilt images in {len(dataset)}, the mean and range over {args.seeds} seeds:"
    )
    print(measure(list(dataset), found, len(dataset.classes), args.seeds, args.cleanlab))


if __name__ == "__main__":
    main()
