"""Run a Paddle model for inference."""

from __future__ import annotations

from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any

import paddle

from ppdet_lite.batches import Batch, Images
from ppdet_lite.hardware.device import Hardware
from ppdet_lite.loader.device import to_device
from ppdet_lite.modeling.detector import Detector, output_tensors
from ppdet_lite.modeling.fusion import fuse
from ppdet_lite.modeling.inference import inference_context
from ppdet_lite.optim import ModelEMA
from ppdet_lite.paddle_api import global_eval_mode, preserve_train_mode
from ppdet_lite.structures import Detections
from ppdet_lite.transforms import HostBatch
from ppdet_lite.transforms.host_batch import detect_by_size


def use_ema_weights(model: Detector, ema: ModelEMA | None) -> AbstractContextManager[Any]:
    """Inside, the model holds its EMA weights, if there is an EMA."""
    return ema.applied(model) if ema else nullcontext()


@dataclass(frozen=True)
class LiveNetwork:
    """Adapts a model to the runtime's `Network` interface."""

    model: Detector
    hardware: Hardware

    def __call__(self, batch: HostBatch) -> list[Detections]:
        with self.hardware.in_use(), inference_context(self.model):
            return self.detect(to_device(batch))

    def detect(self, batch: Batch) -> list[Detections]:
        def detect_rows(rows: list[int], size: tuple[int, int]) -> list[Detections]:
            images = batch.images
            if len(rows) < len(batch.image_ids):
                image, *rest = (paddle.index_select(one, paddle.to_tensor(rows)) for one in images)
                images = Images(image[:, :, : size[0], : size[1]].contiguous(), *rest)
            with self.hardware.precision.inference_autocast():
                outputs = output_tensors(self.model, images)
            arrays = [one.astype("float32") if one.is_floating_point() else one for one in outputs]
            image_ids = [batch.image_ids[row] for row in rows]
            sizes = (images.im_shape / images.scale_factor).numpy()
            return self.model.task.decode([one.numpy() for one in arrays], image_ids, sizes)

        return detect_by_size(batch.padded_sizes, detect_rows)


class FusedNetwork(LiveNetwork):
    """The model stays fused and in evaluation mode, so nothing else may hold it."""

    def __init__(self, model: Detector, hardware: Hardware) -> None:
        super().__init__(model, hardware)
        with hardware.in_use():
            with preserve_train_mode():
                model.eval()
            fuse(model)

    def __call__(self, batch: HostBatch) -> list[Detections]:
        with self.hardware.in_use(), global_eval_mode(), paddle.no_grad():
            return self.detect(to_device(batch))
