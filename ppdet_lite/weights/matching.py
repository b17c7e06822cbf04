"""Putting weights into a model: all of them by name, or as many as fit."""

from __future__ import annotations

import logging
import math
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from ppdet_lite.errors import WeightsError
from ppdet_lite.structures import Classes
from ppdet_lite.weights.class_rows import ClassChange, class_axes
from ppdet_lite.weights.files import Weights, widened

if TYPE_CHECKING:
    from paddle import Tensor, nn

logger = logging.getLogger(__name__)

_ONLY_FOR_TRAINING = ("aux_head.", "aux_neck.")
_SIZED_BY_CLASSES = re.compile(r"cls|class|score|logits|yolo_output|bbox_delta")
_OTHER_WEIGHTS = (
    "Set pretrain_weights to weights for this model or its backbone, or train from scratch with "
    "`-o pretrain_weights=`."
)


@dataclass(frozen=True)
class MatchReport:
    """What `load_pretrained` did. Names are the model's, but for `unused`."""

    loaded: dict[str, str]  # to the name in the file
    misshapen: dict[str, str]  # to the two shapes, in words
    absent: tuple[str, ...]
    unused: tuple[str, ...]
    kept_classes: tuple[str, ...] = ()  # if the classes changed: those whose rows were carried over
    new_classes: tuple[str, ...] = ()
    reset: tuple[str, ...] = ()  # class tensors that would fit, but were trained on other classes

    def __str__(self) -> str:
        total = len(self.loaded) + len(self.misshapen) + len(self.absent) + len(self.reset)
        lines = [f"Loaded {len(self.loaded)} of the model's {total} tensors."]
        if self.kept_classes:
            lines.append(f"Classes that keep what they have learnt: {_some(self.kept_classes)}.")
        if self.new_classes:
            lines.append(f"Classes that start afresh: {_some(self.new_classes)}.")
        if self.misshapen:
            lines.append(f"Left at initial values, as shapes differ: {_shapes(self.misshapen)}.")
        if self.absent:
            lines.append(f"Left at initial values, as the file lacks them: {_parts(self.absent)}.")
        if self.unused:
            lines.append(f"Skipped, as the model lacks them: {_parts(self.unused)}.")
        return "\n  ".join(lines)


def model_arrays(model: nn.Layer) -> dict[str, NDArray[Any]]:
    """A copy of the model's parameters and buffers, with half precision as float32."""
    return {name: widened(tensor.numpy()) for name, tensor in model.state_dict().items()}


def load_strictly(model: nn.Layer, weights: Weights) -> None:
    """Load every tensor by its name, or else change nothing and say what does not fit."""
    tensors, arrays = model.state_dict(), weights.arrays
    common = [name for name in tensors if name in arrays]
    missing = [n for n in tensors if n not in arrays and not n.startswith(_ONLY_FOR_TRAINING)]
    extra = [n for n in arrays if n not in tensors and not n.startswith(_ONLY_FOR_TRAINING)]
    misshapen = {n: words for n in common if (words := _misfit(tensors[n], arrays[n]))}
    if missing or extra or misshapen:
        lines = [f"{weights.source} does not fit the model."]
        lines += [f"Missing from the file: {_some(missing)}."] * bool(missing)
        lines += [f"Not in the model: {_some(extra)}."] * bool(extra)
        lines += [f"Shapes differ: {_shapes(misshapen)}."] * bool(misshapen)
        by_classes = not missing and not extra and all(map(_SIZED_BY_CLASSES.search, misshapen))
        lines.append(_remedy(weights, by_classes))
        raise WeightsError("\n  ".join(lines))
    _assign(tensors, weights, {name: name for name in common})


def load_pretrained(
    model: nn.Layer,
    weights: Weights,
    classes: Classes = (),
    stated_names: Sequence[str] | None = None,
) -> MatchReport:
    """Load the tensors whose names end with a name in the file and whose shapes agree.

    Those of the model's `classes` that the weights know by name keep their rows in the head,
    and the others start afresh. Weights that leave the backbone unfilled are refused.
    `stated_names` stand for the classes of weights that carry none, if there are as many.
    """
    tensors = model.state_dict()
    found = _longest_suffixes(tensors, weights.arrays)
    old_names = [name for _, name in weights.classes] if weights.classes else stated_names or ()
    change = ClassChange(old_names, [name for _, name in classes])
    carried = _carried_over(model, weights, found, change)
    weights = replace(weights, arrays=weights.arrays | carried)
    kept = change.kept() if carried else {}
    misfits = {name: _misfit(tensors[name], weights.arrays[key]) for name, key in found.items()}
    fitting = {name: key for name, key in found.items() if not misfits[name]}
    reset = [n for n in class_axes(model) if n in fitting] if change.replaces_all() else []
    loaded = _one_place_each(
        {n: key for n, key in fitting.items() if n not in reset}, weights.source
    )
    if not fitting:
        raise WeightsError(
            f"No tensor in {weights.source} fits the model by name and shape. The file has "
            f"{_parts(weights.arrays)}; the model has {_parts(tensors)}. {_OTHER_WEIGHTS}"
        )
    _require_backbone(model, loaded, misfits, weights.source)
    _assign(tensors, weights, loaded)
    used = {*loaded.values(), *(found[name] for name in reset)}
    misshapen = {name: misfits[name] for name, key in found.items() if key not in used}
    used.update(found.values())
    report = MatchReport(
        loaded,
        misshapen,
        absent=tuple(n for n in tensors if not (n in loaded or n in misshapen or n in reset)),
        unused=tuple(key for key in weights.arrays if key not in used),
        kept_classes=tuple(change.new[label] for label in kept),
        new_classes=tuple(
            name for label, name in enumerate(change.new) if (kept or reset) and label not in kept
        ),
        reset=tuple(reset),
    )
    logger.info("Pretrained weights %s: %s", weights.source, report)
    return report


def _require_backbone(
    model: nn.Layer, loaded: Collection[str], misfits: Mapping[str, str], source: str
) -> None:
    """Every convolution of a backbone of ours must be filled, and half of a user's own.

    A user's may have layers of their own added. DCN's offsets are meant to start at zero.
    """
    backbone = getattr(model, "backbone", None)
    if backbone is None:
        return
    sizes = {
        f"backbone.{name}": math.prod(tensor.shape)
        for name, tensor in backbone.state_dict().items()
        if tensor.ndim == 4 and "conv_offset" not in name
    }
    unfilled = [name for name in sizes if name not in loaded]
    is_ours = type(backbone).__module__.startswith("ppdet_lite.")
    allowed = 0 if is_ours else sum(sizes.values()) / 2
    if sum(sizes[name] for name in unfilled) > allowed:
        examples = (f"{name} ({misfits.get(name) or 'not in the file'})" for name in unfilled)
        raise WeightsError(
            f"{source} is for another backbone: {len(unfilled)} of the {len(sizes)} convolutions "
            f"of this {type(backbone).__name__} would stay random, namely "
            f"{_some(examples, limit=3)}. {_OTHER_WEIGHTS}"
        )


def _carried_over(
    model: nn.Layer, weights: Weights, found: Mapping[str, str], change: ClassChange
) -> dict[str, NDArray[Any]]:
    """The file's arrays that have classes, rearranged for the model's, if any class stays."""
    if list(change.old) == list(change.new) or not change.kept():
        return {}
    tensors, carried = model.state_dict(), {}
    for name, axis in class_axes(model).items():
        if key := found.get(name):
            merged = change.carried(weights.arrays[key], widened(tensors[name].numpy()), axis)
            if merged is not None:
                carried[key] = merged
    return carried


def _longest_suffixes(names: Iterable[str], keys: Collection[str]) -> dict[str, str]:
    """For each of the model's names, the longest name in the file with which it ends."""
    # A backbone's last stage may sit in the box head (Res5Head), of the model or of the file.
    places = ("backbone.res5", "bbox_head.head.res5")
    res5 = {key[key.index("res5") :]: key for key in keys if key.startswith(places)}
    by_suffix = {key: key for key in keys} | res5
    found = {}
    for name in names:
        suffix = name
        while suffix and suffix not in by_suffix:
            suffix = suffix.partition(".")[2]
        if suffix:
            found[name] = by_suffix[suffix]
    return found


def _one_place_each(found: Mapping[str, str], source: str) -> dict[str, str]:
    """An array that fits in several places goes by its full name, else where most others go."""
    prefix = {name: name.removesuffix(key) for name, key in found.items()}
    popularity = Counter(prefix.values())
    rank = {name: (name == key, popularity[prefix[name]]) for name, key in found.items()}
    places = defaultdict(list)
    for name, key in found.items():
        places[key].append(name)
    chosen = {}
    for key, names in places.items():
        best, *others = sorted(names, key=rank.__getitem__, reverse=True)
        if others and rank[others[0]] == rank[best]:
            raise WeightsError(
                f"'{key}' in {source} fits both '{best}' and '{others[0]}'. "
                "Give the tensors in the file their full names."
            )
        chosen[best] = key
    return chosen


def _misfit(tensor: Tensor, array: NDArray[Any]) -> str:
    """How the shapes differ, or nothing. Older Paddle saved a scalar with shape [1]."""
    ours, theirs = list(tensor.shape), list(array.shape)
    return "" if (ours or [1]) == (theirs or [1]) else f"{theirs} in the file, {ours} in the model"


def _assign(tensors: Mapping[str, Tensor], weights: Weights, keys: Mapping[str, str]) -> None:
    import paddle

    if broken := [key for key in keys.values() if not np.isfinite(weights.arrays[key]).all()]:
        raise WeightsError(
            f"{weights.source} holds NaN or infinity in {_some(broken)}. The run that wrote it "
            "had diverged: use an earlier checkpoint."
        )
    for name, key in keys.items():
        tensor = tensors[name]
        value = paddle.to_tensor(weights.arrays[key].reshape(tensor.shape))
        tensor.set_value(value.astype(tensor.dtype))


def _remedy(weights: Weights, by_classes: bool) -> str:
    if not by_classes:
        return "Use the config that the weights were trained with."
    stated = weights.config.get("num_classes") if weights.config else None
    count = len(weights.classes) if weights.classes else stated
    if count is None:
        return "Most likely num_classes is not the one that the weights were trained with."
    return f"The weights were trained with num_classes {count}: set `-o num_classes={count}`."


def _some(items: Iterable[str], limit: int = 5) -> str:
    items = list(items)
    more = f" and {len(items) - limit} more" if len(items) > limit else ""
    return ", ".join(items[:limit]) + more


def _shapes(misshapen: Mapping[str, str]) -> str:
    return _some(f"{name} ({words})" for name, words in misshapen.items())


def _parts(names: Collection[str]) -> str:
    """A few names in full; many as a count for each part of the model."""
    if len(names) <= 5:
        return _some(names)
    counts = Counter(name.partition(".")[0] for name in names)
    return _some((f"{count} in {part}" for part, count in counts.items()), limit=8)
