"""A config's backbone and neck alone, and the files from which PyTorch runs the same network."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

import numpy as np
from paddle import Tensor, nn

from ppdet_lite.benchmark import probe
from ppdet_lite.benchmark.recording import Recorder
from ppdet_lite.config import Config, Workspace, dump_yaml
from ppdet_lite.config.checks import check_config
from ppdet_lite.errors import UserError
from ppdet_lite.hardware.device import seeded
from ppdet_lite.machine import default_compute_threads
from ppdet_lite.modeling.transformers.layers import MultiHeadAttention


class BackboneAndNeck(nn.Layer):
    """In training mode, with seeded weights and without dropout."""

    def __init__(self, config: Config) -> None:
        super().__init__()
        config = check_config(Workspace(config), ("TrainReader",))
        config = config.override({"num_classes": config.get("num_classes") or 1})
        with seeded(0):
            model = Workspace(config).create(config["architecture"])
        if not hasattr(model, "backbone"):
            raise UserError(f"{type(model).__name__} has no backbone to time.")
        self.backbone, self.neck = model.backbone, getattr(model, "neck", None) or nn.Identity()
        for layer in self.sublayers():
            if isinstance(layer, nn.Dropout | MultiHeadAttention):
                layer.training = False

    def forward(self, image: Tensor) -> list[Tensor]:
        return self.neck(self.backbone(image))


def write_network(folder: Path, config: Config, size: int) -> dict[str, Any]:
    """Write the config and the recording of its network. Return the keys to add to the job."""
    shape = [config.get("TrainReader", {}).get("batch_size", 1), 3, size, size]
    # The sides get another image, so they disagree if the recording took a result for a constant.
    recorder = Recorder(BackboneAndNeck(config), -probe.seeded_array(shape))
    (folder / "benchmark.yml").write_text(dump_yaml(config), encoding="utf-8")
    (folder / "recording.json").write_text(json.dumps(recorder.recording))
    np.savez(folder / "arrays.npz", **recorder.arrays)
    return {
        "config": str(folder / "benchmark.yml"),
        "folder": str(folder),
        "shape": shape,
        "flops": recorder.flops,
        "threads": config.get("compute_threads") or default_compute_threads(),
    }


def differences(folder: Path) -> dict[str, float]:
    """How far our outputs and gradients are from PyTorch's, relative to the norm of those."""
    with np.load(folder / "ours.npz") as ours, np.load(folder / "pytorch.npz") as theirs:
        norm = np.linalg.norm
        return {key: float(norm(ours[key] - theirs[key]) / norm(theirs[key])) for key in theirs}
