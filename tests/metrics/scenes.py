"""Small labelled scenes and noisy detections of them."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ppdet_lite.columns import Masks
from ppdet_lite.structures import Category, Detections, Objects, Sample
from ppdet_lite.tasks import InstanceSegmentation, Task

SIZE = (300, 400)


@dataclass
class Scenes:
    samples: list
    classes: tuple = (Category(0, "cat"), Category(7, "dog"), Category(9, "eel"))
    source: Path = Path("labels.json")

    def __len__(self):
        return len(self.samples)

    def __getitem__(self, index):
        return self.samples[index]

    def with_columns(self, columns):
        return self

    def stated_id(self, image_id):
        return image_id


def scene(boxes, labels, image_id=1, **columns):
    return Sample(image_id, Path(f"{image_id}.jpg"), SIZE, Objects.of(boxes, labels, **columns))


def box_records(detections, *more):
    return [record for one in detections for record in Task().records(one, *more)["bbox.json"]]


def mask_records(detections, classes):
    files = (InstanceSegmentation().records(one, classes) for one in detections)
    return [record for records in files for record in records["mask.json"]]


def masked(segmentations):
    return {"masks": Masks.of(segmentations)}


def found(boxes, scores, labels, image_id=1, masks=None):
    boxes = np.array(boxes, np.float32).reshape(-1, 4)
    extra = {} if masks is None else masked(masks)
    return Detections(image_id, boxes, np.array(scores, np.float32), np.array(labels, int), extra)


def random_boxes(rng, count):
    corner = rng.uniform(0, 150, (count, 2))
    return np.hstack([corner, corner + np.exp(rng.uniform(2, 5, (count, 1)) - np.array([0, 0.1]))])


def random_scenes(seed, images=12, detections=20, classes=3, most_objects=9):
    """Has crowds, difficult objects, images without objects, tied scores and unordered ids."""
    rng = np.random.default_rng(seed)
    samples, results = [], []
    for image_id in (rng.permutation(images) * 3).tolist():
        count = rng.integers(most_objects + 1)
        boxes, labels = random_boxes(rng, count), rng.integers(classes, size=count)
        flags = {"crowd": rng.random(count) < 0.1, "difficult": rng.random(count) < 0.2}
        samples.append(scene(boxes, labels, image_id, **flags))
        guesses, names = random_boxes(rng, detections), rng.integers(classes, size=detections)
        if count:
            near = rng.integers(count, size=detections // 2)
            guesses[: len(near)] = boxes[near] + rng.normal(0, 3, (len(near), 4))
            names[: len(near)] = labels[near]
        scores = rng.random(detections).round(2)
        order = np.argsort(-scores)
        results.append(found(guesses[order], scores[order], names[order], image_id))
    return Scenes(samples, tuple(Category(2 * i, f"c{i}") for i in range(classes))), results
