"""Quantize an ONNX export to INT8, and compare the two models."""

from __future__ import annotations

import logging
import statistics
from contextlib import suppress
from functools import partial
from pathlib import Path
from timeit import timeit
from typing import NamedTuple

from ppdet_lite.config import Config, Workspace
from ppdet_lite.config.settings import Settings
from ppdet_lite.datasets import find_images
from ppdet_lite.datasets.data_folder import Split
from ppdet_lite.datasets.evaluation_sets import labelled_sets
from ppdet_lite.datasets.sources import DataSources
from ppdet_lite.errors import DataError, UserError, counted
from ppdet_lite.files import expand_home
from ppdet_lite.jobs import job
from ppdet_lite.jobs.evaluation import build_scorer, evaluate_predictor, evaluation_config
from ppdet_lite.jobs.predictors import load_predictor
from ppdet_lite.runtime import BackendOptions, Predictor
from ppdet_lite.runtime.export_folder import graph_path
from ppdet_lite.runtime.quantization import quantize_export

logger = logging.getLogger(__name__)

_IMAGES_TO_TIME = 20


class Measurement(NamedTuple):
    milliseconds: float  # per image, from file to detections
    megabytes: float
    metric: str
    value: float | None  # of the metric; None without data to evaluate on


@job()
def quantize(
    config: Config,
    data: DataSources | None = None,
    *,
    split: Split | None = None,
    model_dir: Path,
    output_dir: Path | None = None,
    image_dir: Path | None = None,
    max_images: int = 100,
    overwrite: bool = False,
) -> list[Measurement]:
    """Write the INT8 model, and return the measurements of the float32 model and of that one.

    Calibration uses `image_dir` or else the config's TrainDataset. Evaluation needs `data` or
    an EvalDataset. The config may be empty.
    """
    source = expand_home(model_dir).resolve()
    name = source.stem if source.is_file() else source.name
    target = expand_home(output_dir or source.with_name(f"{name}_int8"))
    device, dataset = Settings.parse(config).device, None
    backend = BackendOptions(cpu_threads=device.compute_threads, run_mode=device.run_mode)
    # Read the labels first, so that an error in them wastes no calibration.
    if data or split or "EvalDataset" in config:
        config, history = evaluation_config(config, data, split, source)
        dataset = labelled_sets(config, history)[""]
    images = _calibration_images(config, image_dir, max_images)
    load = partial(load_predictor, config, backend=backend, reader="EvalReader")
    float32 = load(model_dir=source)
    quantize_export(source, target, images, overwrite=overwrite)
    logger.info("Saved %s. Timing on %s.", target, counted(backend.threads, "thread"))
    models = [float32, load(model_dir=target)]
    latencies, measurements = _median_latencies(models, images), []
    for folder, model, latency in zip((source, target), models, latencies, strict=True):
        metric, value = model.task.best_metric, None
        if dataset is not None:
            scorer = build_scorer(config.without("save_prediction_only"), model.task)
            values = evaluate_predictor(model, dataset, scorer).values
            metric = metric if metric in values else next(iter(values))
            value = values[metric]
        megabytes = graph_path(folder).stat().st_size / 1e6
        measurements.append(Measurement(latency, megabytes, metric, value))
    return measurements


def _calibration_images(config: Config, image_dir: Path | None, max_images: int) -> list[Path]:
    """Pick evenly spaced files, because neighbouring ones tend to be alike."""
    if max_images < 1:
        raise UserError(f"--images is {max_images}, but must be at least 1.")
    if image_dir:
        paths = find_images(image_dir)
    elif "TrainDataset" in config:
        paths = [sample.path for sample in Workspace(config).create("TrainDataset")]
    else:
        raise UserError("Name images to calibrate on, with --data PATH or --image_dir DIR.")
    count = min(max_images, len(paths))
    return [paths[index * len(paths) // count] for index in range(count)]


def _median_latencies(predictors: list[Predictor], images: list[Path]) -> list[float]:
    """In milliseconds. The models alternate, so that other load on the machine affects both."""
    rounds = []
    for image in images:
        with suppress(DataError):  # calibration has already logged it
            rounds.append([timeit(partial(one, image), number=1) for one in predictors])
        if len(rounds) == _IMAGES_TO_TIME:
            break
    return [1000 * statistics.median(times) for times in zip(*rounds, strict=True)]
