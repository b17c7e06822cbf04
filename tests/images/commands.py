"""The toy project's commands, in this process."""

import json
from pathlib import Path

import numpy as np

from ppdet_lite.cli import main

UNAUGMENTED = (
    "epoch=1",
    "TrainReader.sample_transforms=[Resize: {target_size: 32, interp: 0}]",
    "TrainReader.batch_transforms=[NormalizeImage: {}]",
)


def run(project, command, *options, flags=(), name="output"):
    return main([command, *project.arguments(*options, run=name), *map(str, flags)])


def detections(folder):
    """The rows of a bbox.json: image, x, y, width, height and score."""
    records = json.loads(Path(folder, "bbox.json").read_text())
    return np.array([[one["image_id"], *one["bbox"], one["score"]] for one in records])


def evaluated(project, *options, flags=()):
    assert run(project, "eval", *options, flags=["--output_eval", "scored", *flags]) == 0
    return detections("scored")


def edit_labels(file, edit):
    labels = json.loads(file.read_text())
    edit(labels)
    file.write_text(json.dumps(labels))
