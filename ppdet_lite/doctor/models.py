"""Bundled models on small drawn images, with random weights that behave like trained ones."""

from __future__ import annotations

import math
import shutil
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from paddle import Tensor, nn

from ppdet_lite.config import Config, load_config
from ppdet_lite.datasets.completeness import require_columns
from ppdet_lite.datasets.shapes import draw_split
from ppdet_lite.doctor.checks import Setup
from ppdet_lite.engine import Trainer
from ppdet_lite.hardware.device import Hardware
from ppdet_lite.loader.device import to_device
from ppdet_lite.objectives.base import with_total
from ppdet_lite.structures import Detections, Sample
from ppdet_lite.transforms import read_sample
from ppdet_lite.weights import Weights, load_strictly

IMAGES = 8
SIDE = 160

_FEW_ROIS = {
    "RPNHead.train_proposal.post_nms_top_n": 12,
    "RPNHead.test_proposal.post_nms_top_n": 24,
    "BBoxAssigner.batch_size_per_im": 64,  # so many that all are taken, whatever their order
    "MultiClassNMS.keep_top_k": 40,
}
NO_RANDOMNESS = {
    "RPNHead.rpn_target_assign.use_random": False,
    "BBoxAssigner.use_random": False,
    "DETRTransformer.dropout": 0,
    "PPYOLOTinyFPN.keep_prob": 1,
    "Classifier.dropout": 0,
}
"""A GPU draws other random numbers than the CPU does from the same seed."""


def small_config(
    setup: Setup, name: str, changes: Mapping[str, Any] = {}, side: int = SIDE
) -> Config:
    """A bundled config on drawn images. `changes` to a section that it lacks are left out."""
    if not (setup.folder / "train.json").exists():
        draw_split(setup.folder, "train", IMAGES)
    config = load_config(name)
    data = {"dataset_dir": str(setup.folder), "anno_path": "train.json", "image_dir": "train"}
    if config["architecture"] == "Classifier":
        data = {"dataset_dir": str(_class_folders(setup.folder)), "split": "all"}
    resize = {"Resize": {"target_size": [side, side], "keep_ratio": False}}
    transforms = [{"Decode": {}}, resize, {"NormalizeImage": {}}, {"Permute": {}}]
    reader = {"batch_size": 2, "sample_transforms": transforms, "batch_transforms": []}
    settings = {
        **dict.fromkeys(("TrainDataset", "EvalDataset"), data),
        **dict.fromkeys(("TrainReader", "EvalReader", "TestReader"), reader),
        **({"eval_size": [side, side]} if "eval_size" in config else {}),
        "class_names": None,
        "use_gpu": setup.device == "gpu",
        "amp": False,
        "worker_num": 0,
        "epoch": 2,
        "LearningRate.base_lr": 1e-4,
        "save_dir": str(setup.folder / "run"),
        "plot_results": False,
    }
    changes = {
        key: value
        for key, value in {**_FEW_ROIS, **changes}.items()
        if "." not in key or key.partition(".")[0] in config
    }
    return config.override(settings).override(changes)


def _class_folders(folder: Path) -> Path:
    """The drawn images, divided among three classes."""
    for number, image in enumerate(sorted(folder.glob("train/*.jpg"))):
        (target := folder / "classes" / str(number % 3)).mkdir(parents=True, exist_ok=True)
        shutil.copy(image, target)
    return folder / "classes"


class RandomModel:
    """A config's model on that config's device.

    A new model gives all boxes the same score and many layers no gradient, so its weights are
    drawn again, and its batch statistics are measured on some images.
    """

    def __init__(self, config: Config, weights: Mapping[str, NDArray[Any]] | None = None) -> None:
        self.trainer = Trainer(config)
        self.hardware = Hardware(self.trainer.settings, self.trainer.cfg)
        self.model = self.trainer.model
        dataset = require_columns(self.trainer.dataset, self.model.task.columns)
        self.samples = [read_sample(sample) for sample in dataset]
        if weights:
            self.load(weights)
        else:
            self._draw_weights()

    def load(self, weights: Mapping[str, NDArray[Any]]) -> None:
        with self.hardware.in_use():
            load_strictly(self.model, Weights(dict(weights)))

    def detect(self, samples: Sequence[Sample]) -> list[Detections]:
        return [result.unclipped for result in self.trainer.predictor().predict(samples)]

    def losses(self, samples: Sequence[Sample], epoch: int) -> dict[str, Tensor]:
        """The terms and their sum `loss`, in training mode. Call this in `hardware.in_use`."""
        pipeline = self.trainer.workspace.create("TrainReader").pipeline
        batch = to_device(pipeline(samples))._replace(epoch=epoch)
        self.model.train()
        return with_total(self.model.loss(batch), {})

    def _draw_weights(self) -> None:
        rng = np.random.default_rng(0)
        with self.hardware.in_use(), ExitStack() as hooks:
            for layer in self.model.sublayers():
                if isinstance(layer, nn.BatchNorm2D):
                    hooks.callback(_prepare_norm(layer, rng).remove)
            for name, tensor in self.model.named_parameters():
                if tensor.ndim > 1 and not tensor.stop_gradient:
                    fan_in = tensor.shape[0] if tensor.ndim == 2 else math.prod(tensor.shape[1:])
                    gain = 0.1 if "delta" in name else 1  # keeps an R-CNN's boxes in the image
                    tensor.set_value(_noise(rng, tensor.shape, gain / math.sqrt(fan_in)))
            self.detect(self.samples[:2])


def _noise(rng: np.random.Generator, shape: Sequence[int], deviation: float) -> NDArray[np.float32]:
    return rng.standard_normal(shape, np.float32) * np.float32(deviation)


def _prepare_norm(norm: Any, rng: np.random.Generator) -> Any:
    """Most outputs will pass ReLU, so that rounding errors do not grow with depth."""
    norm.weight.set_value(_noise(rng, norm.weight.shape, 0.05) + 0.5)
    norm.bias.set_value(_noise(rng, norm.bias.shape, 0.05) + 0.7)
    return norm.register_forward_pre_hook(_set_statistics)


def _set_statistics(norm: Any, inputs: Sequence[Tensor]) -> None:
    values = inputs[0].astype("float32").numpy()
    norm._mean.set_value(values.mean(axis=(0, 2, 3)))
    norm._variance.set_value(values.var(axis=(0, 2, 3)) + np.float32(0.01))
