"""The Trainer: a config's model, and the things that can be done with it."""

from __future__ import annotations

import logging
import time
from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import ppdet_lite.modeling
import ppdet_lite.transforms  # noqa: F401  Importing a package registers its components.
from ppdet_lite.checkpoint import Weights, load_pretrained, load_strictly, read_weights
from ppdet_lite.checkpoint.store import CheckpointStore
from ppdet_lite.config import Config, Workspace
from ppdet_lite.config.checks import check_config
from ppdet_lite.config.settings import Settings
from ppdet_lite.datasets import Dataset
from ppdet_lite.engine import model_setup
from ppdet_lite.engine.callbacks import Callback
from ppdet_lite.engine.device import Hardware, seed_everything
from ppdet_lite.engine.evaluator import Evaluator
from ppdet_lite.engine.network import LiveNetwork
from ppdet_lite.engine.resume import find_resume_point
from ppdet_lite.engine.run_folder import ResumePoint
from ppdet_lite.engine.state import State
from ppdet_lite.engine.training import Training
from ppdet_lite.errors import CheckpointError, ConfigError, UserError
from ppdet_lite.logs import log_to_console
from ppdet_lite.metrics import Metric
from ppdet_lite.metrics.scoring import Evaluation, Scorer
from ppdet_lite.modeling.detector import Detector
from ppdet_lite.runtime import Outputs, Predictor, Slicing, predict_files
from ppdet_lite.structures import Classes

logger = logging.getLogger(__name__)

Mode = Literal["train", "eval", "test"]

_SECTIONS: dict[str, tuple[str, ...]] = {
    "train": ("TrainDataset", "TrainReader", "LearningRate", "OptimizerBuilder"),
    "eval": ("EvalDataset", "EvalReader"),
    "test": ("TestReader",),
}


class Trainer:
    """Trains, evaluates, predicts and exports. Two Trainers share nothing.

    The model is built when it is first needed, since weights may have to say what its classes are.
    """

    def __init__(self, cfg: Config, mode: Mode = "train") -> None:
        if mode not in _SECTIONS:
            raise UserError(f"mode is '{mode}', but must be 'train', 'eval' or 'test'.")
        log_to_console()
        self._created_at = time.time()
        self.mode = mode
        self.cfg = check_config(Workspace(cfg), _SECTIONS[mode])
        self.settings = Settings.parse(self.cfg)
        self._require(*_SECTIONS[mode])
        self._hardware = Hardware.set_up(self.settings)
        self._store = CheckpointStore(self.settings.run.folder)
        self._callbacks: list[Callback] = []
        self._metrics: list[Metric] = []
        self._weights: Weights | None = None
        self._resume: ResumePoint | None = None

    @cached_property
    def dataset(self) -> Dataset:
        """The data set of this Trainer's mode."""
        return Workspace(self.cfg).create(f"{self.mode.capitalize()}Dataset")

    @cached_property
    def classes(self) -> Classes:
        if self.mode == "train":
            return model_setup.checked_classes(self.cfg, self.dataset.classes, self.dataset.source)
        is_named = self._weights is not None and bool(self._weights.classes)
        has_dataset = self.mode == "eval" or bool(self.cfg.get("TestDataset"))
        dataset = self.dataset if has_dataset and not is_named else None
        return model_setup.classes_to_predict(self.cfg, self._weights, dataset)

    @cached_property
    def workspace(self) -> Workspace:
        """The config, now with its number of classes, and the registry."""
        if self.cfg.get("num_classes"):
            return Workspace(self.cfg)
        return Workspace(self.cfg.override({"num_classes": len(self.classes)}, "the derived"))

    @cached_property
    def model(self) -> Detector:
        assert self.classes, "asked first, to catch a num_classes that contradicts them"
        seed_everything(self.settings.train.seed or 0)
        model = self.workspace.create(self.cfg["architecture"])
        if not isinstance(model, Detector):
            raise ConfigError(
                f"{type(model).__name__} is not a Detector.", where=self.cfg.origin("architecture")
            )
        if self.mode == "train":
            model_setup.freeze(model, self.cfg, self.settings.train.freeze)
            self._hardware.strategy.prepare(model)
        return model

    def register_callbacks(self, callbacks: Iterable[Callback]) -> None:
        self._callbacks += callbacks

    def register_metrics(self, metrics: Iterable[Metric]) -> None:
        self._metrics += metrics

    def load_weights(self, weights: str | Path | None) -> None:
        """To train: whatever fits, and nothing if `weights` is empty. Otherwise: all, exactly."""
        if self.mode == "train":
            if weights:
                loaded = read_weights(weights, self.cfg)
                load_pretrained(self.model, loaded, self.classes, self.settings.model.class_names)
            else:
                model_setup.warn_if_frozen_at_random(self.model)
            return
        loaded = read_weights(model_setup.find_weights(weights, self.cfg, self.settings), self.cfg)
        self._weights = replace(loaded, arrays={})
        if loaded.classes:
            vars(self).pop("classes", None)
        load_strictly(self.model, loaded)

    def resume_weights(self, checkpoint: str | Path) -> bool:
        """Have `train` go on from a checkpoint. False if it is "auto" and there is none yet."""
        strategy, mirror = self._hardware.strategy, self.settings.run.mirror_url
        with strategy.first_failure_wins():
            self._resume = strategy.on_main(
                lambda: find_resume_point(checkpoint, self._store, mirror)
            )
        if self._resume is None:
            return False
        weights = self._resume.checkpoint.raw_weights or self._resume.checkpoint.weights
        if weights.classes and _names(weights.classes) != _names(self.classes):
            raise CheckpointError(
                f"{weights.source} has other classes than {self.dataset.source}. To fine-tune it "
                f"on these, pass -o pretrain_weights={self._resume.stem} in place of -r."
            )
        load_strictly(self.model, weights)
        return True

    def train(self, validate: bool = False, *, overwrite: bool = False) -> State:
        """Run to the end. Afterwards `model` holds what `model_final.pdparams` does."""
        if self.mode != "train":
            raise UserError(f"This Trainer's mode is '{self.mode}'. Training needs mode='train'.")
        with self._hardware.strategy.first_failure_wins(), ExitStack() as resources:
            training = Training(
                self.workspace,
                self.workspace.config,
                self.settings,
                self._hardware,
                self.model,
                self.dataset,
                self._evaluators(resources, during_training=True) if validate else {},
                self._callbacks,
                self._store,
                self._resume,
                overwrite,
            )
            loop = training.wire(resources, log_since=self._created_at)
            self._resume = None
            del training  # with it goes the checkpoint, which is several times the model's size
            with loop.stop.set_by_signals():
                loop.run()
        if loop.ema:
            load_strictly(self.model, Weights(loop.ema.weights(self.model)))
        return loop.state

    def evaluate(self) -> Evaluation:
        """Score the model on EvalDataset, with the figures of `eval_datasets` under their names."""
        values: dict[str, float] = {}
        per_class: dict[str, float] = {}
        main = None
        with self._hardware.strategy.first_failure_wins(), ExitStack() as resources:
            for name, evaluator in self._evaluators(resources, during_training=False).items():
                evaluation = evaluator() or Evaluation()
                main = main or evaluation
                prefix = f"{name}/" if name else ""
                values |= {prefix + key: value for key, value in evaluation.values.items()}
                per_class |= {prefix + key: value for key, value in evaluation.per_class.items()}
        return replace(main or Evaluation(), values=values, per_class=per_class)

    def predictor(self, slicing: Slicing | None = None, reader: str = "TestReader") -> Predictor:
        """The live model behind the same interface as an exported one."""
        self._require(reader)
        built = self.workspace.create(reader)
        return Predictor(
            self._network(),
            built.pipeline,
            self.classes,
            batch_size=built.batch_size,
            slicing=slicing,
        )

    def predict(
        self,
        images: Iterable[str | Path],
        draw_threshold: float = 0.5,
        output_dir: str | Path = "output",
        save_results: bool = False,
        visualize: bool = True,
        save_threshold: float = 0.0,
    ) -> None:
        """Draw what the model finds in image files. `predictor` gives the results themselves."""
        outputs = Outputs(Path(output_dir), visualize, draw_threshold, save_results, save_threshold)
        predict_files(self.predictor(), [Path(image) for image in images], outputs)

    def export(self, output_dir: str | Path = "output_inference", **options: Any) -> Path:
        """Write `output_dir/<config name>/`. `options` are fields of `ExportOptions`."""
        from ppdet_lite.export import ExportOptions, export_model

        chosen = ExportOptions.from_settings(self.settings.model, **options)
        folder = Path(output_dir) / self.settings.run.filename
        return export_model(self.model, self.workspace, self.classes, folder, chosen)

    def _network(self) -> LiveNetwork:
        return LiveNetwork(self.model, self._hardware.precision)

    def _evaluators(self, resources: ExitStack, during_training: bool) -> dict[str, Evaluator]:
        self._require("EvalDataset", "EvalReader")
        settings = self.settings.evaluation
        main = self.dataset if self.mode == "eval" else self.workspace.create("EvalDataset")
        datasets = {"": main}
        for name, entry in self.cfg.get("eval_datasets", {}).items():
            datasets[name] = self.workspace.blueprint(entry, self.cfg.origin("eval_datasets"))()
        output = settings.output_eval
        if output is None and (settings.save_prediction_only or not during_training):
            output = str(self._store.folder) if self.mode == "train" else "."
        source = self._weights.source if self._weights else self.settings.run.filename
        model_name = None if during_training else source
        evaluators = {}
        for name, dataset in datasets.items():
            if not isinstance(dataset, Dataset):
                raise ConfigError(
                    f"{type(dataset).__name__} is not a data set.",
                    where=self.cfg.origin("eval_datasets" if name else "EvalDataset"),
                )
            matched = dataset.with_classes(self.classes)
            loader = self._hardware.loader(self.workspace.create("EvalReader"), matched)
            folder = None if output is None else Path(output, name)
            evaluators[name] = Evaluator(
                self._network(),
                matched,
                resources.enter_context(loader),
                Scorer(settings, self._metrics, folder, model_name),
                self._hardware.strategy,
                self.settings.train.loss_weights,
            )
        return evaluators

    def _require(self, *sections: str) -> None:
        for section in sections:
            if not self.cfg.get(section):
                raise ConfigError(f"The config has no section '{section}'. Add it, or a _BASE_.")


def _names(classes: Classes) -> list[str]:
    return [category.name for category in classes]
