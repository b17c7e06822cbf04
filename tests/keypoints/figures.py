"""Pictures of figures with three keypoints, and small pose models.

A figure is a grey box. Its `top` is a blue dot, its own left is red, and its right is green. As a
person's does, the left lies on the picture's right. A mirror image has the same colours on the
other sides, so only a dot's place tells its name.
"""

import json

import numpy as np
import paddle
from PIL import Image

from ppdet_lite.batches import Predictions
from ppdet_lite.columns import Skeleton
from ppdet_lite.config import register
from ppdet_lite.tasks import PoseEstimation
from tests.engine import toy
from tests.jobs.commands import QUICK
from tests.zoo import families  # noqa: F401  Registers PatchBackbone.

NAMES = ("top", "left_foot", "right_foot")
SKELETON = Skeleton(NAMES, ((1, 2),), (0.1, 0.2, 0.2), ((0, 1), (0, 2)))
PLACES = np.array([[0.5, 0.2], [0.8, 0.8], [0.2, 0.8]])  # as fractions of the box
COLOURS = ((0, 0, 255), (255, 0, 0), (0, 255, 0))
TOP_DOWN = (
    *QUICK,
    "pretrain_weights=",
    "TopDownHRNet={backbone: {name: PatchBackbone, strides: [4]}, width: 8}",
    "trainsize=[24,32]",
    "epoch=2",
)


def points_in(box):
    x, y, width, height = box
    return np.column_stack([np.rint(PLACES * (width, height)) + np.array([x, y]), [2, 2, 1]])


def category(names=NAMES):
    return {"keypoints": list(names), "skeleton": [[1, 2], [1, 3]], "sigmas": [0.1, 0.2, 0.2]}


def write_figures(folder, counts=(("train", 6), ("val", 3))):
    """Each 96 x 64 image has two figures, and a box without keypoints."""
    folder.mkdir()
    rng = np.random.default_rng(0)
    for split, count in counts:
        images, annotations = [], []
        for n in range(1, count + 1):
            pixels = rng.integers(0, 60, (64, 96, 3), dtype=np.uint8)
            boxes = [
                [left + int(rng.integers(8)), int(rng.integers(2, 12)), 25, 40] for left in (2, 40)
            ]
            for box in [*boxes, [80, 20, 12, 20]]:
                x, y, width, height = box
                pixels[y : y + height, x : x + width] = 128
                points = points_in(box).astype(int) * (box in boxes)
                for (x, y, visibility), colour in zip(points, COLOURS, strict=True):
                    if visibility:
                        pixels[y - 2 : y + 3, x - 2 : x + 3] = colour
                record = {"id": len(annotations) + 1, "image_id": n, "category_id": 1, "bbox": box}
                record |= {
                    "area": width * height,
                    "iscrowd": 0,
                    "num_keypoints": 3 * (box in boxes),
                }
                annotations.append(record | {"keypoints": points.ravel().tolist()})
            Image.fromarray(pixels).save(folder / f"{split}_{n}.png")
            images.append({"id": n, "file_name": f"{split}_{n}.png", "width": 96, "height": 64})
        categories = [{"id": 1, "name": "figure", **category()}]
        labels = {
            "info": {},
            "images": images,
            "annotations": annotations,
            "categories": categories,
        }
        (folder / f"{split}.json").write_text(json.dumps(labels))
    return folder


@register
class ToyWithKeypoints(toy.Toy):
    """Its keypoints are at their usual places in its box. It is unsure of the last."""

    __shared__ = ("num_classes", "skeleton")

    def __init__(self, num_classes: int = 2, skeleton: Skeleton | None = None):
        super().__init__(num_classes)
        self.task = PoseEstimation(skeleton or SKELETON)

    def loss(self, batch):
        assert batch.targets.extra["keypoints"].shape[2:] == [len(self.task.skeleton), 3]
        return super().loss(batch)

    def predict(self, images):
        found = toy.Toy.predict(self, images)
        low, high = found.rows[:, 2:4].unsqueeze(1), found.rows[:, 4:].unsqueeze(1)
        points = low + (high - low) * paddle.to_tensor(PLACES.tolist())
        scores = paddle.ones_like(points[..., :1]) * paddle.to_tensor([[0.9], [0.6], [0.1]])
        return Predictions(
            found.rows, found.counts, {"keypoints": paddle.concat([points, scores], 2)}
        )
