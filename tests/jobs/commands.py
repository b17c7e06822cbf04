"""Run commands on the toy project, and read their output files."""

import json
import shutil
from pathlib import Path

import numpy as np

import ppdet_lite
from ppdet_lite.checkpoint import read_weights
from ppdet_lite.cli import main
from tests.engine import toy

QUICK = ("worker_num=0", "compute_threads=1", "plot_results=false", "eval_report=false")
SMALL_IMAGES = (
    "TrainReader.sample_transforms=[Decode, Resize: {target_size: [64, 64], keep_ratio: false}]",
    "TrainReader.batch_transforms=[NormalizeImage]",
)


def command(*words):
    return main([str(word) for word in words])


def run(project, name, *flags, options=(), run="output"):
    return command(name, *project.arguments(*options, run=run), *flags)


def unsplit(folder, count, name="photo"):
    """A folder with one COCO file. A larger `count` adds images to those of a smaller one."""
    shutil.rmtree(folder, ignore_errors=True)
    toy.write_split(folder, name, count)
    return folder


def scored_ids(folder="."):
    return {row["image_id"] for row in json.loads(Path(folder, "bbox.json").read_text())}


def rows(source, image):
    return ppdet_lite.load(source).predict(image, threshold=0).to_numpy()


def same_arrays(one, other):
    first, second = read_weights(one).arrays, read_weights(other).arrays
    return all(np.array_equal(first[name], second[name]) for name in first)
