"""Set-prediction detectors: DETR, RT-DETR, D-FINE and Mask RT-DETR."""

from __future__ import annotations

from paddle import Tensor, nn

from ppdet_lite.batches import Batch, Images, Losses, Predictions
from ppdet_lite.config import Blueprint, component, register
from ppdet_lite.errors import ConfigError
from ppdet_lite.modeling.detector import Detector, ExportTraits, Outputs
from ppdet_lite.modeling.heads.detr import DETRPostProcess
from ppdet_lite.modeling.layers.precision import full_precision
from ppdet_lite.modeling.losses.mask_dino import MaskDINOLoss
from ppdet_lite.modeling.queries import GroundTruth
from ppdet_lite.modeling.transformers.mask_rtdetr import MaskRTDETR
from ppdet_lite.tasks import InstanceSegmentation


@register
class DETR(Detector):
    __inject__ = ("backbone", "neck", "transformer", "detr_head", "post_process")

    def __init__(
        self,
        backbone: nn.Layer,
        neck: Blueprint[nn.Layer] | None = None,
        transformer: Blueprint[nn.Layer] = component("DETRTransformer"),
        detr_head: Blueprint[nn.Layer] = component("DETRHead"),
        post_process: DETRPostProcess = component("DETRPostProcess"),
    ) -> None:
        super().__init__()
        self.backbone = backbone
        self.neck = None if neck is None else neck(input_shape=backbone.out_shape)
        last = backbone if self.neck is None else self.neck
        self.transformer = transformer(input_shape=last.out_shape)
        self.detr_head = head = detr_head(transformer=self.transformer)
        self.post_process = post_process
        self.num_classes = head.num_classes
        self.export_traits = ExportTraits("DETR")
        parts = (head.loss, head.loss.matcher, post_process)
        if any(part.use_focal_loss != head.use_focal_loss for part in parts):
            raise ConfigError(
                "the head, its loss, the matcher and the post-process must agree. Set "
                f"'use_focal_loss: {str(head.use_focal_loss).lower()}' at the top, and only there."
            )
        uses = {isinstance(head.loss, MaskDINOLoss), post_process.with_mask}
        if isinstance(self.transformer, MaskRTDETR) and all(uses):
            self.task = InstanceSegmentation()
        elif isinstance(self.transformer, MaskRTDETR) or any(uses) or head.loss.matcher.with_mask:
            raise ConfigError(
                "masks need all of 'transformer: MaskRTDETR', the head's 'loss: MaskDINOLoss', and "
                "'with_mask: true' at the top. A model without masks has none of them."
            )

    def compute_outputs(self, batch: Batch) -> Outputs:
        with full_precision():
            gt = self.post_process.encode(batch.targets, batch.images)
        stages, levels, head = self._run(batch.images, gt)
        return Outputs(stages, levels, head._replace(gt=gt))

    def compute_loss(self, outputs: Outputs, batch: Batch) -> Losses:
        loss, gt = self.detr_head.loss, outputs.head.gt
        with full_precision():
            if isinstance(loss, MaskDINOLoss):
                gt = gt._replace(masks=loss.sample_masks(batch, outputs.head.prototypes))
            return loss(outputs.head, gt, batch.mean_over_ranks)

    def predict(self, images: Images) -> Predictions:
        outputs = self._run(images, None).head
        with full_precision():
            return self.post_process(outputs.main, images, outputs.prototypes)

    def queries(self, images: Images) -> list[Tensor]:
        """Each query's box [B, Q, 4], as cx, cy, w, h from 0 to 1, and its class logits."""
        outputs = self._run(images, None).head.main
        return [outputs.boxes[-1], outputs.logits[-1]]

    def _run(self, images: Images, gt: GroundTruth | None) -> Outputs:
        stages = self.backbone(images.image)
        levels = stages if self.neck is None else self.neck(stages)
        return Outputs(stages, levels, self.detr_head(self.transformer(levels, images, gt)))
