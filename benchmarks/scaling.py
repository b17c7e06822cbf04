"""How start-up, a step, evaluation and the workers' memory grow from 10,000 to 100,000 images.

python -m benchmarks.scaling
"""

from __future__ import annotations

import json
import logging
import multiprocessing
import statistics
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import psutil
from PIL import Image

from ppdet_lite.benchmark.inputs import write_scenes
from ppdet_lite.config import load_config
from ppdet_lite.engine import Callback, State, StopTraining, Trainer
from ppdet_lite.metrics import COCOMetric, read_detections

SIZES, STEPS = (10_000, 100_000), 60


class Recorder(Callback):
    def __init__(self) -> None:
        self.created = time.perf_counter()
        self.results: dict[str, float] = {}
        self.steps: list[float] = []

    def on_step_end(self, state: State) -> None:
        self.results.setdefault("time to the first step, s", time.perf_counter() - self.created)
        self.steps.append(state.step_seconds)
        if state.step == STEPS:
            own = [worker.memory_full_info().uss for worker in psutil.Process().children()]
            self.results["step, ms"] = 1000 * statistics.median(self.steps)
            self.results["unshared memory per worker, MiB"] = max(own) / 2**20
            raise StopTraining("measured")


def write_data(folder: Path, images: int) -> None:
    """Each image is a hard link to one of four files."""
    labels, _ = write_scenes(folder, images, detections_each=20)
    labelled = json.loads(labels.read_text())
    rng = np.random.default_rng(0)
    for number in range(4):
        noise = Image.fromarray(rng.integers(0, 255, (12, 16, 3), dtype=np.uint8))
        noise.resize((640, 480), Image.Resampling.BICUBIC).save(folder / f"source{number}.jpg")
    for image in labelled["images"]:
        image["file_name"] = f"{image['id']}.jpg"
        (folder / image["file_name"]).hardlink_to(folder / f"source{image['id'] % 4}.jpg")
    labels.write_text(json.dumps(labelled))


def measure(folder: Path) -> dict[str, float]:
    logging.getLogger("ppdet_lite").setLevel(logging.ERROR)
    data = {"dataset_dir": str(folder), "anno_path": "labels.json", "image_dir": "."}
    changes = {"TrainDataset": data, "save_dir": str(folder), "worker_num": 2}
    recorder = Recorder()
    trainer = Trainer(load_config("shapes").override(changes | {"plot_results": False}))
    trainer.register_callbacks([recorder])
    trainer.train()
    start = time.perf_counter()
    COCOMetric().score(
        trainer.dataset, read_detections(folder / "detections.json", trainer.dataset)
    )
    return recorder.results | {"scoring 20 detections per image, s": time.perf_counter() - start}


def main() -> None:
    results = []
    for images in SIZES:
        with tempfile.TemporaryDirectory() as folder:
            write_data(Path(folder), images)
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
                results.append(fresh.submit(measure, Path(folder)).result())
    print(f"{'images':36}" + "".join(f"{size:>10,}" for size in SIZES))
    for name, small in results[0].items():
        print(f"{name:36}{small:10.1f}{results[1][name]:10.1f}  ({results[1][name] / small:.1f}x)")


if __name__ == "__main__":
    main()
