"""One-stage detectors, with dense predictions followed by NMS."""

from __future__ import annotations

from typing import Any

import paddle
from paddle import Tensor, nn

from ppdet_lite.batches import Batch, Candidates, Images, Losses, Predictions
from ppdet_lite.config import Blueprint, component, register
from ppdet_lite.errors import ConfigError
from ppdet_lite.modeling.detector import Detector, ExportTraits, Outputs
from ppdet_lite.modeling.heads.yolov3 import YOLOBox, YOLOv3Head
from ppdet_lite.modeling.layers.precision import full_precision
from ppdet_lite.modeling.nms import BBoxPostProcess, MultiClassNMS


class OneStageDetector(Detector):
    """A backbone, a neck if any, and a head that is stored as the attribute `head_name`.

    The head has `num_classes`, `forward(features) -> outputs` and `loss(outputs, batch)`. Unless
    there is a `post_process`, it also has `candidates(outputs, images)` and `nms`. A head that
    predicts more than boxes has a `task`, and `columns(outputs, rows, indices, images)`, which
    gives `Predictions.extra` for the rows and indices that NMS kept.
    """

    head_name: str

    def __init__(
        self,
        backbone: nn.Layer,
        neck: Blueprint[nn.Layer] | None,
        head: Blueprint[nn.Layer],
        post_process: BBoxPostProcess | None = None,
    ) -> None:
        super().__init__()
        self.backbone = backbone
        built = None if neck is None else neck(input_shape=backbone.out_shape)
        self.neck: Any = built
        levels = (backbone if built is None else built).out_shape
        self.add_sublayer(self.head_name, head(input_shape=levels))
        self.post_process = post_process
        self.num_classes = self._head().num_classes
        self.task = getattr(self._head(), "task", self.task)

    @property
    def nms(self) -> MultiClassNMS:
        return self._head().nms if self.post_process is None else self.post_process.nms

    def compute_outputs(self, batch: Batch) -> Outputs:
        return self._run(batch.images.image)

    def compute_loss(self, outputs: Outputs, batch: Batch) -> Losses:
        with full_precision():
            return self._head().loss(outputs.head, batch)

    def candidates(self, images: Images) -> Candidates:
        return self._decode(self._run(images.image).head, images)

    def predict(self, images: Images) -> Predictions:
        if hasattr(self._head(), "columns"):
            return self._predict_columns(images)
        candidates = self.candidates(images)
        with full_precision():
            return self.nms(candidates)

    def _predict_columns(self, images: Images) -> Predictions:
        outputs = self._run(images.image).head
        with full_precision():
            found, indices = self.nms.with_indices(self._decode(outputs, images))
            columns = self._head().columns(outputs, found.rows, indices, images)
            return Predictions(found.rows, found.counts, columns)

    def _decode(self, outputs: Any, images: Images) -> Candidates:
        decode = self._head().candidates if self.post_process is None else self.post_process.decode
        with full_precision():
            return decode(outputs, images)

    def _run(self, image: Tensor) -> Outputs:
        stages = self.backbone(image)
        levels = stages if self.neck is None else self.neck(stages)
        return Outputs(stages, levels, self._head()(levels))

    def _head(self) -> Any:
        return getattr(self, self.head_name)


@register
class PicoDet(OneStageDetector):
    __inject__ = ("backbone", "neck", "head")
    head_name = "head"
    scratch_learning_rate = 3e-3
    export_traits = ExportTraits("GFL", inputs=("image", "scale_factor"))

    def __init__(
        self,
        backbone: nn.Layer = component("LCNet"),
        neck: Blueprint[nn.Layer] = component("LCPAN"),
        head: Blueprint[nn.Layer] = component("PicoHeadV2"),
    ) -> None:
        super().__init__(backbone, neck, head)

    def level_outputs(self, images: Images) -> list[Tensor]:
        """The scores [B, HW, classes] of each level, then its distance logits [B, HW, 4 * bins]."""
        outputs = self._run(images.image).head
        sizes = list(outputs.grid.level_sizes)
        scores = paddle.split(outputs.scores.transpose([0, 2, 1]), sizes, axis=1)
        return [*scores, *paddle.split(outputs.distance_logits.flatten(2), sizes, axis=1)]


@register
class GFL(OneStageDetector):
    __inject__ = ("backbone", "neck", "head")
    head_name = "head"
    scratch_learning_rate = 5e-4
    export_traits = ExportTraits("GFL", inputs=("image", "scale_factor"))

    def __init__(
        self,
        backbone: nn.Layer = component("ResNet"),
        neck: Blueprint[nn.Layer] = component("FPN"),
        head: Blueprint[nn.Layer] = component("GFLHead"),
    ) -> None:
        super().__init__(backbone, neck, head)


@register
class FCOS(OneStageDetector):
    __inject__ = ("backbone", "neck", "fcos_head")
    head_name = "fcos_head"
    scratch_learning_rate = 5e-4
    export_traits = ExportTraits("FCOS", ("image", "scale_factor"), min_subgraph_size=16)

    def __init__(
        self,
        backbone: nn.Layer = component("ResNet"),
        neck: Blueprint[nn.Layer] = component("FPN"),
        fcos_head: Blueprint[nn.Layer] = component("FCOSHead"),
    ) -> None:
        super().__init__(backbone, neck, fcos_head)


@register
class RetinaNet(OneStageDetector):
    __inject__ = ("backbone", "neck", "head")
    head_name = "head"
    export_traits = ExportTraits("RetinaNet", ("image", "scale_factor"), min_subgraph_size=40)

    def __init__(
        self,
        backbone: nn.Layer = component("ResNet"),
        neck: Blueprint[nn.Layer] = component("FPN"),
        head: Blueprint[nn.Layer] = component("RetinaHead"),
    ) -> None:
        super().__init__(backbone, neck, head)


@register
class YOLOv3(OneStageDetector):
    """Most of PaddleDetection's PP-YOLOE configs also name this class, with no `post_process`."""

    __inject__: tuple[str, ...] = ("backbone", "neck", "yolo_head", "post_process")
    head_name = "yolo_head"
    scratch_learning_rate = 1e-3

    def __init__(
        self,
        backbone: nn.Layer = component("DarkNet"),
        neck: Blueprint[nn.Layer] = component("YOLOv3FPN"),
        yolo_head: Blueprint[nn.Layer] = component("YOLOv3Head"),
        post_process: BBoxPostProcess | None = component("BBoxPostProcess"),
    ) -> None:
        super().__init__(backbone, neck, yolo_head, post_process)
        if isinstance(self.yolo_head, YOLOv3Head):
            if not (post_process and post_process.nms and isinstance(post_process.decode, YOLOBox)):
                raise ConfigError(
                    "YOLOv3Head needs a BBoxPostProcess with 'decode: YOLOBox' and an 'nms'.",
                    key="post_process",
                )
            post_process.decode.check_strides(self.yolo_head.strides)
        inputs = ("image", "scale_factor") if post_process is None else ExportTraits.inputs
        self.export_traits = ExportTraits("YOLO", inputs)
