"""`ppdet-lite quantize`"""

from __future__ import annotations

import logging
import statistics
from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from timeit import timeit
from typing import TYPE_CHECKING

from ppdet_lite.cli.data_flags import add_data_arguments
from ppdet_lite.cli.options import add_config_arguments, config_from
from ppdet_lite.errors import DataError, UserError

if TYPE_CHECKING:
    from ppdet_lite.config import Config
    from ppdet_lite.history import History
    from ppdet_lite.runtime import Predictor

logger = logging.getLogger(__name__)

_IMAGES_TIMED = 20


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--model_dir", type=Path, required=True, help="an export with --format onnx")
    add("--output_dir", type=Path, help="the new folder (default: its name and _int8)")
    add("--image_dir", type=Path, help="images to calibrate on (default: TrainDataset's)")
    add("--images", type=int, default=100, help="the most of them to use (default: 100)")
    add("--cpu_threads", type=int, help="(default: all usable cores)")
    add("--overwrite", action="store_true", help="replace an export of other weights")
    add_config_arguments(parser)
    add_data_arguments(parser)


def run(args: Namespace) -> None:
    from ppdet_lite import jobs
    from ppdet_lite.runtime import BackendOptions, Predictor
    from ppdet_lite.runtime.quantization import quantize_export

    source = args.model_dir.resolve()
    target = args.output_dir or source.with_name(f"{source.name}_int8")
    options = BackendOptions(cpu_threads=args.cpu_threads)
    has_config = args.config or args.opt or args.data
    config, score = None, None
    if has_config:
        stated = config_from(args, output_eval=str(target))
        config, history = jobs.evaluation_config(
            stated, args.data, args.data_format, args.split, source
        )
        score = _scoring(config, history)
    images = _calibration_images(args, config)
    before = Predictor.from_export(source, options)
    quantize_export(source, target, images, overwrite=args.overwrite)
    predictors = {"float32": before, "INT8": Predictor.from_export(target, options)}
    latencies = _milliseconds(list(predictors.values()), images)
    lines = [f"{'':8}{'AP':>8}{'ms an image':>14}{'MB':>8}"]
    for (name, predictor), folder, latency in zip(
        predictors.items(), (source, target), latencies, strict=True
    ):
        ap = f"{score(predictor):.4f}" if score else "-"
        size = sum(file.stat().st_size for file in folder.glob("*.onnx")) / 1e6
        lines.append(f"{name:8}{ap:>8}{latency:14.1f}{size:8.1f}")
    logger.info("Saved %s. On %d CPU thread(s):\n%s", target, options.threads, "\n".join(lines))
    if not score:
        logger.warning("What INT8 costs in AP is unknown. Add -c CONFIG to score both models.")
    if latencies[1] >= latencies[0]:
        logger.warning("On this processor the INT8 model is only smaller, not faster.")


def _calibration_images(args: Namespace, config: Config | None) -> list[Path]:
    """Evenly spread, since neighbouring files tend to be alike."""
    from ppdet_lite.config import Workspace
    from ppdet_lite.datasets import find_images

    if args.images < 1:
        raise UserError(f"--images is {args.images}, but must be at least 1.")
    if args.image_dir:
        paths = find_images(args.image_dir)
    elif config:
        paths = [sample.path for sample in Workspace(config).create("TrainDataset")]
    else:
        raise UserError("Name images to calibrate on, with -c CONFIG or --image_dir DIR.")
    count = min(args.images, len(paths))
    return [paths[index * len(paths) // count] for index in range(count)]


def _scoring(config: Config, history: History) -> Callable[[Predictor], float]:
    """The labels are read now, so that a fault in them is found before the calibration."""
    from ppdet_lite.datasets.evaluation_sets import evaluation_sets
    from ppdet_lite.jobs.evaluation import score_predictor
    from ppdet_lite.jobs.models import check_keys_without_model
    from ppdet_lite.tasks.scorer import Scorer

    settings = check_keys_without_model(config, "an exported model").evaluation
    scorer = Scorer(replace(settings, save_prediction_only=False))
    dataset = evaluation_sets(config, history)[""]
    return lambda predictor: score_predictor(predictor, dataset, scorer)["bbox_ap"]


def _milliseconds(predictors: list[Predictor], images: list[Path]) -> list[float]:
    """From file to boxes. The models take turns, so that a busy machine slows both alike."""
    rounds = []
    for image in images:
        with suppress(DataError):  # the calibration has named it
            rounds.append([timeit(partial(one, image), number=1) for one in predictors])
        if len(rounds) == _IMAGES_TIMED:
            break
    return [1000 * statistics.median(times) for times in zip(*rounds, strict=True)]
