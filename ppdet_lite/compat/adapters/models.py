"""`ppdet.modeling`: models and backbones that are called with a dict, and their weights."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Mapping
from itertools import chain, repeat
from pathlib import Path
from types import MethodType
from typing import Any, NamedTuple

import numpy as np
import paddle
from paddle import nn

from ppdet_lite import config
from ppdet_lite.checkpoint import read_weights
from ppdet_lite.checkpoint.weights_choice import resolve_weights
from ppdet_lite.compat.adapters import data, results, transforms
from ppdet_lite.compat.adapters.built_ins import built_in_classes, native_arguments
from ppdet_lite.config.registry import is_built_in
from ppdet_lite.errors import UserError
from ppdet_lite.logs import package_log
from ppdet_lite.modeling.architectures.detr import DETR
from ppdet_lite.modeling.detector import Detector, output_tensors
from ppdet_lite.modeling.losses.set_prediction import DINOLoss
from ppdet_lite.objectives.base import with_total
from ppdet_lite.structures import Detections
from ppdet_lite.weights import Weights, load_pretrained, load_strictly


class ShapeSpec(NamedTuple):
    channels: int | None = None
    height: int | None = None
    width: int | None = None
    stride: int | None = None


def register(cls: Any) -> Any:
    """Register a class. A backbone is called with a dict, and a neck with `for_mot` if it asks."""
    if issubclass(cls, transforms.BaseOperator):
        return transforms.register_op(cls)
    if issubclass(cls, nn.Layer) and not issubclass(cls, Detector):
        cls.__call__ = _call_as_paddledetection
    return config.register(cls)


def _call_as_paddledetection(self: Any, *inputs: Any, **options: Any) -> Any:
    if len(inputs) == 1 and not options and hasattr(self, "out_shape"):
        if isinstance(inputs[0], list | tuple):
            if "for_mot" in inspect.signature(type(self).forward).parameters:
                options = {"for_mot": False}
        elif not isinstance(inputs[0], dict) and not _takes_input_shape(self):
            inputs = ({"image": inputs[0]},)
    return nn.Layer.__call__(self, *inputs, **options)


def _takes_input_shape(layer: Any) -> bool:
    """A backbone does not. A layer after it does, such as the head of an R-CNN's boxes."""
    derive = getattr(layer, "from_config", None)
    return derive is not None and "input_shape" in inspect.signature(derive).parameters


def accept_dicts(built: Any, cfg: Mapping[str, Any]) -> Any:
    """Let this one detector or built-in backbone be called with a dict too."""
    if isinstance(built, Detector) and "forward" not in vars(built):
        reader = cfg.get("TrainReader") or {}
        steps = [*(reader.get("sample_transforms") or ()), *(reader.get("batch_transforms") or ())]
        layout = {name for step in steps for name in ([step] if isinstance(step, str) else step)}
        vars(built).update(forward=MethodType(_forward, built), box_layout=layout)
        accept_dicts(getattr(built, "backbone", None), cfg)
    elif isinstance(built, nn.Layer) and is_built_in(type(built)) and hasattr(built, "out_shape"):
        built.register_forward_pre_hook(_take_image)
    return built


def _take_image(_: nn.Layer, inputs: Any) -> Any:
    return (inputs[0]["image"],) if inputs and isinstance(inputs[0], dict) else inputs


def _forward(model: Any, inputs: Any) -> Any:
    if not isinstance(inputs, dict):
        return type(model).forward(model, inputs)
    if model.training:
        losses = model.loss(data.batch_from_dict(inputs, model.box_layout))
        return with_denoising_terms(model, with_total(losses, {}))
    images = data.images_from_dict(inputs)
    with paddle.no_grad():
        outputs = [one.numpy() for one in output_tensors(model, images)]
    sizes = (images.im_shape / images.scale_factor).numpy()
    return to_tensors(model, model.task.decode(outputs, range(len(sizes)), sizes))


def with_denoising_terms(model: Any, losses: Mapping[str, Any]) -> dict[str, Any]:
    """Without denoising queries, PaddleDetection's RT-DETR still names their losses, as zeros."""
    losses = dict(losses)
    if isinstance(model, DETR) and isinstance(model.detr_head.loss, DINOLoss):
        for name in [name for name in losses if name != "loss" and not name.endswith("_dn")]:
            losses.setdefault(f"{name}_dn", 0 * losses[name])
    return losses


def to_tensors(model: Detector, found: list[Detections]) -> dict[str, Any]:
    arrays = results.to_arrays(found, model.export_traits.arch)
    return {key: paddle.to_tensor(np.ascontiguousarray(array)) for key, array in arrays.items()}


class _BuiltIn(nn.Layer):
    """The base of our backbones and necks, for subclasses whose `out_shape` is a property."""

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "out_shape":
            self._out_channels = [level.channels for level in value]
            self._out_strides = [level.stride for level in value]
        else:
            super().__setattr__(name, value)

    @property
    def out_shape(self) -> list[ShapeSpec]:
        pairs = zip(self._out_channels, chain(self._out_strides, repeat(None)), strict=False)
        return [ShapeSpec(channels, stride=stride) for channels, stride in pairs]

    def forward(self, inputs: Any, *_: Any, **__: Any) -> Any:
        return self.native.forward(self, inputs["image"] if isinstance(inputs, dict) else inputs)


def _subclass(native: Any) -> type:
    @functools.wraps(native.__init__)
    def build(self: Any, *arguments: Any, **options: Any) -> None:
        native.__init__(self, **native_arguments(native, arguments, options))

    members = {"__module__": __name__, "__init__": build, "native": native}
    return type(native.__name__, (_BuiltIn, native), members)


def _read_weights(source: str | Path) -> Weights:
    weights = read_weights(resolve_weights(source))
    transforms.Decode.pixel_scale = weights.config.get("pixel_scale") if weights.config else None
    return weights


@package_log()
def load_weight(model: nn.Layer, weight: str | Path, optimizer: Any = None, ema: Any = None) -> int:
    """Load every tensor. Returns the epoch to start from."""
    if optimizer is not None or ema is not None:
        raise UserError("load_weight loads only a model. To resume, use Trainer.resume_weights.")
    load_strictly(model, _read_weights(weight))
    return 0


@package_log()
def load_pretrain_weight(model: nn.Layer, pretrain_weight: str | Path) -> None:
    load_pretrained(model, _read_weights(pretrain_weight))


_parts = built_in_classes("ppdet_lite.modeling.backbones", "ppdet_lite.modeling.necks")
globals().update({name: _subclass(native) for name, native in _parts.items()})
__all__ = ["ShapeSpec", "load_pretrain_weight", "load_weight"]
__all__ += list(_parts)
