"""Scoring weights, an exported model, or results that are already written."""

from __future__ import annotations

import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from ppdet_lite import autoconfig
from ppdet_lite.checkpoint.choice import choose_weights, is_remote, named_weights
from ppdet_lite.checkpoint.format_1 import recovered_history
from ppdet_lite.config import Config, Workspace
from ppdet_lite.config.origins import value_at, with_overrides_of
from ppdet_lite.config.settings import Settings
from ppdet_lite.datasets import Dataset
from ppdet_lite.datasets.data_folder import Split
from ppdet_lite.datasets.evaluation_sets import evaluation_sets, split_of
from ppdet_lite.datasets.layouts import Format
from ppdet_lite.errors import DataError, UserError, WeightsError
from ppdet_lite.history import History
from ppdet_lite.jobs.configs import check_data_flags, job, require_data
from ppdet_lite.jobs.models import check_keys_without_model, loaded_trainer, predictor
from ppdet_lite.logs import log_eval_speed, with_eval_progress
from ppdet_lite.metrics.records import BOXES_FILE
from ppdet_lite.runtime import Predictor, Slicing
from ppdet_lite.runtime.manifest import Manifest, require_training_images
from ppdet_lite.tasks import Task
from ppdet_lite.tasks.scorer import Evaluation, Scorer, combined, configured_metrics
from ppdet_lite.tasks.stored import task_and_results
from ppdet_lite.transforms import check_label_sizes
from ppdet_lite.weights import Weights, read_weights

_DATASETS = ("TrainDataset", "EvalDataset")


@job()
def evaluate(
    config: Config,
    data: str | None = None,
    data_format: Format | None = None,
    *,
    split: Split | None = None,
    model_dir: str | Path | None = None,
    from_json: bool = False,
    slicing: Slicing | None = None,
) -> Evaluation:
    """Score the config's model, or the export in `model_dir`, or the results in `output_eval`."""
    config, history = evaluation_config(config, data, data_format, split, model_dir)
    if from_json:
        if slicing:
            raise UserError("--slice_infer has no effect on results that are written already.")
        check_keys_without_model(config, "results that are written already")
        scorers = _scorers(config, history, None, Task())
        whole = evaluation_sets(config, History())
        return combined({name: _score_file(whole[name], *pair) for name, pair in scorers.items()})
    if not (model_dir or slicing):
        return loaded_trainer(config, "eval").evaluate()
    model = predictor(config, model_dir=model_dir, slicing=slicing, reader="EvalReader")
    scorers = _scorers(config, history, str(model_dir or choose_weights(config)), model.task)
    for _, scorer in scorers.values():
        scorer.check_outputs()
    return combined({name: score_predictor(model, *pair) for name, pair in scorers.items()})


def score_predictor(predictor: Predictor, dataset: Dataset, scorer: Scorer) -> Evaluation:
    """Predict on every image of a data set, and score the detections. It needs no Paddle."""
    dataset = dataset.with_classes(predictor.classes)
    check_label_sizes(dataset)
    started = time.monotonic()
    results = with_eval_progress(predictor.predict(dataset), predictor.batch_size)
    found = [result.unclipped for result in results]
    seconds = time.monotonic() - started
    evaluation = scorer(dataset, found)
    log_eval_speed(len(found), seconds)
    return evaluation


def evaluation_config(
    config: Config,
    data: str | None,
    data_format: Format | None,
    split: Split | None,
    model_dir: str | Path | None = None,
) -> tuple[Config, History]:
    """The config with the data to score, and the history of the model that is scored on it."""
    check_data_flags(data, data_format)
    weights = _own_weights(config)
    history = recovered_history(weights, data) if weights else History()
    if model_dir:
        require_training_images(folder := Path(model_dir).expanduser())
        exported = Manifest.read(folder).history
        history = replace(exported, image_hashes=exported.image_hashes or history.image_hashes)
    if data is not None:
        _refuse_results_in(Path(data), config)
        if weights and split is None and not history.image_hashes:
            _refuse_changed_draw(weights, Path(data))
        config = autoconfig.for_evaluation(config, data, data_format, split=split, history=history)
    else:
        if weights and weights.config and autoconfig.has_stock_data(config, "EvalDataset"):
            trained = weights.config.without(*weights.config.keys() - _DATASETS)
            config = with_overrides_of(config.overlaid(trained), config)
        if not config.get("EvalDataset"):
            raise UserError("Name the folder of labelled images with --data PATH.")
        if split and value_at(config, "EvalDataset.name") != "DataFolder":
            raise UserError("--split has no effect on its own. Add --data PATH.")
        require_data(config, "EvalDataset")
    return config.override({"EvalDataset.split": split} if split else {}, "--split"), history


def _own_weights(config: Config) -> Weights | None:
    """What the config's weights say of themselves. Published ones say nothing, and stay unread."""
    if named_weights(config):
        return replace(read_weights(choose_weights(config), config), arrays={})
    source = None
    with suppress(WeightsError):  # an export needs none, and a Trainer reports their absence
        source = choose_weights(config) if "filename" in config else None
    return replace(read_weights(source), arrays={}) if source and not is_remote(source) else None


def _scorers(
    config: Config, history: History, model: str | None, task: Task
) -> dict[str, tuple[Dataset, Scorer]]:
    """Without a `model`, they are for the results that their folders hold."""
    settings, scorers = Settings.parse(config).evaluation, {}
    metrics = configured_metrics(Workspace(config))
    for name, dataset in evaluation_sets(config, history).items():
        folder = Path(settings.output_eval or ".", name)
        scorer = Scorer(
            *(settings, metrics, folder, model or str(folder / BOXES_FILE), task),
            writes_detections=model is not None,
            split=split_of(config, name),
            epoch=history.epoch if model else None,
        )
        scorers[name] = dataset, scorer
    return scorers


def _score_file(whole: Dataset, scored: Dataset, scorer: Scorer) -> Evaluation:
    """The file may have results for the training images in `whole`, which are not scored."""
    assert scorer.folder is not None
    task, found = task_and_results(scorer.folder, whole)
    ids = {sample.image_id for sample in scored}
    return replace(scorer, task=task)(scored, [one for one in found if one.image_id in ids])


def _refuse_results_in(data: Path, config: Config) -> None:
    if not config.get("output_eval") and Path.cwd().is_relative_to(data.expanduser().resolve()):
        raise UserError(
            "bbox.json would go to this folder, which is the data's. Pass --output_eval ELSEWHERE."
        )


def _refuse_changed_draw(weights: Weights, data: Path) -> None:
    """Weights of format 1 know their training images only by the names of all in the folder."""
    trained = (weights.config or Config()).get("TrainDataset") or {}
    if trained.get("split_of") and trained.get("dataset_dir") == str(data.expanduser().resolve()):
        raise DataError(
            f"The images in {data} have changed since {weights.source} was trained on some of "
            "them, and those weights do not record which. Evaluate on a folder of other images, "
            "or pass --split all to score every image."
        )
