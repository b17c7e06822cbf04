"""Images whose class is their colour, and a tiny backbone that can learn it."""

import numpy as np
from PIL import Image

import ppdet_lite.modeling  # noqa: F401  Loads Paddle.

# isort: split
from paddle import nn

from ppdet_lite.config import register
from ppdet_lite.modeling import ShapeSpec
from ppdet_lite.modeling.layers import ConvNorm

COLOURS = {"<blue>": (30, 30, 220), "green": (30, 220, 30), "red": (220, 30, 30)}
QUICK = {"eval_size": [16, 16], "worker_num": 0, "plot_results": False, "compute_threads": 1}
CLASSIFIER = {
    **QUICK,
    "Classifier.backbone": "OneConv",
    "LearningRate.base_lr": 0.1,
    "TrainReader.sample_transforms": ["RandomResizedCrop", "RandomFlip", "NormalizeImage"],
}
MOCO = {**QUICK, "Encoder.backbone": "OneConv", "MoCo.dim": 4}


@register
class OneConv(nn.Layer):
    out_shape = [ShapeSpec(8, 2)]

    def __init__(self):
        super().__init__()
        self.conv = ConvNorm(3, 8, 3, 2, act="relu")

    def forward(self, image):
        return [self.conv(image)]


def write_image(path, colour=(128, 128, 128)):
    rng = np.random.default_rng(list(str(path.parts[-3:]).encode()))
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray((rng.integers(-30, 30, (40, 56, 3)) + colour).astype(np.uint8)).save(path)
    return path


def write_classes(folder, count):
    for name, colour in COLOURS.items():
        for number in range(count):
            write_image(folder / name / f"{number}.png", colour)
    return folder
