"""PaddleDetection's side of a benchmark: a script for its Python, run in its checkout."""

from __future__ import annotations

import os
import sys
from typing import TYPE_CHECKING, Any, NoReturn

if TYPE_CHECKING:
    from ppdet_lite.benchmark import probe
else:
    import probe


def _refuse_download(url: str, *_: Any, **__: Any) -> NoReturn:
    raise SystemExit(f"PaddleDetection wants to download {url}. Give the benchmark local data.")


def _trainer(job: probe.Job, mode: str, **changes: Any) -> Any:
    import paddle
    from ppdet.core.workspace import load_config
    from ppdet.engine import Trainer
    from ppdet.utils import download

    download._download = _refuse_download
    config = load_config(job["config"])
    if os.environ.get("BENCHMARK_TUNED"):
        paddle.base.core.set_num_threads(job["threads"])
        config.update(worker_num=job["workers"])
    config.update(changes, use_gpu=paddle.get_device() != "cpu")
    return Trainer(config, mode=mode)


def train(job: probe.Job) -> None:
    measure = probe.StepTimer(job["steps"]) if job["task"] == "step" else probe.OperationCounter()
    trainer = _trainer(job, "train")
    from ppdet.engine.callbacks import Callback

    callback = Callback(trainer)
    callback.on_step_end = lambda status: measure()
    trainer.register_callbacks([callback])
    trainer.train()


def loader(job: probe.Job) -> probe.Measurements:
    batches = _trainer(job, "train", worker_num=0).loader
    return probe.time_loader(lambda epoch: batches, job)


def inference(job: probe.Job) -> probe.Measurements:
    import paddle

    trainer = _trainer(job, "eval", worker_num=0)
    trainer.load_weights(job["weights"])
    batch = next(iter(trainer.loader))
    trainer.model.eval()
    with paddle.no_grad():
        return probe.time_inference(lambda: trainer.model(batch)["bbox"].numpy(), job)


def evaluation(job: probe.Job) -> probe.Measurements:
    from ppdet.metrics.coco_utils import cocoapi_eval

    return probe.time_evaluation(
        lambda: cocoapi_eval(job["detections"], "bbox", anno_file=job["labels"])
    )


if __name__ == "__main__":
    sys.path.insert(0, os.curdir)
    probe.run_task(
        step=train, operations=train, loader=loader, inference=inference, evaluation=evaluation
    )
