"""Evaluate weights, an exported model, or saved detections."""

from __future__ import annotations

import time
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from ppdet_lite.autoconfig import fitting
from ppdet_lite.checkpoint import read_weights
from ppdet_lite.checkpoint.format_1 import recover_history
from ppdet_lite.checkpoint.weights_choice import choose_weights, weights_override
from ppdet_lite.config import Config, Workspace
from ppdet_lite.config.settings import Settings
from ppdet_lite.datasets import Dataset
from ppdet_lite.datasets.data_folder import Split
from ppdet_lite.datasets.evaluation_sets import labelled_sets, split_of, without_training_images
from ppdet_lite.datasets.object_crops import ObjectCrops
from ppdet_lite.datasets.sources import DataSources
from ppdet_lite.errors import SCORING_PACKAGES, DataError, UserError, WeightsError, require_packages
from ppdet_lite.files import expand_home
from ppdet_lite.history import History
from ppdet_lite.jobs import job, require_data
from ppdet_lite.jobs.models import load_trainer
from ppdet_lite.jobs.predictors import load_predictor, refuse_model_overrides
from ppdet_lite.logs import log_eval_speed, with_eval_progress
from ppdet_lite.runtime import Predictor, Slicing
from ppdet_lite.runtime.manifest import Manifest, require_training_images
from ppdet_lite.runtime.top_down import detect_in_labelled_boxes, needs_boxes
from ppdet_lite.tasks import PoseEstimation, Task
from ppdet_lite.tasks.scorer import Evaluation, Scorer, combined, configured_metrics
from ppdet_lite.tasks.stored import task_and_results
from ppdet_lite.transforms import check_label_sizes
from ppdet_lite.weights import Weights, is_url


@job()
def evaluate(
    config: Config,
    data: DataSources | None = None,
    *,
    split: Split | None = None,
    model_dir: str | Path | None = None,
    from_json: bool = False,
    slicing: Slicing | None = None,
) -> Evaluation:
    """Evaluate the config's model, the export in `model_dir`, or the results in `output_eval`."""
    is_in_data = data and any(map(Path.cwd().is_relative_to, data.resolved_paths))
    if is_in_data and not config.get("output_eval"):
        raise UserError(
            "bbox.json would go to this folder, which is the data's. Pass --output_dir ELSEWHERE."
        )
    config, history = evaluation_config(config, data, split, model_dir)
    if from_json:
        return _evaluate_saved_results(config, history)
    if not (model_dir or slicing or config.get("detector")):
        return load_trainer(config, "eval").evaluate()
    model = load_predictor(config, model_dir=model_dir, slicing=slicing, reader="EvalReader")
    source, datasets = str(model_dir or choose_weights(config)), labelled_sets(config, history)
    build = partial(build_scorer, config, model.task, model_name=source, epoch=history.epoch)
    scorers = {name: build(name, folder=_output_folder(config, name)) for name in datasets}
    for scorer in scorers.values():
        scorer.check_outputs()
    return combined(
        {name: evaluate_predictor(model, datasets[name], scorers[name]) for name in datasets}
    )


def _evaluate_saved_results(config: Config, history: History) -> Evaluation:
    """The files may hold results for training images. Those are read, but not scored."""
    refuse_model_overrides(config, "saved results")
    unfiltered, evaluations = labelled_sets(config, History()), {}
    for name, dataset in without_training_images(unfiltered, config, history).items():
        folder, ids = _output_folder(config, name), {sample.image_id for sample in dataset}
        task, found = task_and_results(folder, unfiltered[name])
        task.require_labels(dataset)
        title = str(folder / next(iter(task.record_keys())))
        scorer = build_scorer(
            config, task, name, folder=folder, model_name=title, writes_detections=False
        )
        evaluations[name] = scorer(dataset, [one for one in found if one.image_id in ids])
    return combined(evaluations)


def build_scorer(config: Config, task: Task, name: str = "", **fields: Any) -> Scorer:
    """A scorer for the evaluation set `name`. `fields` are further fields of `Scorer`."""
    settings, metrics = Settings.parse(config).evaluation, configured_metrics(Workspace(config))
    return Scorer(settings, metrics, task=task, split=split_of(config, name), **fields)


def _output_folder(config: Config, name: str) -> Path:
    return expand_home(Settings.parse(config).evaluation.output_eval or ".") / name


def evaluate_predictor(predictor: Predictor, dataset: Dataset, scorer: Scorer) -> Evaluation:
    """Predict on every image of a data set, and score the detections. This needs no Paddle."""
    predictor.task.require_labels(dataset)
    dataset = dataset.with_classes(predictor.classes)
    check_label_sizes(dataset)
    started = time.monotonic()
    if needs_boxes(predictor):
        dataset = ObjectCrops.for_evaluation(dataset)
        detections = detect_in_labelled_boxes(predictor, dataset)
    else:
        detections = (result.unclipped for result in predictor.predict(dataset))
    found = list(with_eval_progress(detections, predictor.batch_size))
    seconds = time.monotonic() - started
    evaluation = scorer(dataset, found)
    log_eval_speed(len(found), seconds)
    return evaluation


def evaluation_config(
    config: Config,
    data: DataSources | None,
    split: Split | None,
    model_dir: str | Path | None = None,
) -> tuple[Config, History]:
    """Return the config with its evaluation data filled in, and the model's training history."""
    if not config.get("save_prediction_only"):
        require_packages(*SCORING_PACKAGES)
    weights = _read_own_weights(config)
    history = recover_history(weights, *(data.paths if data else ())) if weights else History()
    if model_dir:
        require_training_images(folder := expand_home(model_dir))
        manifest = Manifest.read(folder)
        exported = manifest.history
        if data and not manifest.task.has_boxes:
            data = data.with_default_format("classification")
        elif data and isinstance(manifest.task, PoseEstimation):
            data = data.with_keypoint_files()
        history = replace(exported, image_hashes=exported.image_hashes or history.image_hashes)
    if data is not None:
        if weights and split is None and not history.image_hashes:
            for path in data.paths:
                _refuse_changed_split(weights, Path(path))
        trained = weights.config if weights else None
        config = fitting.for_evaluation(config, data, split=split, history=history, trained=trained)
    else:
        if weights and weights.config and fitting.has_stock_data(config, "EvalDataset"):
            trained = weights.config.only("TrainDataset", "EvalDataset")
            config = config.overlaid(trained).with_overrides_of(config)
        if not config.get("EvalDataset"):
            raise UserError("Name the folder of labelled images with --data PATH.")
        if split and not DataSources.stored(config["EvalDataset"]):
            raise UserError("--split has no effect on its own. Add --data PATH.")
        require_data(config, "EvalDataset")
    return config.override({"EvalDataset.split": split} if split else {}, "--split"), history


def _read_own_weights(config: Config) -> Weights | None:
    """The config's weights, for their history. Published weights have none, and are not fetched."""
    if weights_override(config):
        return read_weights(choose_weights(config), config)
    source = None
    with suppress(WeightsError):  # an export needs no weights, and a Trainer reports missing ones
        source = choose_weights(config) if "filename" in config else None
    return read_weights(source) if source and not is_url(source) else None


def _refuse_changed_split(weights: Weights, data: Path) -> None:
    """Weights of format 1 store only a hash of the folder's file names, not their split."""
    trained = (weights.config or Config()).get("TrainDataset") or {}
    if trained.get("split_of") and trained.get("dataset_dir") == str(expand_home(data).resolve()):
        raise DataError(
            f"The images in {data} have changed since {weights.source} was trained on some of "
            "them, and those weights do not record which. Evaluate on a folder of other images, "
            "or pass --split all to score every image."
        )
