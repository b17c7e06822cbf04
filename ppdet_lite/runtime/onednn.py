"""Test oneDNN on a model before using it.

oneDNN speeds up Paddle Inference, but on some graphs it raises, gives wrong boxes or crashes. So
the model first runs with it in a subprocess, and must give the same detections as without it.
"""

from __future__ import annotations

import logging
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

from ppdet_lite.runtime.agreement import Difference, between_detections, drawn_samples
from ppdet_lite.runtime.backends import BackendOptions
from ppdet_lite.runtime.export_folder import graph_path
from ppdet_lite.runtime.exported import ExportedNetwork
from ppdet_lite.runtime.manifest import Manifest

logger = logging.getLogger(__name__)

_TRIAL = f"import sys; from {__name__} import trial; sys.exit(trial(sys.argv[1]))"


def disable_onednn_if_unsafe(folder: Path, options: BackendOptions) -> BackendOptions:
    if not options.enable_mkldnn:
        return options
    Manifest.read(folder)  # a wrong folder should not be blamed on oneDNN
    if graph_path(folder).suffix == ".onnx":
        return options
    run = subprocess.run([sys.executable, "-c", _TRIAL, str(folder)], capture_output=True)
    if run.returncode == 0:
        return options
    logger.warning(
        "In a trial with oneDNN this model did not show the same boxes, so it runs without. "
        "An export with --format onnx is the fast way on a CPU."
    )
    return replace(options, enable_mkldnn=False)


def trial(folder: str) -> int:
    """The exit status of the trial: 0 if oneDNN changes nothing."""
    plain, fast = (
        ExportedNetwork(Path(folder), BackendOptions(enable_mkldnn=on)) for on in (False, True)
    )
    samples, pipeline = drawn_samples(), plain.manifest.pipeline()
    batches = pipeline(samples[:1]), pipeline(samples[1:])
    pairs = (pair for batch in batches for pair in zip(plain(batch), fast(batch), strict=True))
    difference = Difference.largest(between_detections(*pair) for pair in pairs)
    return 0 if difference.compared and difference.is_small else 1
