"""ppdet_lite's side of a benchmark. Each public function is a task."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest import mock

from ppdet_lite.benchmark import probe
from ppdet_lite.benchmark.probe import Job, Measurements
from ppdet_lite.config import load_config


def _train(job: Job, after_step: Callable[[], None], parts: Any = None) -> None:
    from ppdet_lite.engine import Callback, State, Trainer
    from ppdet_lite.loader import Loader

    class AfterStep(Callback):
        def on_step_end(self, state: State) -> None:
            if parts is not None:
                parts["data"] += state.data_seconds
            after_step()

    if job["fake_data"]:
        mock.patch.object(Loader, "epoch", _repeat_first_batch(Loader.epoch)).start()
    trainer = Trainer(load_config(job["config"]))
    if parts is not None:
        _time_parts(trainer.model, parts)
    trainer.register_callbacks([AfterStep()])
    trainer.train(overwrite=True)


def _repeat_first_batch(real_epoch: Callable[..., Any]) -> Callable[..., Any]:
    def epoch(loader: Any, *_: Any, **__: Any) -> Any:
        if not hasattr(loader, "first_batch"):
            loader.first_batch = next(real_epoch(loader, 0))
            loader.close()
        return itertools.repeat(loader.first_batch, len(loader))

    return epoch


def _time_parts(model: Any, parts: Any) -> None:
    """Add each part's seconds to `parts`. The loss starts when the model's last child returns."""
    import paddle

    from ppdet_lite.engine.step import TrainStep
    from ppdet_lite.optim import ModelEMA, Optimizer

    last_return = [0.0]
    for layer in model.children():
        layer.register_forward_post_hook(lambda *_: last_return.__setitem__(0, probe.now()))

    def time(owner: Any, method: str, part: str) -> None:
        real = getattr(owner, method)

        def timed(*args: Any, **kwargs: Any) -> Any:
            start = probe.now()
            result = real(*args, **kwargs)
            if part == "loss":
                parts["forward"] += last_return[0] - start
                start = last_return[0]
            parts[part] += probe.now() - start
            return result

        setattr(owner, method, timed)

    time(model, "loss", "loss")
    time(paddle.Tensor, "backward", "backward")
    time(Optimizer, "clip_gradients", "optimizer")
    time(TrainStep, "apply", "optimizer")
    time(ModelEMA, "update", "EMA")


def step(job: Job) -> None:
    parts: Counter[str] = Counter()
    _train(job, probe.StepTimer(job["steps"], parts), parts)


def operations(job: Job) -> None:
    _train(job, probe.OperationCounter())


def loader(job: Job) -> Measurements:
    from ppdet_lite.engine import Trainer

    trainer = Trainer(load_config(job["config"]))
    batches = trainer.workspace.create("TrainReader")(trainer.dataset, 0)
    return probe.time_loader(batches.epoch, job)


def inference(job: Job) -> Measurements:
    from ppdet_lite.engine import Trainer
    from ppdet_lite.engine.network import inference_context

    trainer = Trainer(load_config(job["config"]), "eval")
    trainer.load_weights(job["weights"])
    images = next(iter(trainer.workspace.create("EvalReader")(trainer.dataset, 0))).images
    with inference_context(trainer.model):
        return probe.time_inference(lambda: trainer.model.predict(images).rows.numpy(), job)


def evaluation(job: Job) -> Measurements:
    from ppdet_lite.datasets import COCODataSet
    from ppdet_lite.metrics import COCOMetric, read_detections

    def score() -> Any:
        labels = Path(job["labels"])
        dataset = COCODataSet(
            dataset_dir=str(labels.parent), anno_path=labels.name, allow_empty=True
        )
        found = read_detections(Path(job["detections"]), dataset)
        return COCOMetric().score(dataset, found).values.values()

    return probe.time_evaluation(score)


if __name__ == "__main__":
    probe.run_task(step, operations, loader, inference, evaluation)
