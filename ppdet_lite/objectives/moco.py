"""MoCo (He et al., 2020; Chen et al., 2020): pretraining on images without labels."""

from __future__ import annotations

import copy
import math
from typing import TYPE_CHECKING, Any

import numpy as np
import paddle
import paddle.nn.functional as F
from paddle import Tensor, nn

from ppdet_lite.batches import Batch, Losses
from ppdet_lite.config import Count, Fraction, Positive, register
from ppdet_lite.errors import CheckpointError, ConfigError
from ppdet_lite.modeling.architectures.classifier import Encoder
from ppdet_lite.modeling.detector import Detector
from ppdet_lite.modeling.layers.precision import full_precision, to_float32
from ppdet_lite.modeling.ops.linear import Linear
from ppdet_lite.modeling.tensors import arange, upload
from ppdet_lite.objectives.base import Objective
from ppdet_lite.transforms.whole_image import VIEWS_KEY

if TYPE_CHECKING:
    from ppdet_lite.engine import State


@register
class MoCo(Objective):
    """One view of an image must find the other's key among those of a queue of earlier images.

    A momentum encoder, the moving average of the model and its head, makes the keys. The head is
    linear in version 1, and has a hidden layer with `mlp`, as in version 2.

    A view could find its key by the batch statistics that they share. So a batch is normalised in
    at least `norm_groups` groups, over all ranks, and the keys are shuffled among the groups.
    """

    def __init__(
        self,
        model: Detector,
        dim: Count = 128,
        queue_size: Count = 65536,
        momentum: Fraction = 0.999,
        temperature: Positive = 0.2,
        mlp: bool = True,
        norm_groups: Count = 4,
    ) -> None:
        super().__init__(model)
        if type(model).loss is not Encoder.loss:
            raise ConfigError("MoCo trains a backbone alone. Set architecture: Encoder.")
        self.momentum, self.temperature, self.norm_groups = momentum, temperature, norm_groups
        width = model.channels
        hidden = [Linear(width, width), nn.ReLU()] if mlp else []
        self.head = nn.Sequential(*hidden, Linear(width, dim))
        self.add_teacher("key_encoder", nn.LayerList(copy.deepcopy([model, self.head])))
        for layer in self.key_encoder.sublayers():
            layer.training = True  # for batch statistics
        trained = nn.LayerList([model, self.head]).named_parameters()
        pairs = zip(trained, self.key_encoder.parameters(), strict=True)
        self._averaged = {name: (one, key) for (name, one), key in pairs if not one.stop_gradient}
        random_keys = np.random.default_rng(0).standard_normal((queue_size, dim), np.float32)
        self._queue = [_unit_length(paddle.to_tensor(random_keys))]  # a list is no layer's buffer
        self._new_keys: list[Tensor] = []
        self._step = 0

    @property
    def queue(self) -> Tensor:
        """[queue_size, dim]: the newest keys first. It is the same on every rank."""
        return self._queue[0]

    def forward(self, batch: Batch) -> Losses:
        if any(one.get(VIEWS_KEY) != 2 for one in batch.metadata):
            raise ConfigError("MoCo needs TwoViews in TrainReader.sample_transforms. Add it.")
        first, second = paddle.split(batch.images.image, 2, axis=2)
        queries = self._embed(self.model, self.head, first)
        with paddle.no_grad():
            all_keys = self._keys_of_all_ranks(second)
        self._new_keys.append(all_keys)
        with full_precision():
            positive = (queries * all_keys[self._own_rows(queries)]).sum(axis=1, keepdim=True)
            negative = paddle.matmul(queries, self.queue, transpose_y=True)
            logits = paddle.concat([positive, negative], axis=1) / self.temperature
            loss = F.cross_entropy(logits, arange(len(logits)) * 0)
        return Losses({"loss_contrast": loss})

    def after_update(self, state: State) -> None:
        """The keys of steps that were skipped or repeated never reach the queue."""
        with paddle.no_grad():
            for one, key in self._averaged.values():
                key.scale_(self.momentum).add_(to_float32(one.detach()) * (1 - self.momentum))
            keys = self._new_keys[-len(state.batches) :]
            self._queue = [paddle.concat([*keys[::-1], self.queue])[: len(self.queue)]]
        self._new_keys, self._step = [], state.step

    def extra_state(self) -> dict[str, Any]:
        weights = {name: key.numpy() for name, (_, key) in self._averaged.items()}
        return {"key_encoder": weights, "queue": self.queue.numpy(), "step": self._step}

    def load_extra_state(self, state: dict[str, Any]) -> None:
        if list(state["queue"].shape) != list(self.queue.shape):
            raise CheckpointError(f"Resume with the run's MoCo.queue_size, {len(state['queue'])}.")
        for name, (_, key) in self._averaged.items():
            key.set_value(state["key_encoder"][name])
        self._queue, self._step = [paddle.to_tensor(state["queue"])], state["step"]

    def _keys_of_all_ranks(self, images: Tensor) -> Tensor:
        """Each rank encodes a random part of all the images. The keys are in the images' order."""
        every = self.strategy.concat(images)
        order = np.random.default_rng(self._step).permutation(len(every))
        own, restore = upload(order[self._own_rows(images)], np.argsort(order))
        encoder, head = self.key_encoder
        keys = self._embed(encoder, head, paddle.gather(every, own))
        return paddle.gather(self.strategy.concat(keys), restore)

    def _embed(self, encoder: Any, head: nn.Layer, images: Tensor) -> Tensor:
        groups = math.ceil(self.norm_groups / self.strategy.world_size)
        parts = np.array_split(range(len(images)), max(min(groups, len(images) // 2), 1))
        features = [encoder.features(one) for one in paddle.split(images, list(map(len, parts)))]
        return _unit_length(to_float32(head(paddle.concat(features))))

    def _own_rows(self, batch: Tensor) -> slice:
        return slice(self.strategy.rank * len(batch), (self.strategy.rank + 1) * len(batch))


def _unit_length(vectors: Tensor) -> Tensor:
    with full_precision():
        return vectors / ((vectors * vectors).sum(axis=1, keepdim=True) + 1e-12).sqrt()
