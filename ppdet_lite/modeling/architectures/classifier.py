"""Models of whole images: a backbone's pooled features, and a linear classifier on them."""

from __future__ import annotations

from typing import Annotated, Any

import paddle.nn.functional as F
from paddle import Tensor, nn
from paddle.nn.initializer import Normal

from ppdet_lite.batches import Batch, Images, Losses
from ppdet_lite.config import Between, Count, Fraction, register
from ppdet_lite.errors import ConfigError, DataError
from ppdet_lite.modeling import ops
from ppdet_lite.modeling.detector import Detector, ExportTraits
from ppdet_lite.modeling.layers.init import per_class
from ppdet_lite.modeling.layers.precision import full_precision, to_float32
from ppdet_lite.modeling.ops.linear import Linear
from ppdet_lite.tasks import Task
from ppdet_lite.tasks.classification import Classification, Pretraining, TopK


@register
class Encoder(Detector):
    """A backbone alone, for an objective such as MoCo. Its weights are `pretrain_weights`."""

    __inject__ = ("backbone",)

    task: Task = Pretraining()

    def __init__(self, backbone: Any) -> None:
        super().__init__()
        self.backbone = backbone
        self.channels: int = backbone.out_shape[-1].channels

    def features(self, image: Tensor) -> Tensor:
        """[B, channels]: the mean of the backbone's last feature map."""
        return ops.channel_means(self.backbone(image)[-1]).flatten(1)

    def loss(self, batch: Batch) -> Losses:
        raise ConfigError("An Encoder has no loss of its own. Set objective: MoCo.")


@register
class Classifier(Encoder):
    """A linear layer on the backbone's pooled features. A result keeps the `top_k` classes."""

    __shared__ = ("num_classes",)

    export_traits = ExportTraits("Classifier", inputs=("image",))

    def __init__(
        self,
        backbone: Any,
        num_classes: Count = 1000,
        dropout: Annotated[float, Between(0, 0.99)] = 0.0,
        label_smoothing: Fraction = 0.0,
        top_k: TopK = Classification.top_k,
    ) -> None:
        super().__init__(backbone)
        self.task = Classification(top_k)
        self.num_classes, self.label_smoothing = num_classes, label_smoothing
        self.dropout = nn.Dropout(dropout)
        self.head = per_class(Linear(self.channels, num_classes, weight_attr=Normal(std=0.01)))

    def logits(self, image: Tensor) -> Tensor:
        return to_float32(self.head(self.dropout(self.features(image))))

    def loss(self, batch: Batch) -> Losses:
        if (labels := batch.targets.image_labels) is None:
            raise DataError("The images have lost their classes. Keep Sample.label in transforms.")
        logits, smoothing = self.logits(batch.images.image), self.label_smoothing
        with full_precision():
            loss = F.cross_entropy(logits, labels)
            if smoothing:
                loss = (1 - smoothing) * loss - smoothing * F.log_softmax(logits).mean()
        return Losses({"loss_cls": loss})

    def predict(self, images: Images) -> Tensor:  # type: ignore[override]
        """[B, classes]: probabilities."""
        return F.softmax(self.logits(images.image))
