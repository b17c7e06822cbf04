"""One side of `deployment.py`, run in its own process with that side's Python.

Arguments: `ours`, `ours+onednn` or PaddleDetection's folder; an export; threads; images.
Prints the detections as a line of JSON, then the times of one pass for each line that it reads.
"""

from __future__ import annotations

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


def ours(model_dir: str, threads: int, images: list[str], onednn: bool) -> Side:
    """Time one image after another, because prefetching would use a second thread."""
    from ppdet_lite.runtime import BackendOptions, Predictor

    options = BackendOptions(cpu_threads=threads, enable_mkldnn=onednn)
    predictor = Predictor.from_export(model_dir, options)
    records = [record for result in predictor.predict(images) for record in result.to_coco()]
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
        if side.startswith("ours"):
            one_pass, records = ours(*arguments, onednn=side.endswith("onednn"))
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
