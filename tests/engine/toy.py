"""A detector and a data set so small that a whole run takes a fraction of a second.

Commands load it with `--import tests/engine/toy.py`.
"""

import json
from pathlib import Path

import numpy as np
import paddle
from paddle import nn
from paddle.nn import functional as F
from PIL import Image

from ppdet_lite.batches import Losses, Predictions
from ppdet_lite.config import register
from ppdet_lite.modeling.detector import Detector, ExportTraits

SIZE = 32
COLOURS = {"red": (230, 30, 30), "blue": (30, 30, 230)}

CONFIG = """\
architecture: Toy
Toy: {{}}
save_dir: {save_dir}
epoch: 3
log_iter: 2
plot_results: false
eval_report: false
use_ema: true
worker_num: 0
compute_threads: 1
TrainDataset: {{name: COCODataSet, dataset_dir: {data}, anno_path: train.json, allow_empty: true}}
EvalDataset: {{name: COCODataSet, dataset_dir: {data}, anno_path: val.json, allow_empty: true}}
LearningRate:
  base_lr: 0.01
  schedulers: [{{name: CosineDecay}}, {{name: LinearWarmup, steps: 2}}]
OptimizerBuilder:
  clip_grad_by_norm: 5
  optimizer: {{type: AdamW}}
TrainReader:
  batch_size: 4
  sample_transforms: [Decode: {{}}, RandomFlip: {{}}, RandomDistort: {{}}]
  batch_transforms:
    - BatchRandomResize: {{target_size: [32, 48], keep_ratio: false}}
    - NormalizeImage: {{}}
    - Permute: {{}}
EvalReader:
  batch_size: 2
  sample_transforms: &prepare
    - Decode: {{}}
    - Resize: {{target_size: [32, 32], keep_ratio: false}}
    - NormalizeImage: {{}}
    - Permute: {{}}
TestReader: {{sample_transforms: *prepare}}
"""


@register
class Toy(Detector):
    """Finds one object an image. If `plain`, it has neither batch statistics nor randomness."""

    __shared__ = ("num_classes",)
    export_traits = ExportTraits("YOLO")

    def __init__(self, num_classes: int = 2, plain: bool = False, width: int = 8):
        super().__init__()
        self.num_classes = num_classes
        self.plain = plain
        self.backbone = nn.Sequential(
            ("conv", nn.Conv2D(3, width, 4, stride=4, bias_attr=False)),
            ("norm", nn.Identity() if plain else nn.BatchNorm2D(width)),
            ("act", nn.Tanh()),
            ("pool", nn.AdaptiveAvgPool2D(4)),
            ("flat", nn.Flatten()),
            ("drop", nn.Identity() if plain else nn.Dropout(0.1)),
        )
        self.box_head = nn.Linear(16 * width, 4)
        self.class_head = nn.Linear(16 * width, num_classes)

    def _outputs(self, images):
        features = self.backbone(images.image)
        corners = 0.1 * self.box_head(features) + paddle.to_tensor([0.2, 0.2, 0.8, 0.8])
        return corners * images.im_shape.flip(1).tile([1, 2]), self.class_head(features)

    def loss(self, batch):
        boxes, logits = self._outputs(batch.images)
        valid = batch.targets.valid[:, 0].astype("float32")
        box_error = (boxes - batch.targets.boxes[:, 0]).abs().mean(axis=1) / SIZE
        class_error = F.cross_entropy(logits, batch.targets.labels[:, 0], reduction="none")
        normalizer = 1.0 if self.plain else batch.mean_over_ranks(valid.mean()).clip(min=0.1)
        terms = {"loss_box": box_error, "loss_class": class_error.reshape([-1])}
        return Losses({name: (term * valid).mean() / normalizer for name, term in terms.items()})

    def predict(self, images):
        boxes, logits = self._outputs(images)
        scores = F.softmax(logits)
        rows = [
            scores.argmax(axis=1, keepdim=True).astype("float32"),
            scores.max(axis=1, keepdim=True),
            boxes / images.scale_factor.flip(1).tile([1, 2]),
        ]
        return Predictions(paddle.concat(rows, axis=1), paddle.ones_like(boxes[:, 0], "int32"))


def write_split(folder: Path, split: str, count: int, empty=()):
    """Images `<split>_<n>.png` of one coloured rectangle each, except those in `empty`."""
    folder.mkdir(parents=True, exist_ok=True)
    rng = np.random.default_rng(list(split.encode()))
    images, annotations = [], []
    for n in range(count):
        pixels = rng.integers(100, 140, (SIZE, SIZE, 3), dtype=np.uint8)
        x, y, width, height = *rng.integers(2, 10, 2).tolist(), *rng.integers(16, 22, 2).tolist()
        if n not in empty:
            pixels[y : y + height, x : x + width] = list(COLOURS.values())[n % 2]
            box = {"bbox": [x, y, width, height], "area": width * height, "iscrowd": 0}
            annotations.append({"id": n + 1, "image_id": n + 1, "category_id": n % 2 + 1} | box)
        Image.fromarray(pixels).save(folder / f"{split}_{n}.png")
        images.append({"id": n + 1, "file_name": f"{split}_{n}.png", "width": SIZE, "height": SIZE})
    categories = [{"id": n, "name": name} for n, name in enumerate(COLOURS, start=1)]
    labels = {"images": images, "annotations": annotations, "categories": categories}
    (folder / f"{split}.json").write_text(json.dumps(labels))


def write_project(folder: Path) -> Path:
    """`toy.yml`, with 16 training images (4 steps an epoch) and 7 to evaluate on."""
    write_split(folder / "data", "train", 16)
    write_split(folder / "data", "val", 7)
    paths = {"data": folder / "data", "save_dir": folder / "output"}
    text = CONFIG.format(**{key: json.dumps(str(path)) for key, path in paths.items()})
    (folder / "toy.yml").write_text(text)
    return folder / "toy.yml"
