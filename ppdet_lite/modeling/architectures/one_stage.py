"""Detectors that predict densely and then suppress duplicates."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Protocol

from paddle import Tensor, nn

from ppdet_lite.batches import Batch, Candidates, Images, Losses, Predictions
from ppdet_lite.config import Blueprint
from ppdet_lite.modeling.detector import Detector
from ppdet_lite.modeling.layers import full_precision
from ppdet_lite.modeling.nms import MultiClassNMS


class PostProcess(Protocol):
    """Turns a head's outputs into boxes, for a head that does not do so itself."""

    @property
    def decode(self) -> Callable[[Any, Images], Candidates]: ...

    @property
    def nms(self) -> MultiClassNMS: ...


class OneStageDetector(Detector):
    """A backbone, a neck, and a head that is stored as the attribute `head_name`.

    The head has `num_classes`, `forward(features) -> outputs` and `loss(outputs, batch)`. Unless
    there is a `post_process`, it also has `candidates(outputs, images)` and `nms`.
    """

    head_name: str

    def __init__(
        self,
        backbone: nn.Layer,
        neck: Blueprint[nn.Layer],
        head: Blueprint[nn.Layer],
        post_process: PostProcess | None = None,
    ) -> None:
        super().__init__()
        self.backbone = backbone
        self.neck = neck(input_shape=backbone.out_shape)
        self.add_sublayer(self.head_name, head(input_shape=self.neck.out_shape))
        self.post_process = post_process
        self.num_classes = self._head().num_classes

    @property
    def nms(self) -> MultiClassNMS:
        return self._head().nms if self.post_process is None else self.post_process.nms

    def loss(self, batch: Batch) -> Losses:
        outputs = self._outputs(batch.images.image)
        with full_precision():
            return self._head().loss(outputs, batch)

    def candidates(self, images: Images) -> Candidates:
        outputs = self._outputs(images.image)
        with full_precision():
            if self.post_process is None:
                return self._head().candidates(outputs, images)
            return self.post_process.decode(outputs, images)

    def predict(self, images: Images) -> Predictions:
        candidates = self.candidates(images)
        with full_precision():
            return self.nms(candidates)

    def _outputs(self, image: Tensor) -> Any:
        return self._head()(self.neck(self.backbone(image)))

    def _head(self) -> Any:
        return getattr(self, self.head_name)
