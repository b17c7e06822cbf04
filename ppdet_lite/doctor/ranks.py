"""Train on two ranks through Paddle's launcher. Each rank runs this module."""

from __future__ import annotations

import hashlib
import json
import os
import subprocess
import sys
from pathlib import Path
from typing import Any

from ppdet_lite.doctor.checks import Outcome, Setup
from ppdet_lite.doctor.models import RandomModel, small_config
from ppdet_lite.doctor.training import Steps, flatten
from ppdet_lite.hardware.device import gpu_count
from ppdet_lite.weights import model_arrays

_LOG_CHARACTERS = 3500


def train_on_two_ranks(setup: Setup, name: str) -> Outcome:
    on_gpu = setup.device == "gpu"
    if on_gpu and gpu_count() < 2:
        return Outcome("skipped", "needs two GPUs")
    if sys.platform != "linux":
        return Outcome("skipped", "needs Linux")
    small_config(setup, name)  # draws the images before the ranks read them
    status = _launch(setup, name)
    files = sorted(setup.folder.glob("rank*.json"))
    if status or len(files) < 2:
        return Outcome("failed", f"the launcher ended with status {status}")
    first, second = (json.loads(file.read_text()) for file in files)
    if fault := first["fault"]:
        return Outcome("failed", fault)
    if first["weights"] != second["weights"]:
        return Outcome("failed", "the ranks end with different weights")
    if first["images"] == second["images"]:
        return Outcome("failed", "both ranks train on the same images")
    means = "NCCL and SyncBN" if on_gpu else "gloo, since a CPU has no NCCL or SyncBN"
    return Outcome("ok", f"two ranks end with equal weights, with {means}", first["speed"])


def _launch(setup: Setup, name: str) -> int:
    """Print the ranks' logs. The launcher's own may list every environment variable."""
    gpus = os.environ.get("CUDA_VISIBLE_DEVICES", "0,1").split(",")[:2]
    visible = ",".join(gpus) if setup.device == "gpu" else "-1,-1"  # it needs an entry for each
    variables = os.environ | {"CUDA_VISIBLE_DEVICES": visible, "GLOO_SOCKET_IFNAME": "lo"}
    launcher = [sys.executable, "-m", "paddle.distributed.launch", "--host", "127.0.0.1"]
    options = ["--nproc_per_node", "2", "--log_dir", "logs"]
    command = [*launcher, *options, sys.executable, "-u", "-m", __name__, setup.device, name]
    finished = subprocess.run(command, cwd=setup.folder, env=variables, capture_output=True)
    logs = {file.name: file.read_bytes() for file in sorted(setup.folder.glob("logs/workerlog.*"))}
    for title, log in (logs or {"launcher": finished.stderr}).items():
        print(f"--- {title}\n{log.decode(errors='replace')[-_LOG_CHARACTERS:]}")
    return finished.returncode


def _train_one_rank(device: Any, name: str) -> None:
    setup = Setup(device, Path.cwd())
    changes = {"norm_type": "sync_bn", "amp": "auto", "use_ema": False}
    length = {"TrainDataset.repeat": 8 if device == "gpu" else 1}
    tested = RandomModel(small_config(setup, name, changes | length))
    tested.trainer.register_callbacks([steps := Steps()])
    tested.trainer.train()
    result = {
        "fault": steps.fault(),
        "weights": hashlib.sha256(flatten(model_arrays(tested.model)).tobytes()).hexdigest(),
        "images": [image_ids for _, _, image_ids in steps.order],
        "speed": steps.images_per_second(),
    }
    (setup.folder / f"rank{tested.hardware.strategy.rank}.json").write_text(json.dumps(result))


if __name__ == "__main__":
    _train_one_rank(*sys.argv[1:])
