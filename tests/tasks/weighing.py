"""A user's whole plug-in: a task with one number for each object, a detector and an objective.

It imports only what the manual shows. The tests copy it out of the repository, and use `--import`.
"""

import numpy as np
import paddle
from paddle import nn
from paddle.nn import functional as F

from ppdet_lite.batches import Losses, Predictions
from ppdet_lite.core.workspace import register
from ppdet_lite.engine import Objective
from ppdet_lite.metrics import Scores
from ppdet_lite.modeling import Detector, ExportTraits
from ppdet_lite.structures import Column
from ppdet_lite.tasks import Task


class KilosError:
    """The mean error of each image's best detection."""

    def score(self, dataset, detections):
        labelled = {sample.image_id: sample.objects for sample in dataset}
        errors = [
            abs(found.extra["kilos"].values[0] - labelled[found.image_id].extra["kilos"].values[0])
            for found in detections
            if len(labelled[found.image_id])
        ]
        return Scores({"kilos_error": float(np.mean(errors))})


@register
class Weighing(Task):
    columns = {"kilos": Column}
    best_metric = "kilos_error"

    def metrics(self, settings):
        return [*super().metrics(settings), KilosError()]


@register
class Scales(Detector):
    """Finds one object in each image, and weighs it."""

    __shared__ = ["num_classes"]
    export_traits = ExportTraits("YOLO")
    task = Weighing()

    def __init__(self, num_classes: int):
        super().__init__()
        self.num_classes = num_classes
        self.body = nn.Sequential(
            nn.Conv2D(3, 8, 4, stride=4), nn.Tanh(), nn.AdaptiveAvgPool2D(2), nn.Flatten()
        )
        self.head = nn.Linear(32, 5 + num_classes)

    def outputs(self, images):
        outputs = self.head(self.body(images.image))
        corners = 0.1 * outputs[:, :4] + paddle.to_tensor([0.2, 0.2, 0.8, 0.8])
        return corners * images.im_shape.flip(1).tile([1, 2]), outputs[:, 4], outputs[:, 5:]

    def loss(self, batch):
        (boxes, kilos, logits), targets = self.outputs(batch.images), batch.targets
        terms = {
            "loss_box": (boxes - targets.boxes[:, 0]).abs().mean(axis=1) / 32,
            "loss_class": F.cross_entropy(logits, targets.labels[:, 0], reduction="none"),
            "loss_kilos": (kilos - targets.extra["kilos"][:, 0]).square(),
        }
        valid = targets.valid[:, 0].astype("float32")
        return Losses({name: (term.reshape([-1]) * valid).mean() for name, term in terms.items()})

    def predict(self, images):
        boxes, kilos, logits = self.outputs(images)
        scores = F.softmax(logits)
        rows = [
            scores.argmax(axis=1, keepdim=True).astype("float32"),
            scores.max(axis=1, keepdim=True),
            boxes / images.scale_factor.flip(1).tile([1, 2]),
        ]
        counts = paddle.ones_like(kilos, "int32")
        return Predictions(paddle.concat(rows, axis=1), counts, {"kilos": kilos})


@register
class PredictBrightness(Objective):
    """Adds an auxiliary loss, through a layer of its own, whose factor decays with each update."""

    def __init__(self, model, factor: float = 1.0):
        super().__init__(model)
        self.probe = nn.Linear(32, 1)
        self.factor = factor

    def forward(self, batch):
        image = batch.images.image
        error = self.probe(self.model.body(image))[:, 0] - image.mean(axis=[1, 2, 3])
        terms = self.model.loss(batch).terms | {"loss_brightness": error.square().mean()}
        return Losses(terms, {"loss_brightness": self.factor})

    def after_update(self, state):
        self.factor *= 0.9

    def extra_state(self):
        return {"factor": self.factor}

    def load_extra_state(self, state):
        self.factor = state["factor"]
