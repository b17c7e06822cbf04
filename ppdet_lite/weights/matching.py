"""Load weights into a model: strictly by name, or whichever tensors match, for fine-tuning."""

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
from ppdet_lite.weights.class_remapping import ClassMapping, class_axes
from ppdet_lite.weights.weights import Arrays, Weights, upcast_half

if TYPE_CHECKING:
    from paddle import Tensor, nn

logger = logging.getLogger(__name__)

_AUXILIARY = ("aux_head.", "aux_neck.")
# PaddleDetection saved PP-YOLOE's grid of anchors until April 2022.
_CACHED_CONSTANTS = (".anchor_points", ".stride_tensor")
_PER_CLASS_TENSOR = re.compile(r"cls|class|score|logits|yolo_output|bbox_delta")
_PRETRAIN_HINT = (
    "Set pretrain_weights to weights for this model or its backbone, or train from scratch with "
    "`-o pretrain_weights=`."
)


@dataclass(frozen=True)
class MatchReport:
    """The result of `load_pretrained`. Tensor names are the model's, except in `unused`."""

    loaded: dict[str, str]  # each with its name in the file
    misshapen: dict[str, str]  # each with a description of the two shapes
    absent: tuple[str, ...]  # not in the file
    unused: tuple[str, ...]  # not in the model
    kept_classes: tuple[str, ...]  # if the classes changed: those whose rows were reused
    new_classes: tuple[str, ...]
    reset: tuple[str, ...]  # tensors of the right shape that were trained on other classes

    def __str__(self) -> str:
        total = len(self.loaded) + len(self.misshapen) + len(self.absent) + len(self.reset)
        details = {
            "Classes that keep their trained weights": _list_some(self.kept_classes),
            "Classes that start afresh": _list_some(self.new_classes),
            "Left at initial values, as shapes differ": _list_shapes(self.misshapen),
            "Left at initial values, as the file lacks them": _summarize(self.absent),
            "Skipped, as the model lacks them": _summarize(self.unused),
        }
        return f"Loaded {len(self.loaded)} of the model's {total} tensors.{_indented(details)}"


def load_strictly(model: nn.Layer, weights: Weights) -> None:
    """Load every tensor by name. On any mismatch, raise and leave the model unchanged."""
    tensors, arrays = model.state_dict(), weights.arrays
    common = [name for name in tensors if name in arrays]
    missing = [n for n in tensors if n not in arrays and not n.startswith(_AUXILIARY)]
    extra = [n for n in _unused(arrays, tensors) if not n.startswith(_AUXILIARY)]
    misshapen = {n: text for n in common if (text := _shape_mismatch(tensors[n], arrays[n]))}
    if missing or extra or misshapen:
        problems = {
            "Missing from the file": _list_some(missing),
            "Not in the model": _list_some(extra),
            "Shapes differ": _list_shapes(misshapen),
        }
        only_classes = not missing and not extra and all(map(_PER_CLASS_TENSOR.search, misshapen))
        details = f"{_indented(problems)}\n  {_remedy(weights, only_classes)}"
        raise WeightsError(f"{weights.source} does not fit the model.{details}")
    _assign(tensors, weights, {name: name for name in common})


def load_pretrained(
    model: nn.Layer,
    weights: Weights,
    classes: Classes = (),
    stated_names: Sequence[str] | None = None,
) -> MatchReport:
    """Load each tensor whose name ends with a name in the file, if the shapes agree.

    Of the model's `classes`, those that the weights also name keep their rows in the head, and the
    rest keep their initial values. Weights that do not fill the backbone are refused.
    `stated_names` are the class names of weights that store none, used if their count fits.
    """
    tensors = model.state_dict()
    matches = _match_by_suffix(tensors, weights.arrays)
    old_names = [name for _, name in weights.classes] if weights.classes else stated_names or ()
    mapping = ClassMapping(old_names, [name for _, name in classes])
    remapped = _remap_classes(model, weights, matches, mapping)
    weights = replace(weights, arrays=weights.arrays | remapped)
    kept = mapping.kept() if remapped else {}
    mismatches = {n: _shape_mismatch(tensors[n], weights.arrays[key]) for n, key in matches.items()}
    fitting = {name: key for name, key in matches.items() if not mismatches[name]}
    reset = [n for n in class_axes(model) if n in fitting] if mapping.replaces_all() else []
    to_load = {name: key for name, key in fitting.items() if name not in reset}
    loaded = _resolve_ambiguous(to_load, weights.source)
    if not fitting:
        raise WeightsError(
            f"No tensor in {weights.source} fits the model by name and shape. The file has "
            f"{_summarize(weights.arrays)}; the model has {_summarize(tensors)}. {_PRETRAIN_HINT}"
        )
    _require_backbone(model, loaded, mismatches, weights.source)
    _assign(tensors, weights, loaded)
    used = {*loaded.values(), *(matches[name] for name in reset)}
    misshapen = {name: mismatches[name] for name, key in matches.items() if key not in used}
    report = MatchReport(
        loaded,
        misshapen,
        absent=tuple(n for n in tensors if not (n in loaded or n in misshapen or n in reset)),
        unused=_unused(weights.arrays, set(matches.values())),
        kept_classes=tuple(mapping.new[label] for label in kept),
        new_classes=tuple(
            name for label, name in enumerate(mapping.new) if (kept or reset) and label not in kept
        ),
        reset=tuple(reset),
    )
    logger.info("Pretrained weights %s: %s", weights.source, report)
    return report


def _unused(keys: Iterable[str], used: Collection[str]) -> tuple[str, ...]:
    """The file's other tensors, except for the constants that the model computes itself."""
    return tuple(key for key in keys if key not in used and not key.endswith(_CACHED_CONSTANTS))


def _require_backbone(
    model: nn.Layer, loaded: Collection[str], mismatches: Mapping[str, str], source: str
) -> None:
    """Every convolution of a built-in backbone must be loaded, except DCN's zero-init offsets.

    Nor need its `added_layers` be, such as SSD's extra blocks. A user's backbone may add layers, so
    only half of its convolution weights must be loaded.
    """
    backbone = getattr(model, "backbone", None)
    if backbone is None:
        return
    added = tuple(f"{name}." for name in getattr(backbone, "added_layers", ()))
    sizes = {
        f"backbone.{name}": math.prod(tensor.shape)
        for name, tensor in backbone.state_dict().items()
        if tensor.ndim == 4 and "conv_offset" not in name and not name.startswith(added)
    }
    unfilled = [name for name in sizes if name not in loaded]
    is_built_in = type(backbone).__module__.startswith("ppdet_lite.")
    allowed = 0 if is_built_in else sum(sizes.values()) / 2
    if sum(sizes[name] for name in unfilled) > allowed:
        examples = (f"{name} ({mismatches.get(name) or 'not in the file'})" for name in unfilled)
        raise WeightsError(
            f"{source} is for another backbone: {len(unfilled)} of the {len(sizes)} convolutions "
            f"of this {type(backbone).__name__} would stay random, namely "
            f"{_list_some(examples, limit=3)}. {_PRETRAIN_HINT}"
        )


def _remap_classes(
    model: nn.Layer, weights: Weights, matches: Mapping[str, str], mapping: ClassMapping
) -> Arrays:
    """The file's per-class arrays, rearranged for the model's classes. Empty if none is kept."""
    if list(mapping.old) == list(mapping.new) or not mapping.kept():
        return {}
    tensors, remapped = model.state_dict(), {}
    for name, axis in class_axes(model).items():
        if key := matches.get(name):
            merged = mapping.remap(weights.arrays[key], upcast_half(tensors[name].numpy()), axis)
            if merged is not None:
                remapped[key] = merged
    return remapped


def _match_by_suffix(names: Iterable[str], keys: Collection[str]) -> dict[str, str]:
    """Map each of the model's names to its longest dotted suffix that is a name in the file."""
    # A ResNet's last stage may be in the box head (Res5Head), in the model or in the file.
    res5_prefixes = ("backbone.res5", "bbox_head.head.res5")
    res5 = {key[key.index("res5") :]: key for key in keys if key.startswith(res5_prefixes)}
    by_suffix = {key: key for key in keys} | res5
    matches = {}
    for name in names:
        suffix = name
        while suffix and suffix not in by_suffix:
            suffix = suffix.partition(".")[2]
        if suffix:
            matches[name] = by_suffix[suffix]
    return matches


def _resolve_ambiguous(matches: Mapping[str, str], source: str) -> dict[str, str]:
    """Give each array to one tensor: the exact name, else the one with the commonest prefix."""
    prefix = {name: name.removesuffix(key) for name, key in matches.items()}
    prefix_counts = Counter(prefix.values())
    rank = {name: (name == key, prefix_counts[prefix[name]]) for name, key in matches.items()}
    candidates = defaultdict(list)
    for name, key in matches.items():
        candidates[key].append(name)
    chosen = {}
    for key, names in candidates.items():
        best, *others = sorted(names, key=rank.__getitem__, reverse=True)
        if others and rank[others[0]] == rank[best]:
            raise WeightsError(
                f"'{key}' in {source} fits both '{best}' and '{others[0]}'. "
                "Give the tensors in the file their full names."
            )
        chosen[best] = key
    return chosen


def _shape_mismatch(tensor: Tensor, array: NDArray[Any]) -> str:
    """Describe how the shapes differ, or return "". Older Paddle saved scalars with shape [1]."""
    ours, theirs = list(tensor.shape), list(array.shape)
    return "" if (ours or [1]) == (theirs or [1]) else f"{theirs} in the file, {ours} in the model"


def _assign(tensors: Mapping[str, Tensor], weights: Weights, keys: Mapping[str, str]) -> None:
    import paddle

    if non_finite := [key for key in keys.values() if not np.isfinite(weights.arrays[key]).all()]:
        raise WeightsError(
            f"{weights.source} holds NaN or infinity in {_list_some(non_finite)}. The run that "
            "wrote it had diverged: use an earlier checkpoint."
        )
    for name, key in keys.items():
        tensor = tensors[name]
        value = paddle.to_tensor(weights.arrays[key].reshape(tensor.shape))
        tensor.set_value(value.astype(tensor.dtype))


def _remedy(weights: Weights, only_classes: bool) -> str:
    if not only_classes:
        return "Use the config that the weights were trained with."
    in_config = weights.config.get("num_classes") if weights.config else None
    count = len(weights.classes) if weights.classes else in_config
    if count is None:
        return "Most likely num_classes is not the one that the weights were trained with."
    return f"The weights were trained with num_classes {count}: set `-o num_classes={count}`."


def _indented(details: Mapping[str, str]) -> str:
    return "".join(f"\n  {title}: {text}." for title, text in details.items() if text)


def _list_some(items: Iterable[str], limit: int = 5) -> str:
    items = list(items)
    more = f" and {len(items) - limit} more" if len(items) > limit else ""
    return ", ".join(items[:limit]) + more


def _list_shapes(misshapen: Mapping[str, str]) -> str:
    return _list_some(f"{name} ({shapes})" for name, shapes in misshapen.items())


def _summarize(names: Collection[str]) -> str:
    """List up to five names. Summarize more as a count for each top-level layer."""
    if len(names) <= 5:
        return _list_some(names)
    counts = Counter(name.partition(".")[0] for name in names)
    return _list_some((f"{count} in {part}" for part, count in counts.items()), limit=8)
