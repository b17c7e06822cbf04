"""The Trainer: build a config's model, load its weights, and train, evaluate or export it."""

from __future__ import annotations

import itertools
import logging
import time
import uuid
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack
from dataclasses import replace
from functools import cached_property, wraps
from pathlib import Path
from typing import Any, Literal, TypeVar, cast

import ppdet_lite.modeling  # noqa: F401  Importing a package registers its components.
from ppdet_lite.advice import FOR_TRAINER, advice
from ppdet_lite.autoconfig.classes import check_num_classes, classes_of, classes_to_predict
from ppdet_lite.autoconfig.data_fit import DataFit, max_detections, with_pixel_scale
from ppdet_lite.autoconfig.from_weights import (
    with_precision_of_run,
    with_resumed_settings,
    with_trained_settings,
)
from ppdet_lite.autoconfig.skeleton import with_skeleton_of_data
from ppdet_lite.checkpoint import read_weights
from ppdet_lite.checkpoint.fingerprints import require_same_classes
from ppdet_lite.checkpoint.format_1 import recover_history
from ppdet_lite.checkpoint.resume import find_resume_point
from ppdet_lite.checkpoint.run_folder import ResumePoint
from ppdet_lite.checkpoint.store import CheckpointStore
from ppdet_lite.checkpoint.weights_choice import choose_weights, resolve_weights
from ppdet_lite.config import Config, Workspace, parse_yaml
from ppdet_lite.config.checks import check_config
from ppdet_lite.config.settings import Settings
from ppdet_lite.config.values import as_config, changed_values
from ppdet_lite.datasets import Dataset
from ppdet_lite.datasets.completeness import require_columns
from ppdet_lite.datasets.evaluation_sets import evaluation_dataset, evaluation_sets, split_of
from ppdet_lite.datasets.training_images import with_training_images
from ppdet_lite.engine.callbacks import Callback
from ppdet_lite.engine.evaluator import Evaluator
from ppdet_lite.engine.network import LiveNetwork
from ppdet_lite.engine.state import State
from ppdet_lite.engine.training import Training
from ppdet_lite.errors import ConfigError, UserError
from ppdet_lite.files import expand_home
from ppdet_lite.hardware.device import Hardware, seeded
from ppdet_lite.history import History
from ppdet_lite.loader.config_checks import check_readers
from ppdet_lite.logs import package_log
from ppdet_lite.metrics import Metric
from ppdet_lite.modeling.detector import Detector
from ppdet_lite.modeling.freezing import FrozenLayers
from ppdet_lite.modeling.inference import fused_context
from ppdet_lite.objectives.distillation import with_teachers_images
from ppdet_lite.objectives.slim import TEACHER_KEYS, load_slim_config
from ppdet_lite.runtime import Outputs, Predictor, Slicing, Threshold, predict_files
from ppdet_lite.structures import Classes
from ppdet_lite.tasks.scorer import Evaluation, Scorer, combined, configured_metrics
from ppdet_lite.tracking.configs import detector_config
from ppdet_lite.transforms import choose_pixel_scale
from ppdet_lite.weights import Weights, load_pretrained, load_strictly
from ppdet_lite.weights.normalization import with_normalization_of

logger = logging.getLogger(__name__)

Mode = Literal["train", "eval", "test"]
Method = TypeVar("Method", bound=Callable[..., Any])

_SECTIONS: dict[str, tuple[str, ...]] = {
    "train": ("TrainDataset", "TrainReader", "LearningRate", "OptimizerBuilder"),
    "eval": ("EvalDataset", "EvalReader"),
    "test": ("TestReader",),
}


def _entry_point(method: Method) -> Method:
    """Run a Trainer's method on its device, and restore the process's global state afterwards."""

    @wraps(method)
    def wrapper(self: Trainer, *arguments: Any, **options: Any) -> Any:
        with advice(FOR_TRAINER), self.hardware.in_use():
            return method(self, *arguments, **options)

    return cast(Method, wrapper)


class Trainer:
    """Trains, evaluates, predicts and exports. Two Trainers share nothing.

    The model is built on first use, since its classes may come from the weights.
    """

    @advice(FOR_TRAINER)
    @package_log()
    def __init__(self, cfg: Mapping[str, Any], mode: Mode = "train") -> None:
        if mode not in _SECTIONS:
            raise UserError(f"mode is '{mode}', but must be 'train', 'eval' or 'test'.")
        self._created_at = time.time()
        self.mode = mode
        self._watch(cfg)
        config = detector_config(as_config(cfg))
        self.cfg = self._checked(with_skeleton_of_data(config) if mode == "train" else config)
        self.settings = Settings.parse(self.cfg)
        if self.settings.device.run_mode != "paddle":
            message = "run_mode is for exports. Export the weights first, or leave it out."
            raise ConfigError(message, where=self.cfg.origin("run_mode"))
        if self.cfg.get("slim_config") and self.cfg.is_overridden("slim_config"):
            load_slim_config(self.cfg["slim_config"])  # eval and export only refuse other kinds
        self._require(*_SECTIONS[mode])
        self.hardware = Hardware(self.settings, self.cfg)
        self._callbacks: list[Callback] = []
        self._metrics: list[Metric] = []
        self._weights: Weights | None = None  # the last loaded, without their arrays
        self.resume_point: ResumePoint | None = None
        self.is_mirror_behind = False  # whether the last run's final copy to the mirror failed

    @cached_property
    @_entry_point
    def dataset(self) -> Dataset:
        """The data set of this Trainer's mode."""
        if self.mode == "eval":
            return evaluation_dataset(Workspace(self.cfg))
        blueprint = Workspace(self.cfg).blueprint(f"{self.mode.capitalize()}Dataset")
        return blueprint.require(Dataset, "a data set")()

    @cached_property
    @_entry_point
    def classes(self) -> Classes:
        if self.mode == "train":
            return check_num_classes(self.cfg, self.dataset.classes, self.dataset.source)
        is_named = self._weights is not None and bool(self._weights.classes)
        has_dataset = self.mode == "eval" or bool(self.cfg.get("TestDataset"))
        dataset = self.dataset if has_dataset and not is_named else None
        return classes_to_predict(self.cfg, self._weights, dataset)

    @cached_property
    def workspace(self) -> Workspace:
        """Builds components from the config, completed with what depends on the data."""
        config = self._data_fit.apply(self.cfg) if self.mode == "train" else self.cfg
        if not config.get("num_classes"):
            config = config.override({"num_classes": len(self.classes)}, "the derived")
        return Workspace(config)

    @cached_property
    def _data_fit(self) -> DataFit:
        return DataFit(self.cfg, self.dataset, is_resumed=self.resume_point is not None)

    @cached_property
    @_entry_point
    def model(self) -> Detector:
        assert self.classes, "checked against num_classes before the model is built"
        blueprint = self.workspace.blueprint(
            self.cfg["architecture"], self.cfg.origin("architecture")
        )
        with seeded(self.settings.train.seed or 0):
            model: Detector = blueprint.require(Detector, "a Detector")()
        if self.mode == "train":
            self.frozen = FrozenLayers(model, self.cfg, self.settings.train.freeze)
        return model

    def register_callbacks(self, callbacks: Iterable[Callback]) -> None:
        self._callbacks += callbacks

    def register_metrics(self, metrics: Iterable[Metric]) -> None:
        self._metrics += metrics

    @_entry_point
    def load_weights(self, weights: str | Path | None) -> None:
        """In mode "train", load the tensors that fit, as pretrained weights. Empty loads nothing.

        In the other modes all tensors must fit. There, an empty value or the config's `weights`
        selects the file that the commands would use.
        """
        if self.mode == "train":
            if weights:
                self._load_pretrained(read_weights(resolve_weights(weights), self.cfg))
            return
        if weights and weights != self.cfg.get("weights"):
            source = resolve_weights(weights)
        else:
            source = choose_weights(self.cfg if weights else self.cfg.without("weights"))
        loaded = read_weights(source, self.cfg)
        logger.info("Weights: %s", loaded.source)
        if (config := with_trained_settings(self.cfg, loaded)) is not self.cfg:
            if "model" in vars(self):  # the caller may hold a reference to it
                load_strictly(self.model, loaded)
            self.cfg = self._checked(config)
            self._invalidate("workspace", "model")
        self._record_weights(loaded)
        if loaded.classes:
            self._invalidate("classes")
        load_strictly(self.model, loaded)

    @_entry_point
    def resume_weights(self, checkpoint: str | Path) -> bool:
        """Make `train` resume from a checkpoint. False if it is "auto" and there is none yet."""
        strategy, mirror = self.hardware.strategy, self.settings.run.mirror_url
        store = CheckpointStore(self.settings.run.folder)
        with strategy.report_first_failure():
            self.resume_point = strategy.on_main(
                lambda: find_resume_point(checkpoint, store, mirror)
            )
        if self.resume_point is None:
            return False
        saved = self.resume_point.checkpoint
        if not self.settings.device.compute_threads:  # their number affects the gradients
            before = saved.state.get("conditions", {})
            self.hardware.threads = before.get("compute_threads", self.hardware.threads)
        if "config" in saved.state:  # PaddleDetection's checkpoints have none
            self._keep_choices_of(parse_yaml(saved.state["config"], "the checkpoint"))
        weights = saved.raw_weights or saved.weights
        self._update_config(with_resumed_settings(self.cfg, weights, self.dataset))
        require_same_classes(self.resume_point, self.classes, self.dataset)
        load_strictly(self.model, weights)
        self._record_weights(weights)
        return True

    @_entry_point
    def train(self, validate: bool = False, *, overwrite: bool = False) -> State:
        """Train to the end. Afterwards `model` has the weights of `model_final.pdparams`."""
        if self.mode != "train":
            raise UserError(f"This Trainer's mode is '{self.mode}'. Training needs mode='train'.")
        self._refuse_changes()
        with self.hardware.strategy.report_first_failure(), ExitStack() as resources:
            training = self._build_training(resources, validate, overwrite)
            training.prepare(resources, self.resume_point, log_since=self._created_at)
            self.resume_point = None  # frees the checkpoint, several times the model's size
            history = training.history
            self._weights = Weights({}, source=str(self.settings.run.folder), history=history)
            state = training.run()
        self.is_mirror_behind = bool(training.mirroring and training.mirroring.is_behind)
        return state

    @_entry_point
    def evaluate(self) -> Evaluation:
        """Evaluate on EvalDataset. The metrics of `eval_datasets` are named `NAME/metric`."""
        self._refuse_changes()
        with self.hardware.strategy.report_first_failure(), ExitStack() as resources:
            datasets = self._evaluation_sets(self._history())
            evaluators = self._evaluators(resources, datasets, in_training=False)
            return combined({name: one() or Evaluation() for name, one in evaluators.items()})

    @_entry_point
    def predictor(self, slicing: Slicing | None = None, reader: str = "TestReader") -> Predictor:
        """The model, with the same interface as an exported one."""
        self._refuse_changes()
        self._require(reader)
        built = self.workspace.create(reader)
        return Predictor(
            LiveNetwork(self.model, self.hardware),
            built.pipeline,
            self.classes,
            task=self.model.task,
            batch_size=built.batch_size,
            slicing=slicing,
            history=self._weights.history if self._weights else History(),
            max_detections=max_detections(self.workspace),
        )

    @_entry_point
    def predict(
        self,
        images: Iterable[str | Path],
        draw_threshold: Threshold = None,
        output_dir: str | Path = "output",
        save_results: bool = False,
        visualize: bool = True,
        save_threshold: float | None = None,
    ) -> None:
        """Write the predictions for image files to `output_dir`. `predictor` returns them."""
        folder = expand_home(output_dir)
        outputs = Outputs(folder, visualize, draw_threshold, save_results, save_threshold)
        predictor = self.predictor()
        with fused_context(self.model):
            predict_files(predictor, list(map(expand_home, images)), outputs)

    @_entry_point
    def export(
        self,
        output_dir: str | Path = "output_inference",
        *,
        overwrite: bool = False,
        **options: Any,
    ) -> Path:
        """Write `output_dir/<config name>/`, or with `for_fd` straight into `output_dir`.

        `options` are fields of `ExportOptions`.
        """
        from ppdet_lite.export import ExportOptions, export_model

        self._refuse_changes()
        chosen = ExportOptions.from_settings(self.settings.model, **options)
        folder = expand_home(output_dir) / ("" if chosen.for_fd else self.settings.run.filename)
        history = self._history()
        with seeded(self.settings.train.seed or 0):
            return export_model(
                self.model, self.workspace, self.classes, folder, chosen, history, overwrite
            )

    def _checked(self, config: Config) -> Config:
        needed = _SECTIONS[self.mode]
        return check_readers(check_config(Workspace(config), needed), needed)

    def _watch(self, cfg: Mapping[str, Any]) -> None:
        self._given = cfg, as_config(cfg)

    def _refuse_changes(self) -> None:
        given, before = self._given
        if changed := changed_values(before, as_config(given)):
            raise ConfigError(
                f"The config changed after this Trainer was made, so {', '.join(changed)} would "
                "have no effect. Change it first and then make the Trainer, or give each Trainer "
                "a config of its own: Trainer(cfg.copy())."
            )

    def _keep_choices_of(self, run: Config) -> None:
        """A resumed run keeps its teacher and its precision."""
        self._update_config(self.cfg.overlaid(run.only(*TEACHER_KEYS).without(*self.cfg)))
        if (config := with_precision_of_run(self.cfg, run)) is not self.cfg:
            self._update_config(config)
            self.settings = Settings.parse(config)
            self.hardware.set_precision(self.settings.amp)

    def _load_pretrained(self, weights: Weights) -> None:
        weights = replace(weights, classes=classes_of(weights, self.cfg))
        report = load_pretrained(self.model, weights, self.classes, self.settings.model.class_names)
        self.frozen.mark_loaded(report.loaded)
        self._record_weights(weights)

    def _record_weights(self, weights: Weights) -> None:
        self._weights = replace(weights, arrays={})
        self._update_config(with_normalization_of(self.cfg, weights))

    def _update_config(self, config: Config) -> None:
        """For changes that do not affect the model's layers."""
        if config is not self.cfg:
            self.cfg = config
            self._invalidate("workspace")

    def _invalidate(self, *properties: str) -> None:
        for name in properties:
            vars(self).pop(name, None)

    def _history(self) -> History:
        folder = self.cfg.value_at("EvalDataset.dataset_dir")
        return recover_history(self._weights, folder) if self._weights else History()

    def _build_training(self, resources: ExitStack, validate: bool, overwrite: bool) -> Training:
        model, resume = self.model, self.resume_point
        model.task.require_labels(self.dataset)
        run_id = resume.checkpoint.header.run_id if resume else uuid.uuid4().hex
        history = History(run_id, image_hashes=self._history().image_hashes)
        history = with_teachers_images(with_training_images(history, self.dataset), self.cfg)
        datasets = self._evaluation_sets(history) if validate else {}
        if not resume:
            scale = choose_pixel_scale(itertools.chain(*datasets.values()))
            self._update_config(with_pixel_scale(self.cfg, scale))
        return Training(
            workspace=self.workspace,
            settings=self.settings,
            hardware=self.hardware,
            model=model,
            evaluators=self._evaluators(resources, datasets, in_training=True),
            dataset=require_columns(self.dataset, model.task.columns),
            build_predictor=self.predictor,
            run_id=run_id,
            history=history,
            unfrozen=self.frozen.unfreeze_unloaded(
                resume.checkpoint.state.get("thawed", ()) if resume else None
            ),
            user_callbacks=self._callbacks,
            overwrite=overwrite,
        )

    def _evaluation_sets(self, history: History) -> dict[str, Dataset]:
        self._require("EvalDataset", "EvalReader")
        return evaluation_sets(self.workspace.config, history)

    def _evaluators(
        self, resources: ExitStack, datasets: Mapping[str, Dataset], in_training: bool
    ) -> dict[str, Evaluator]:
        metrics = [*configured_metrics(self.workspace), *self._metrics]
        evaluators = {}
        for name, dataset in datasets.items():
            if not self.settings.evaluation.save_prediction_only:
                self.model.task.require_labels(dataset)
            dataset = dataset.with_classes(self.classes)
            scorer = self._scorer(name, metrics, in_training)
            evaluators[name] = Evaluator(self.workspace, self.hardware, self.model, dataset, scorer)
            resources.enter_context(evaluators[name].loader)
        return evaluators

    def _scorer(self, dataset: str, metrics: list[Metric], in_training: bool) -> Scorer:
        """In training there is no report, and there are result files only if they are asked for."""
        settings, run, weights = self.settings.evaluation, self.settings.run, self._weights
        output = settings.output_eval
        if output is None and (settings.save_prediction_only or not in_training):
            output = str(run.folder) if self.mode == "train" else "."
        folder = None if output is None else expand_home(output) / dataset
        split = split_of(self.cfg, dataset)
        scorer = Scorer(settings, metrics, folder, task=self.model.task, split=split)
        if in_training:
            return scorer
        if weights:
            return replace(scorer, model_name=weights.source, epoch=weights.history.epoch)
        return replace(scorer, model_name=run.filename)

    def _require(self, *sections: str) -> None:
        for section in sections:
            if not self.cfg.get(section):
                raise ConfigError(f"The config has no section '{section}'. Add it, or a _BASE_.")
