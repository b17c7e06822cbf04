"""`ppdet.engine`: PaddleDetection's Trainer, over ours."""

from __future__ import annotations

from collections.abc import Iterable
from functools import cached_property, partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NoReturn

import numpy as np

from ppdet_lite import engine
from ppdet_lite.compat.adapters import data, models, optimizers, results, transforms
from ppdet_lite.compat.adapters.callbacks import Callback, Hooks
from ppdet_lite.compat.adapters.metrics import BuiltInMetric
from ppdet_lite.compat.adapters.scripts import (
    engine_config,
    init_fleet_env,
    init_parallel_env,
    set_random_seed,
)
from ppdet_lite.config import Workspace
from ppdet_lite.errors import UserError
from ppdet_lite.logs import package_log
from ppdet_lite.runtime import Outputs, predict_files
from ppdet_lite.tasks import Result

__all__ = ["Callback", "Trainer", "init_fleet_env", "init_parallel_env", "set_random_seed"]


class _Engine(engine.Trainer):
    hooks: Hooks

    def _build_training(self, *arguments: Any) -> Any:
        self.hooks.training = super()._build_training(*arguments)
        transforms.Decode.pixel_scale = self.workspace.config.get("pixel_scale")
        return self.hooks.training

    def _record_weights(self, weights: Any) -> None:
        super()._record_weights(weights)
        transforms.Decode.pixel_scale = self.cfg.get("pixel_scale")

    def _evaluators(self, *arguments: Any, **options: Any) -> Any:
        evaluators = super()._evaluators(*arguments, **options)
        if main := evaluators.get(""):
            has_own = not all(isinstance(one, BuiltInMetric) for one in self.hooks.trainer._metrics)
            if has_own and self.hardware.strategy.world_size > 1:
                raise UserError("A Metric would see only its rank's images. Evaluate on one rank.")
            network, reader = main.network, self.workspace.create("EvalReader")
            detect = partial(self.hooks.evaluate_batch, network, reader)
            main.network = SimpleNamespace(**vars(network), detect=detect)  # type: ignore[assignment]
        return evaluators


class Trainer:
    """`loader`, `lr` and `optimizer` are built on first use, for a training loop of one's own."""

    def __init__(self, cfg: Any, mode: str = "train") -> None:
        self.cfg, self.mode = cfg, mode.lower()
        self.status: dict[str, Any] = {}
        self.start_epoch, self.end_epoch = 0, cfg.get("epoch", 0)
        self.use_ema, self.use_amp = cfg.get("use_ema", False), cfg.get("amp", False)
        self._callbacks: list[Any] = []
        self._engine = _Engine(engine_config(cfg), self.mode)  # type: ignore[arg-type]
        self._engine._watch(cfg)
        self._engine.hooks = self._hooks = Hooks(self)
        self._engine.register_callbacks([self._hooks])
        self._metrics: list[Any] = [] if self.mode == "test" else [self._hooks.built_in_metric]
        self.dataset = data.Dataset(Workspace(self._engine.cfg), f"{self.mode.title()}Dataset")

    def __setattr__(self, name: str, value: Any) -> None:
        if name in ("model", "loader", "lr", "optimizer"):
            raise UserError(f"A Trainer builds its {name} from the config. Change that instead.")
        super().__setattr__(name, value)

    @property
    def model(self) -> Any:
        return models.accept_dicts(self._engine.model, self.cfg)

    @cached_property
    def loader(self) -> data.Loader:
        reader = self._engine.workspace.create(f"{self.mode.title()}Reader")
        self.dataset.native = self._engine.dataset.with_columns(self.model.task.columns)
        return data.Loader(reader)(self.dataset, self._engine.hardware.workers)

    @cached_property
    def lr(self) -> optimizers.Scheduler:
        images = self.loader.batch_size * self._engine.hardware.strategy.world_size
        build = self._engine.workspace.create("LearningRate")
        return optimizers.Scheduler(build(len(self.loader), images))

    @cached_property
    def optimizer(self) -> Any:
        builder = self._engine.workspace.create("OptimizerBuilder")
        return optimizers.build_optimizer(builder, self.lr, self.model)

    def register_callbacks(self, callbacks: Iterable[Any]) -> None:
        self._callbacks += [one for one in callbacks if one is not None]

    def register_metrics(self, metrics: Iterable[Any]) -> None:
        self._metrics += [one for one in metrics if one is not None]

    def load_weights(self, weights: str | None) -> None:
        self._engine.load_weights(weights)

    def resume_weights(self, weights: str) -> None:
        self._engine.resume_weights(weights)
        saved = self._engine.resume_point.checkpoint.state if self._engine.resume_point else {}
        at = saved.get("position")
        self.start_epoch = at["epoch"] + at["epoch_is_over"] if at else saved.get("epochs_done", 0)

    def train(self, validate: bool = False, *, overwrite: bool = False) -> None:
        self._engine.train(validate, overwrite=overwrite)

    def evaluate(self) -> None:
        self.model.eval()
        self.status["mode"] = "eval"
        self._hooks.begin_evaluation()
        self._hooks.end_evaluation(self._engine.evaluate())

    @package_log()
    def predict(
        self,
        images: Any,
        draw_threshold: float = 0.5,
        output_dir: str = "output",
        save_results: bool = False,
        visualize: bool = True,
        save_threshold: float = 0,
        do_eval: bool = False,
    ) -> list[dict[str, Any]]:
        """A dict of arrays for each batch."""
        if do_eval:
            raise UserError("do_eval is not supported. Use a Trainer of mode 'eval'.")
        self.model.eval()
        predictor, found = self._engine.predictor(), []
        inputs: dict[int, Any] = {}  # each image's im_shape and scale_factor
        network = predictor.network

        def run(batch: Any) -> Any:
            rows = zip(batch.im_shape, batch.scale_factor, strict=True)
            inputs.update(zip(batch.image_ids, rows, strict=True))
            return network(batch)

        def keep(result: Result) -> None:
            found.append(result.unclipped)
            if visualize and self._callbacks:
                drawn = {
                    "original_image": result.image,
                    "result_image": result.draw(draw_threshold),
                }
                step = (len(found) - 1) // predictor.batch_size
                self._hooks.call("on_step_end", mode="test", step_id=step, **drawn)

        predictor.network = run
        dataset = self.dataset if self.mode == "test" else data.Dataset(Workspace({}), "")
        dataset.set_images(images)
        paths = [Path(path) for path in dataset.get_imid2path().values()]
        Path(output_dir).mkdir(parents=True, exist_ok=True)
        outputs = Outputs(Path(output_dir), visualize, draw_threshold, save_results, save_threshold)
        predict_files(predictor, paths, outputs, keep)
        batches = []
        for start in range(0, len(found), predictor.batch_size):
            part = found[start : start + predictor.batch_size]
            im_shape, scale_factor = np.stack([inputs[one.image_id] for one in part], axis=1)
            im_id = np.array([[one.image_id] for one in part])
            arrays = results.to_arrays(part, self.model.export_traits.arch)
            batches.append(
                arrays | {"im_shape": im_shape, "scale_factor": scale_factor, "im_id": im_id}
            )
        return batches

    def export(
        self, output_dir: str = "output_inference", for_fd: bool = False, **options: Any
    ) -> None:
        self.model.eval()
        self._engine.export(output_dir, **options, **{"for_fd": True} if for_fd else {})


def _unsupported(name: str, *_: Any, **__: Any) -> NoReturn:
    raise UserError(f"ppdet_lite has no counterpart of {name}. See docs/paddledetection.md.")


# PaddleDetection's own tools import these, whatever they run.
for _name in ("TrainerCot", "Trainer_ARSL", "Trainer_DenseTeacher", "Trainer_Semi_RTDETR"):
    globals()[_name] = partial(_unsupported, _name)
    __all__ += [_name]
