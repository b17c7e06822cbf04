"""Wiring one training run from a Trainer's parts."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass

from ppdet_lite.checkpoint.mirror import Mirror
from ppdet_lite.checkpoint.records import CURVES_FILE, METRICS_FILE, RECORD_FILES
from ppdet_lite.checkpoint.run_folder import ResumePoint, RunFolder
from ppdet_lite.checkpoint.store import CheckpointStore
from ppdet_lite.config import CONFIG_FILE, Config, Workspace
from ppdet_lite.config.origins import is_overridden, origin_at
from ppdet_lite.config.settings import Settings
from ppdet_lite.datasets import Dataset
from ppdet_lite.datasets.checks import check_before_training
from ppdet_lite.engine.callbacks import (
    Callback,
    ComposeCallback,
    Every,
    Run,
    defaults,
)
from ppdet_lite.engine.callbacks.best_report import BestReport
from ppdet_lite.engine.callbacks.mirroring import Mirroring
from ppdet_lite.engine.callbacks.pictures import Pictures
from ppdet_lite.engine.callbacks.pruning import Pruning
from ppdet_lite.engine.callbacks.steering import Steering
from ppdet_lite.engine.callbacks.summary import Summary
from ppdet_lite.engine.checkpointer import Checkpointer
from ppdet_lite.engine.device import Hardware, seeded, use_threads
from ppdet_lite.engine.evaluator import Evaluator, check_best_metric
from ppdet_lite.engine.guards import Guards
from ppdet_lite.engine.loop import TrainLoop, steps_per_epoch
from ppdet_lite.engine.network import LiveNetwork
from ppdet_lite.engine.objective import TrainedLayers, build_objective
from ppdet_lite.engine.preflight import try_one_batch, warn_of_size_mismatch
from ppdet_lite.engine.provenance import Provenance
from ppdet_lite.engine.state import State
from ppdet_lite.engine.static_graph import static_graphs
from ppdet_lite.engine.step import TrainStep
from ppdet_lite.engine.stopping import StopFlag
from ppdet_lite.engine.training_state import Conditions, TrainingState
from ppdet_lite.errors import ConfigError, DataError
from ppdet_lite.machine import default_compute_threads
from ppdet_lite.metrics.report import REPORT_FILES
from ppdet_lite.modeling.detector import Detector
from ppdet_lite.optim import ModelEMA
from ppdet_lite.outputs import refuse_address
from ppdet_lite.runtime import Predictor
from ppdet_lite.transforms import Pipeline

logger = logging.getLogger(__name__)


class _FolderKeeper(Callback):
    """Runs first, so that the other callbacks find the run's folder in place."""

    def __init__(self, folder: RunFolder) -> None:
        self._folder = folder
        self._is_confirmed = False

    def on_step_end(self, state: State) -> None:
        self._folder.restore()
        if not self._is_confirmed:
            self._is_confirmed = True
            self._folder.confirm()

    def on_eval_end(self, state: State) -> None:
        self._folder.restore()


@dataclass(frozen=True)
class Training:
    workspace: Workspace
    config: Config  # as it is recorded: only what is read, and with `num_classes`
    settings: Settings
    hardware: Hardware
    model: Detector
    dataset: Dataset
    evaluators: Mapping[str, Evaluator]
    own_callbacks: Sequence[Callback]
    store: CheckpointStore
    resume: ResumePoint | None
    overwrite: bool
    provenance: Provenance

    def wire(self, resources: ExitStack, *, log_since: float) -> TrainLoop:
        """A loop that is ready to run. Its folder is touched only once all else has been built."""
        settings, model = self.settings, self.model
        strategy, precision = self.hardware.strategy, self.hardware.precision
        if settings.train.epoch is None:
            raise ConfigError("Training needs the key 'epoch'. Add it, or pass -o epoch=N.")
        refuse_address(settings.run.save_dir, "save_dir")
        refuse_address(settings.log.vdl_log_dir or "", "vdl_log_dir")
        accumulate = settings.train.accumulate_steps
        if precision.has_master_gradients and accumulate > 1 and strategy.world_size > 1:
            raise ConfigError(
                "On several ranks, Paddle cannot exchange accumulated master gradients. Set "
                "master_grad: false, or accumulate_steps: 1."
            )
        reader = self.workspace.create("TrainReader")
        conditions = self._conditions(reader.batch_size * strategy.world_size * accumulate)
        use_threads(conditions.compute_threads)
        loader = resources.enter_context(
            self.hardware.loader(reader, self.dataset, conditions.seed)
        )
        state = State(settings.train.epoch, steps_per_epoch(loader, accumulate))
        schedule = self.workspace.create("LearningRate")(
            state.steps_per_epoch, conditions.images_per_step
        )
        with seeded(conditions.seed):
            objective = build_objective(self.workspace, model)
        strategy.prepare(objective)
        optimizer = self.workspace.create("OptimizerBuilder")(schedule, TrainedLayers(objective))
        precision.decorate(objective, optimizer)
        step = TrainStep(objective, optimizer, precision, strategy, settings.train.loss_weights)
        ema = self._ema()
        steering = Steering(schedule, settings.log.log_iter)

        stop = StopFlag(strategy.is_main)
        callbacks = ComposeCallback(is_main=strategy.is_main, stop=stop)
        run_id = self.provenance.history.run_id
        assert run_id, "the Trainer gives every run its id"
        classes = self.dataset.classes
        snapshots = TrainingState(
            *(run_id, self.config, classes, conditions, objective, optimizer, ema, precision),
            *(callbacks, self.provenance),
        )
        folder = RunFolder(self.store, self.config, run_id, self.overwrite, self._records())
        callbacks.extend([_FolderKeeper(folder), steering])
        callbacks.extend(self._callbacks(callbacks.readings, snapshots, folder, state))
        callbacks.attach(
            Run(
                *(run_id, self.store.folder, self.config, settings, classes),
                *(model, objective, ema, precision, strategy),
                emit=lambda event: callbacks.on_event(event, loop.state),
            )
        )
        loop = TrainLoop(
            model=model,
            objective=objective,
            loader=loader,
            step=step,
            schedule=steering.learning_rate,
            ema=ema,
            evaluators=self.evaluators,
            evaluation_due=Every(
                epochs=settings.evaluation.eval_epoch or settings.snapshots.snapshot_epoch
            ),
            callbacks=callbacks,
            guards=Guards(settings.train, len(self.dataset), strategy),
            strategy=strategy,
            stop=stop,
            seed=conditions.seed,
            threads=conditions.compute_threads,
            accumulate_steps=accumulate,
            state=snapshots.restore(self.resume, state) if self.resume else state,
        )
        snapshots.check_saveable()
        evaluated = [evaluator.dataset for evaluator in self.evaluators.values()]
        bad_share = settings.train.max_bad_image_share
        strategy.on_main(lambda: check_before_training(self.dataset, evaluated, bad_share))
        self._try_evaluation(reader.pipeline)
        if settings.train.to_static:  # after the trial, so that print_flops meets plain layers
            resources.enter_context(static_graphs(model))
        if url := settings.run.mirror_url:
            strategy.on_main(
                lambda: Mirror(url, overwrite=self.overwrite).check(run_id, RECORD_FILES)
            )
        strategy.on_main(lambda: resources.enter_context(folder.claimed(self.resume, log_since)))
        self._describe(conditions, state)
        return loop

    def _try_evaluation(self, training: Pipeline) -> None:
        """Without `--eval` too if the user has set `eval_size`, since the weights carry it."""
        for evaluator in self.evaluators.values():
            try_one_batch(evaluator)
        origin = origin_at(self.config, "eval_size")
        is_size_set = origin and (origin.is_override or origin.is_over_bases)
        if not (reader := self._prediction_reader()) or not (self.evaluators or is_size_set):
            return
        predictor = self._predictor(reader)
        if not self.evaluators:
            with suppress(DataError):  # training passes over an unreadable image
                predictor(self.dataset[0])
        warn_of_size_mismatch(training, predictor.pipeline)

    def _records(self) -> list[str]:
        """Those that this run writes anew."""
        has_report = self.evaluators and self.settings.evaluation.eval_report
        curves = [CURVES_FILE] if self.settings.log.plot_results else []
        return [CONFIG_FILE, METRICS_FILE, *curves, *(REPORT_FILES if has_report else ())]

    def _prediction_reader(self) -> str | None:
        return next(filter(self.config.get, ("EvalReader", "TestReader")), None)

    def _conditions(self, images_per_step: int) -> Conditions:
        """A resume keeps its seed and its threads, unless the config states others."""
        before = self.resume.checkpoint.state.get("conditions", {}) if self.resume else {}
        seed, threads = self.settings.train.seed, self.settings.device.compute_threads
        return Conditions(
            seed=before.get("seed", 0) if seed is None else seed,
            compute_threads=threads or before.get("compute_threads") or default_compute_threads(),
            world_size=self.hardware.strategy.world_size,
            images_per_step=images_per_step,
            dataset_size=len(self.dataset),
        )

    def _ema(self) -> ModelEMA | None:
        ema = self.settings.ema
        if not ema.use_ema:
            return None
        for text in ema.ema_black_list or ():
            if not any(text in name for name in self.model.state_dict()):
                fault, origin = (
                    f"no tensor's path contains '{text}'",
                    self.config.origin("ema_black_list"),
                )
                if is_overridden(self.config, "ema_black_list"):
                    raise ConfigError(f"{fault}. Correct it, or leave it out.", where=origin)
                logger.warning("%s: ema_black_list: %s.", origin, fault)
        return ModelEMA(
            self.model,
            ema.ema_decay,
            ema.ema_decay_type,
            ema.cycle_epoch,
            ema.ema_black_list,
            ema.ema_filter_no_grad,
        )

    def _callbacks(
        self,
        readings: Callable[[State], Mapping[str, float]],
        snapshots: TrainingState,
        folder: RunFolder,
        state: State,
    ) -> Iterator[Callback]:
        """In the order in which they run: what changes the model, what looks at it, what saves."""
        settings, log = self.settings, self.settings.log
        if settings.train.pruning:
            yield Pruning(settings.train.pruning, self.model)
        yield from defaults.monitors(log, self.hardware, state.steps_left)
        yield from defaults.writers(log, self.config, readings)
        if log.picture_iter and (defaults.uses_visualdl(log, self.config) or log.use_tensorboard):
            yield self._pictures()
        has_scores = bool(self.evaluators) and not settings.evaluation.save_prediction_only
        if has_scores:
            check_best_metric(settings.snapshots.best_metric, self.evaluators)
        yield from defaults.limits(settings, has_scores)
        yield from self._configured_callbacks()
        yield from self.own_callbacks
        yield (checkpointer := Checkpointer(settings.snapshots, folder, snapshots.capture))
        if has_scores and settings.evaluation.eval_report:
            yield BestReport(self.evaluators[""], lambda: self._predictor("EvalReader"))
        if url := settings.run.mirror_url:
            first_step = self.resume.checkpoint.header.step if self.resume else 0
            yield Mirroring(Mirror(url, overwrite=self.overwrite, first_step=first_step))
        yield Summary(checkpointer)

    def _pictures(self) -> Pictures:
        """Predictions are shown on validation images if there are any, else on training ones."""
        dataset = self.evaluators[""].dataset if self.evaluators else self.dataset
        reader = self._prediction_reader()
        predictor = self._predictor(reader) if reader else None
        return Pictures(self.settings.log.picture_iter, predictor, dataset)

    def _predictor(self, reader: str) -> Predictor:
        built = self.workspace.create(reader)
        network = LiveNetwork(self.model, self.hardware.precision)
        classes, task = self.dataset.classes, self.model.task
        return Predictor(network, built.pipeline, classes, task=task, batch_size=built.batch_size)

    def _configured_callbacks(self) -> list[Callback]:
        callbacks = []
        for entry in self.config.get("callbacks") or ():
            blueprint = self.workspace.blueprint(entry, self.config.origin("callbacks"))
            if not issubclass(blueprint.cls, Callback):
                raise ConfigError(
                    f"{blueprint.cls.__name__} is not a Callback.", where=blueprint.origin
                )
            callbacks.append(blueprint())
        return callbacks

    def _describe(self, conditions: Conditions, state: State) -> None:
        device = "GPU" if self.hardware.on_gpu else f"CPU, {conditions.compute_threads} thread(s)"
        logger.info(
            "Training %s on %d images of %d classes: %d epochs of %d steps, %d images a step, "
            "%d rank(s) on the %s. Results go to %s.",
            *(self.settings.model.architecture, conditions.dataset_size, len(self.dataset.classes)),
            *(state.epochs, state.steps_per_epoch, conditions.images_per_step),
            *(conditions.world_size, device, self.store.folder),
        )
