"""Build the parts of one training run, connect them into a `TrainLoop`, and run it."""

from __future__ import annotations

import logging
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import cached_property

from ppdet_lite.checkpoint.artifacts import CURVES_FILE, METRICS_FILE
from ppdet_lite.checkpoint.conditions import Conditions
from ppdet_lite.checkpoint.fingerprints import check_fingerprints
from ppdet_lite.checkpoint.run_folder import ResumePoint, RunFolder
from ppdet_lite.checkpoint.store import CheckpointStore
from ppdet_lite.config import CONFIG_FILE, Config, Workspace
from ppdet_lite.config.settings import Settings
from ppdet_lite.datasets import Dataset
from ppdet_lite.datasets.checks import check_before_training
from ppdet_lite.engine import preflight
from ppdet_lite.engine.callbacks import Callback, ComposeCallback, Run, defaults
from ppdet_lite.engine.callbacks.mirroring import Mirroring
from ppdet_lite.engine.callbacks.results import Results, log_start, log_summary
from ppdet_lite.engine.callbacks.steering import Steering
from ppdet_lite.engine.callbacks.uniform_output import UniformOutput
from ppdet_lite.engine.checkpointer import Checkpointer
from ppdet_lite.engine.evaluator import Evaluator
from ppdet_lite.engine.guards import Guards
from ppdet_lite.engine.loop import TrainLoop
from ppdet_lite.engine.state import State
from ppdet_lite.engine.step import TrainStep
from ppdet_lite.engine.training_state import TrainingState
from ppdet_lite.errors import ConfigError, DataError
from ppdet_lite.hardware.device import Hardware, preserve_rng, seeded
from ppdet_lite.history import History
from ppdet_lite.metrics.report import REPORT_FILES
from ppdet_lite.modeling.detector import Detector
from ppdet_lite.modeling.static_graph import static_graphs
from ppdet_lite.objectives.base import trained_parameters
from ppdet_lite.objectives.distillation import build_objective
from ppdet_lite.optim import ModelEMA
from ppdet_lite.optim.learning_rate import Schedule
from ppdet_lite.runtime import Predictor
from ppdet_lite.stopping import StopFlag
from ppdet_lite.transforms import Pipeline
from ppdet_lite.transforms.sizes import has_fixed_size, warn_of_size_mismatch
from ppdet_lite.weights import Weights, load_strictly
from ppdet_lite.weights.connections import restore_launcher_proxies

logger = logging.getLogger(__name__)


@dataclass(kw_only=True)
class Training:
    """Call `prepare`, then `run`."""

    workspace: Workspace
    settings: Settings
    hardware: Hardware
    model: Detector
    dataset: Dataset
    evaluators: Mapping[str, Evaluator]  # empty without `--eval`
    build_predictor: Callable[..., Predictor]
    run_id: str
    history: History
    unfrozen: tuple[str, ...]
    user_callbacks: Sequence[Callback]
    overwrite: bool
    mirroring: Mirroring | None = None

    def prepare(self, resources: ExitStack, resume: ResumePoint | None, log_since: float) -> None:
        """Build and check everything. Only then is the run's folder locked and changed."""
        settings, strategy = self.settings, self.hardware.strategy
        if settings.train.epoch is None:
            raise ConfigError("Training needs the key 'epoch'. Add it, or pass -o epoch=N.")
        preflight.check_settings(settings, self._config, self.hardware, self.model)
        evaluated = [evaluator.dataset for evaluator in self.evaluators.values()]
        tolerance = settings.train.max_bad_image_share
        splits = dict(zip(("train", "val"), (self.dataset, *evaluated), strict=False))
        fingerprints = check_fingerprints(splits, resume, self._config, tolerance)

        reader = self.workspace.create("TrainReader")
        conditions = self._conditions(reader.batch_size, resume)
        loader = self.hardware.loader(reader, self.dataset, conditions.seed)
        resources.enter_context(loader)
        steps_per_epoch = math.ceil(len(loader) / settings.train.accumulate_steps)
        state = State(settings.train.epoch, steps_per_epoch)

        build_schedule = self.workspace.create("LearningRate")
        schedule = build_schedule(steps_per_epoch, conditions.images_per_step)
        steering = Steering(schedule, settings.log.log_iter)
        is_fixed = has_fixed_size(reader.pipeline, state.epochs)
        step = self._build_step(schedule, conditions.seed, is_fixed)

        stop = StopFlag(strategy.is_main)
        callbacks = ComposeCallback([steering], strategy.is_main, stop)
        run = self._run = self._build_run(step, callbacks)
        callbacks.extend(self._callbacks(callbacks, state))
        copies = list(self._copying_callbacks(resources, resume))
        callbacks.extend(copies)
        callbacks.attach(run)

        folder = self._run_folder()
        saved = TrainingState(
            run, step.optimizer, callbacks, conditions, self.history, fingerprints, self.unfrozen
        )
        self.loop = TrainLoop(
            parts=run,
            loader=loader,
            step=step,
            schedule=steering.learning_rate,
            evaluators=self.evaluators,
            callbacks=callbacks,
            checkpointer=Checkpointer(run, folder, saved.capture),
            guards=Guards(settings.train, len(self.dataset), strategy),
            stop=stop,
            conditions=conditions,
            state=saved.restore(resume, state) if resume else state,
        )

        saved.check_saveable()
        scale = reader.pipeline.pixel_scale
        strategy.on_main(lambda: check_before_training(self.dataset, evaluated, tolerance, scale))
        self._try_evaluation(reader.pipeline)
        for callback in copies:
            strategy.on_main(callback.check)
        if settings.train.to_static:  # after the trial, which needs no static graph
            resources.enter_context(static_graphs(self.model))
        strategy.on_main(lambda: resources.enter_context(folder.prepared(resume, log_since)))
        log_start(run, self.hardware, conditions, state)

    def run(self) -> State:
        run, loop = self._run, self.loop
        with loop.stop.handle_signals(), preserve_rng():
            loop.run()
            if run.strategy.is_main:
                log_summary(run, loop.checkpointer.best, loop.state)
        if run.ema:
            load_strictly(self.model, Weights(run.ema.weights(self.model)))
        return loop.state

    @property
    def _config(self) -> Config:
        return self.workspace.config

    @cached_property
    def _predictor(self) -> Predictor | None:
        reader = next(filter(self._config.get, ("EvalReader", "TestReader")), None)
        return self.build_predictor(reader=reader) if reader else None

    def _conditions(self, batch_size: int, resume: ResumePoint | None) -> Conditions:
        """A resume keeps its seed, unless the config states another."""
        before = resume.checkpoint.state.get("conditions", {}) if resume else {}
        seed, world_size = self.settings.train.seed, self.hardware.strategy.world_size
        return Conditions(
            seed=before.get("seed", 0) if seed is None else seed,
            compute_threads=self.hardware.threads,
            world_size=world_size,
            images_per_step=batch_size * world_size * self.settings.train.accumulate_steps,
            dataset_size=len(self.dataset),
        )

    def _build_step(self, schedule: Schedule, seed: int, has_fixed_size: bool) -> TrainStep:
        strategy, precision = self.hardware.strategy, self.hardware.precision
        with seeded(seed):
            objective = build_objective(self.workspace, self.model, self.dataset.classes)
        strategy.prepare(objective)
        build_optimizer = self.workspace.create("OptimizerBuilder")
        optimizer = build_optimizer(schedule, objective, trained_parameters(objective))
        precision.decorate(objective, optimizer)
        loss_weights = self.settings.train.loss_weights
        searches = has_fixed_size and self.hardware.on_gpu
        return TrainStep(objective, optimizer, precision, strategy, loss_weights, searches)

    def _build_run(self, step: TrainStep, callbacks: ComposeCallback) -> Run:
        settings = self.settings
        run = Run(
            id=self.run_id,
            folder=settings.run.folder,
            config=self._config,
            settings=settings,
            best_metric=settings.snapshots.stated_metric or self.model.task.best_metric,
            validates=bool(self.evaluators) and not settings.evaluation.save_prediction_only,
            classes=self.dataset.classes,
            model=self.model,
            objective=step.objective,
            ema=self._build_ema(),
            precision=self.hardware.precision,
            strategy=self.hardware.strategy,
            emit=lambda event: callbacks.on_event(event, self.loop.state),
        )
        if run.validates:
            preflight.check_best_metric(run.best_metric, self._config, self.evaluators)
        return run

    def _build_ema(self) -> ModelEMA | None:
        ema = self.settings.ema
        if not ema.use_ema:
            return None
        return ModelEMA(
            self.model,
            ema.ema_decay,
            ema.ema_decay_type,
            ema.cycle_epoch,
            ema.ema_black_list,
            ema.ema_filter_no_grad,
        )

    def _callbacks(self, all_: ComposeCallback, state: State) -> Iterator[Callback]:
        """In the order in which they run."""
        run, hardware, evaluator = self._run, self.hardware, self.evaluators.get("")
        pictured = evaluator.dataset if evaluator else self.dataset
        yield from defaults.monitors(run, hardware, state)
        yield from defaults.writers(run, hardware, all_.readings, lambda: self._predictor, pictured)
        yield from defaults.limits(run)
        yield from defaults.registered(self.workspace)
        yield from self.user_callbacks
        yield Results(lambda: self.loop.checkpointer.best, evaluator, lambda: self._predictor)

    def _copying_callbacks(
        self, resources: ExitStack, resume: ResumePoint | None
    ) -> Iterator[UniformOutput | Mirroring]:
        """They come last, since they copy what the others write."""
        if self.settings.run.uniform_output_enabled:
            yield UniformOutput(self.workspace, self.overwrite, resume.stem if resume else None)
        if url := self.settings.run.mirror_url:
            # Not in the upload thread: changing the environment there is unsafe.
            resources.enter_context(restore_launcher_proxies())
            first_step = resume.checkpoint.header.step if resume else 0
            self.mirroring = Mirroring(url, self.overwrite, first_step)
            yield self.mirroring

    def _run_folder(self) -> RunFolder:
        to_write = [CONFIG_FILE, METRICS_FILE]
        if self.settings.log.plot_results:
            to_write.append(CURVES_FILE)
        if self.evaluators and self.settings.evaluation.eval_report:
            to_write += REPORT_FILES
        store = CheckpointStore(self.settings.run.folder)
        is_paddlex = self.settings.run.uniform_output_enabled  # it cannot pass --overwrite
        return RunFolder(
            store, self._config, self.run_id, self.overwrite, to_write, keeps_other_run=is_paddlex
        )

    def _try_evaluation(self, training: Pipeline) -> None:
        """Even without `--eval` if the user has set `eval_size`, which the weights will store."""
        for evaluator in self.evaluators.values():
            preflight.try_one_batch(evaluator)
        origin = self._config.origin_at("eval_size")
        is_size_set = origin and (origin.is_override or origin.overrides_bases)
        if not (self.evaluators or is_size_set) or not self._predictor:
            return
        if not self.evaluators:
            with suppress(DataError):  # training skips an unreadable image
                self._predictor(self.dataset[0])
        warn_of_size_mismatch(training, self._predictor.pipeline)
