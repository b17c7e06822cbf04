"""One side of `deployment.py`, run in its own process with that side's Python.

Arguments: the kind of side; an export; threads; images. The kind is a key of `_BACKENDS`,
PaddleDetection's folder, or `weights`, which takes a JSON list of flags in place of the export.
Prints the detections as a line of JSON, then the times of one pass for each line that it reads.
"""

from __future__ import annotations

import argparse
import contextlib
import io
import json
import sys
import tempfile
import time
import types
from collections.abc import Callable
from pathlib import Path
from typing import Any

import cv2

Side = tuple[Callable[[], object], list[dict[str, Any]]]

_BACKENDS: dict[str, dict[str, Any]] = {
    "plain": {},
    "onednn": {"enable_mkldnn": True},
    "openvino": {"run_mode": "openvino"},
}


def from_weights(flags: list[str], threads: int) -> Any:
    """The predictor that `infer` builds from these flags."""
    from ppdet_lite.cli import infer, options
    from ppdet_lite.jobs.predictors import load_predictor

    parser = argparse.ArgumentParser()
    parser.set_defaults(command="infer")
    infer.add_arguments(parser)
    return load_predictor(
        options.config_from(parser.parse_args([*flags, f"compute_threads={threads}"]))
    )


def ours(model: str, threads: int, images: list[str], kind: str) -> Side:
    """Time one image after another, because prefetching would use a second thread."""
    from ppdet_lite.runtime import BackendOptions, Predictor

    if kind == "weights":
        predictor = from_weights(json.loads(model), threads)
    else:
        predictor = Predictor.from_export(model, BackendOptions("cpu", threads, **_BACKENDS[kind]))
    # In 0.1.0 `detections` were not clipped.
    found = [getattr(one, "unclipped", one.detections) for one in predictor.predict(images)]
    records = [
        {"image_id": one.image_id, "score": score, "bbox": [x1, y1, x2 - x1, y2 - y1]}
        for one in found
        for score, (x1, y1, x2, y2) in zip(one.scores.tolist(), one.boxes.tolist(), strict=True)
    ]
    return lambda: [predictor(image).detections for image in images], records


def load_patched_script(checkout: Path) -> types.ModuleType:
    """PaddleDetection's deploy script, patched to run on Paddle 3.3."""
    import paddle
    from paddle import inference

    paddle.enable_static()
    path = checkout / "deploy/python/infer.py"
    sys.path.insert(0, str(path.parent))
    script = types.ModuleType("infer")
    script.__file__ = str(path)
    without_typo = path.read_text(encoding="utf-8").replace(" bbox: [", " bbox = lambda box: [")
    without_typo = without_typo.replace("'bbox': bbox,", "'bbox': bbox(box),")
    exec(compile(without_typo, path, "exec"), vars(script))
    inference.Config.enable_memory_optim = lambda config: None

    def create_without_onednn(config: Any) -> Any:
        config.disable_mkldnn()
        return inference.create_predictor(config)

    script.create_predictor = create_without_onednn
    script.FLAGS = script.argsparser().parse_args(["--model_dir", "unused"])
    return script


def theirs(model_dir: str, threads: int, images: list[str], checkout: Path) -> Side:
    script = load_patched_script(checkout)
    with tempfile.TemporaryDirectory() as scratch:
        detector = script.Detector(model_dir, cpu_threads=threads, output_dir=scratch)
        detector.predict_image(images, visual=False, save_results=True)
        saved = Path(scratch, "bbox.json")
        records = json.loads(saved.read_text()) if saved.exists() else []
    return lambda: detector.predict_image(images, visual=False), records


def main(side: str, model_dir: str, threads: str, *images: str) -> None:
    cv2.setNumThreads(int(threads))
    arguments = model_dir, int(threads), list(images)
    replies = sys.stdout
    with contextlib.redirect_stdout(io.StringIO()):
        if side in (*_BACKENDS, "weights"):
            one_pass, records = ours(*arguments, kind=side)
        else:
            one_pass, records = theirs(*arguments, checkout=Path(side))
        print(json.dumps(records), file=replies, flush=True)
        for _ in sys.stdin:
            wall, cpu = time.perf_counter(), time.process_time()
            one_pass()
            times = time.perf_counter() - wall, time.process_time() - cpu
            print(json.dumps(times), file=replies, flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
