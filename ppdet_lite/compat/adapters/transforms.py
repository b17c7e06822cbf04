"""`ppdet.data.transform`: our transforms on dicts, and a user's dict transforms in our readers."""

from __future__ import annotations

import copy
import dataclasses
import functools
import inspect
import random
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from ppdet_lite.compat.adapters.built_ins import built_in_classes, native_arguments
from ppdet_lite.compat.adapters.samples import (
    LABEL_KEYS,
    Dict,
    encode_boxes,
    from_dict,
    layout_of,
    pad_rows,
    to_dict,
)
from ppdet_lite.config import PixelScale
from ppdet_lite.config.registry import REGISTRY, register
from ppdet_lite.errors import ConfigError, DataError, did_you_mean
from ppdet_lite.process import seeded_python_rng
from ppdet_lite.transforms import Context, read_image
from ppdet_lite.transforms.base import LazyBatchTransform, LazyTransform, name_images_in_errors
from ppdet_lite.transforms.bit_depth import to_eight_bits
from ppdet_lite.transforms.ignoring import keep_ignored, with_labelled
from ppdet_lite.transforms.lazy_sample import LazySample


class BaseOperator:
    def __init__(self, name: str | None = None) -> None:
        self._id = name or type(self).__name__

    def apply(self, sample: Dict, context: Any = None) -> Any:
        return sample

    def __call__(self, sample: Any, context: Any = None) -> Any:
        if not isinstance(sample, list):
            return self.apply(sample, context)
        sample[:] = [self.apply(one, context) for one in sample]
        return sample


def register_op(cls: type, name: str | None = None) -> type:
    """Let a reader's config name this transform of dicts."""

    @functools.wraps(cls.__init__, assigned=())  # type: ignore[misc]
    def build(self: _SampleStep, **arguments: Any) -> None:
        self.op = cls(**arguments)

    names = {"__module__": cls.__module__, "__shared__": getattr(cls, "__shared__", ())}
    if "num_classes" in inspect.signature(cls).parameters:
        names["__shared__"] = ("num_classes",)
    register(type(name or cls.__name__, (_SampleStep,), {"__init__": build, **names}))
    return cls


class _SampleStep(LazyTransform):
    """Runs a user's transform on the dict that it would get at its place in the reader."""

    op: Any
    earlier: Sequence[Any] = ()

    def at_position(self, earlier: Sequence[Any], in_batch: bool) -> Any:
        step = copy.copy(self)
        step.earlier = earlier
        return _BatchStep(step) if in_batch else step

    def apply_lazy(self, sample: LazySample, context: Context) -> LazySample:
        count = 0 if context.draw is None else getattr(self.op, "other_images", 0)
        others = [LazySample.of(context.draw()) for _ in range(count)]  # type: ignore[misc]
        return self.run([sample, *others], context, as_list=bool(others))[0]

    def run(self, samples: list[LazySample], context: Context, as_list: bool) -> list[LazySample]:
        before, after = layout_of(self.earlier), layout_of([*self.earlier, self])
        given = [to_dict(one, before) | {"curr_epoch": context.epoch} for one in samples]
        first, paths = samples[0], [one.source.path for one in samples]
        is_normalized = first.is_normalized or first.normalization is not None
        kept: Dict = {"fuse": first.fuse, "stride": first.stride, "is_normalized": is_normalized}
        seed = int(context.rng.integers(2**32))
        with name_images_in_errors(paths, self), seeded_python_rng(seed):
            result = self.op(given if as_list else given[0])
            results = [result] if isinstance(result, dict) else result
            if not isinstance(results, list | tuple):
                raise ConfigError(f"A transform must return its dict, not {type(result).__name__}.")
            pairs = zip(paths, results, strict=False)
            made = [replace(from_dict({"im_file": p} | one, after), **kept) for p, one in pairs]
        if as_list and len(made) < len(samples):  # it has mixed them
            made = [with_labelled(made[0], [one.source.labelled_classes for one in samples])]
        return list(map(keep_ignored, made, samples))


class _BatchStep(LazyBatchTransform):
    def __init__(self, step: _SampleStep) -> None:
        self.step, self.op, self.__name__ = step, step.op, type(step).__name__

    def apply_lazy(self, samples: list[LazySample], context: Context) -> list[LazySample]:
        return self.step.run(samples, context, as_list=True)


class _BuiltIn(BaseOperator):
    """One of our transforms. Its arguments are attributes, which a subclass may change."""

    native: Any

    def __init_subclass__(cls) -> None:
        for name in (name for name in vars(cls) if name.startswith("apply_")):
            raise ConfigError(f"{cls.__name__}.{name} would never be called. Override apply.")

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__()
        vars(self).update(vars(self.native(**native_arguments(self.native, arguments, options))))

    def apply(self, sample: Dict, context: Any = None) -> Any:
        return self._run([sample])[0]

    def _run(self, samples: list[Dict], others: Sequence[Dict] = ()) -> list[Dict]:
        arguments = [field.name for field in dataclasses.fields(self.native) if field.init]
        native = self.native(**{name: getattr(self, name) for name in arguments})
        drawn = (from_dict(one).materialize() for one in others)
        context = Context(0, np.random.default_rng(np.random.randint(2**31)), drawn.__next__)
        given = [from_dict(one) for one in samples]
        if isinstance(native, LazyBatchTransform):
            results = native.apply_lazy(given, context)
        else:
            results = [native.apply_lazy(given[0], context)]
        for sample, before, result in zip(samples, given, results, strict=True):
            new = to_dict(result, layout_of([native]))
            keys = ["image", "im_shape", "scale_factor"]
            keys += ["gt_score"] if others else []  # mixing gives the objects weights
            keys += sample.keys() & {"gt_bbox", "gt_poly", *LABEL_KEYS}
            sample.update({key: new[key] for key in keys if key in new})
            if "RandomFlip" in layout_of([native]) and result is not before:
                sample["flipped"] = True
        return samples


class BatchRandomResize(_BuiltIn):
    def __call__(self, samples: list[Dict], context: Any = None) -> list[Dict]:
        return self._run(samples)


class Mixup(_BuiltIn):
    other_images = 1

    def __call__(self, sample: Any, context: Any = None) -> Dict:
        return sample if isinstance(sample, dict) else self._run([sample[0]], sample[1:])[0]


class Cutmix(Mixup):
    pass


class Mosaic(Mixup):
    other_images = 4


class Decode(BaseOperator):
    """An image of more than 8 bits gets the pixel scale of the weights that were loaded last."""

    pixel_scale: PixelScale | None = None

    def __init__(self, rtn_im_file: bool = False) -> None:
        self.rtn_im_file = rtn_im_file

    def apply(self, sample: Dict, context: Any = None) -> Dict:
        if "image" not in sample:
            path = sample["im_file"] if self.rtn_im_file else sample.pop("im_file")
            sample["image"] = read_image(path, self.pixel_scale)
        elif isinstance(sample["image"], bytes):
            flags = cv2.IMREAD_COLOR | cv2.IMREAD_ANYDEPTH
            bgr: Any = cv2.imdecode(np.frombuffer(sample["image"], np.uint8), flags)
            if bgr is None:
                raise DataError("The bytes in 'image' are not an image file.")
            sample["image"] = to_eight_bits(bgr[..., ::-1].copy(), self.pixel_scale, Path("image"))
        sample["h"], sample["w"] = size = sample["image"].shape[:2]
        sample["im_shape"] = np.array(size, np.float32)
        sample.setdefault("scale_factor", np.ones(2, np.float32))
        return sample


class Permute(_BuiltIn):
    def apply(self, sample: Dict, context: Any = None) -> Dict:
        sample["image"] = sample["image"].transpose(2, 0, 1)
        return sample


class NormalizeBox(_BuiltIn):
    def apply(self, sample: Dict, context: Any = None) -> Dict:
        if "gt_bbox" in sample:
            layout = [self.native.__name__]
            sample["gt_bbox"] = encode_boxes(sample["gt_bbox"], layout, sample["image"].shape)
        return sample


class BboxXYXY2XYWH(_BuiltIn):
    apply = NormalizeBox.apply


class Gt2YoloTarget(_BuiltIn):
    apply = BaseOperator.apply  # the loss builds its own targets


class PadBox(_BuiltIn):
    num_max_boxes: int

    def apply(self, sample: Dict, context: Any = None) -> Dict:
        sample.update({key: np.ravel(sample[key]) for key in sample.keys() & LABEL_KEYS})
        return pad_rows(sample, self.num_max_boxes)


class PadGT(_BuiltIn):
    def __call__(self, samples: list[Dict], context: Any = None) -> list[Dict]:
        for sample in samples:
            sample["pad_gt_mask"] = np.ones((len(sample["gt_bbox"]), 1), np.float32)
        count = max(len(sample["gt_bbox"]) for sample in samples)
        return [pad_rows(sample, count) for sample in samples]


class PadBatch(_BuiltIn):
    pad_to_stride: int

    def __call__(self, samples: list[Dict], context: Any = None) -> list[Dict]:
        size = np.max([sample["image"].shape[1:] for sample in samples], axis=0)
        size += -size % max(self.pad_to_stride, 1)
        for sample in samples:
            image = np.asarray(sample["image"], np.float32)
            margins = [(0, margin) for margin in size - image.shape[1:]]
            sample["image"] = np.pad(image, [(0, 0), *margins])
            if getattr(self, "return_pad_mask", False):
                sample["pad_mask"] = np.pad(np.ones_like(image[0]), margins)
        return samples


class PadMaskBatch(PadBatch):
    """Also gives `pad_mask`."""


class Compose:
    """Builds `[{name: arguments}, ...]`, and runs it on a dict or on a list of them."""

    def __init__(self, transforms: Sequence[Dict], num_classes: int = 80) -> None:
        self.transforms_cls = [_build(*item) for entry in transforms for item in entry.items()]

    def __call__(self, data: Any) -> Any:
        return functools.reduce(lambda result, op: op(result), self.transforms_cls, data)


def _build(name: str, arguments: Dict | None) -> Any:
    cls: Any = REGISTRY.get(name)
    if cls and issubclass(cls, _SampleStep):
        return cls(**arguments or {}).op
    if name not in __all__:
        raise ConfigError(f"There is no transform '{name}'.{did_you_mean(name, __all__)}")
    return globals()[name](**arguments or {})


class RandomSelect(BaseOperator):
    def __init__(self, transforms1: list[Dict], transforms2: list[Dict], p: float = 0.5) -> None:
        self.transforms1, self.transforms2, self.p = Compose(transforms1), Compose(transforms2), p

    def apply(self, sample: Dict, context: Any = None) -> Dict:
        return (self.transforms1 if random.random() < self.p else self.transforms2)(sample)


__all__ = ["BaseOperator", "Compose", "register_op"]
for _name, _native in built_in_classes("ppdet_lite.transforms").items():
    globals().setdefault(_name, type(_name, (_BuiltIn,), {"__module__": __name__})).native = _native
    __all__ += [_name]
