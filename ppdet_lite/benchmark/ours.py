"""ppdet_lite's side of a benchmark."""

from __future__ import annotations

import json
import os
import sys
from collections import defaultdict
from functools import cache
from pathlib import Path
from typing import Any
from unittest import mock

from ppdet_lite.benchmark import probe
from ppdet_lite.benchmark.probe import Job, Measurements
from ppdet_lite.config import load_config
from ppdet_lite.config.registry import import_user_module
from ppdet_lite.paddle_api import load_paddle


def train(job: Job) -> None:
    from ppdet_lite.engine import Callback, State, Trainer

    parts: Measurements = defaultdict(float)
    is_timed = job["task"] == "step"
    measure = probe.StepTimer(job["steps"], parts) if is_timed else probe.OperationCounter()

    class AfterStep(Callback):
        def on_step_end(self, state: State) -> None:
            parts["data"] += state.data_seconds
            measure()

    if job["fake_data"]:
        _repeat_first_batch()
    config = load_config(job["config"])
    trainer = Trainer(config.override({"amp": True}) if os.environ.get("BENCHMARK_AMP") else config)
    if is_timed:
        _time_parts(trainer.model, parts)
    trainer.register_callbacks([AfterStep()])
    trainer.train(overwrite=True)


def _repeat_first_batch() -> None:
    from ppdet_lite.loader import Loader

    real_epoch = Loader.epoch

    @cache
    def repeated(loader: Loader) -> list[Any]:
        with loader:  # stops the workers
            return [next(real_epoch(loader, 0))] * len(loader)

    mock.patch.object(Loader, "epoch", lambda loader, *_, **__: iter(repeated(loader))).start()


def _time_parts(model: Any, parts: Measurements) -> None:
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


def loader(job: Job) -> Measurements:
    from ppdet_lite.engine import Trainer

    trainer = Trainer(load_config(job["config"]))
    reader = trainer.workspace.create("TrainReader")
    if reader.servers:
        from ppdet_lite.benchmark.servers import time_servers

        return time_servers(reader, trainer.dataset, trainer.model.task.columns, job)
    return probe.time_loader(reader(trainer.dataset, 0).epoch, job)


def inference(job: Job) -> Measurements:
    from ppdet_lite.engine import Trainer
    from ppdet_lite.modeling.inference import inference_context

    trainer = Trainer(load_config(job["config"]), "eval")
    trainer.load_weights(job["weights"])
    images = next(iter(trainer.workspace.create("EvalReader")(trainer.dataset, 0))).images
    with inference_context(trainer.model):  # [0] is a detector's rows, or a classifier's first row
        return probe.time_inference(lambda: trainer.model.predict(images)[0].numpy(), job)


def backbone(job: Job) -> Measurements:
    paddle = load_paddle()
    from ppdet_lite.benchmark.backbone import BackboneAndNeck
    from ppdet_lite.hardware.device import use_threads

    paddle.set_device("cpu")
    use_threads(job["threads"])
    network = BackboneAndNeck(load_config(job["config"]))
    trained = [one for one in network.parameters() if not one.stop_gradient]

    @cache
    def seeded(*shape: int) -> Any:
        return paddle.to_tensor(probe.seeded_array(shape))

    def forward() -> list[Any]:
        for parameter in trained:
            parameter.clear_gradient(False)
        return network(seeded(*job["shape"]))

    def backward(outputs: list[Any]) -> None:
        outputs = [one for one in outputs if not one.stop_gradient]
        paddle.autograd.backward(outputs, [seeded(*one.shape) for one in outputs])

    backward(outputs := forward())
    probe.save_numbers(job, "ours", outputs=outputs, gradients=[one.grad for one in trained])
    matrix = seeded(*probe.MATRIX_SHAPE)
    return probe.time_backbone(forward, backward, lambda: matrix @ matrix, job)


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
    for name in json.loads(sys.argv[1]).get("imports", ()):
        import_user_module(name)
    probe.run_task(
        step=train,
        operations=train,
        loader=loader,
        inference=inference,
        backbone=backbone,
        evaluation=evaluation,
    )
