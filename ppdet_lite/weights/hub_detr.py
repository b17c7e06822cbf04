"""The `DetrForObjectDetection` of transformers as our `DETR`."""

from __future__ import annotations

import itertools
import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from ppdet_lite.errors import WeightsError
from ppdet_lite.structures import Category, Classes
from ppdet_lite.weights.hub_fit import Arrays, Converted
from ppdet_lite.weights.hub_resnet import convert_resnet

_BACKBONE = re.compile(r"model\.backbone\.(?:conv_encoder\.)?model\.(.+)")
_ONLY_SUPPORTED = {"dilation": False, "use_timm_backbone": True, "position_embedding_type": "sine"}
_UNUSED_COCO_IDS = {0, 12, 26, 29, 30, 45, 66, 68, 69, 71, 83}
_FEED_FORWARD = {"linear1": "fc1", "linear2": "fc2"}
_LAYERS = {
    "encoder": _FEED_FORWARD | {"norm1": "self_attn_layer_norm", "norm2": "final_layer_norm"},
    "decoder": _FEED_FORWARD
    | {
        "norm1": "self_attn_layer_norm",
        "norm2": "encoder_attn_layer_norm",
        "norm3": "final_layer_norm",
    },
}


def convert_detr(theirs: Arrays, description: Mapping[str, Any], source: str) -> Converted:
    for key, value in _ONLY_SUPPORTED.items():
        if description.get(key, value) != value:
            raise WeightsError(
                f"{source} is a DETR with {key} {description[key]}, which cannot be converted. "
                "Use another, such as hf://facebook/detr-resnet-50."
            )
    own = {found[1]: array for key, array in theirs.items() if (found := _BACKBONE.match(key))}
    nested = description.get("backbone_config") or {}
    backbone = convert_resnet(own, str(description.get("backbone") or nested["backbone"]), source)
    ours = {f"backbone.{name}": array for name, array in backbone.arrays.items()}
    ours |= _stack(theirs, "encoder") | _stack(theirs, "decoder")
    ours |= _layer("transformer.decoder.norm", theirs, "model.decoder.layernorm")
    ours |= _layer("transformer.input_proj", theirs, "model.input_projection")
    ours["transformer.query_pos_embed.weight"] = theirs["model.query_position_embeddings.weight"]
    for index in range(3):
        layer = f"layers.{index}"
        ours |= _layer(f"detr_head.bbox_head.{layer}", theirs, f"bbox_predictor.{layer}")

    classes = _classes(description.get("id2label"), len(theirs["class_labels_classifier.bias"]) - 1)
    rows = [category.id for category in classes] + [-1]  # the last one is "no object"
    for name, array in _layer("detr_head.score_head", theirs, "class_labels_classifier").items():
        ours[name] = array[..., rows]
    transformer = {
        "nhead": description["encoder_attention_heads"],
        "activation": description["activation_function"],
        "position_embed_type": "sine",
        "pe_temperature": 10000,
        "pe_offset": 0,
        "normalize_before": False,
    }
    return Converted(ours, {**backbone.settings, "DETRTransformer": transformer}, classes)


def _classes(names: Mapping[str, str] | None, count: int) -> Classes:
    """A COCO head has an output for each id up to 90, of which 80 were ever labelled."""
    names = names or {str(index): str(index) for index in range(count)}
    if len(names) != count:
        raise ValueError(f"id2label names {len(names)} classes, and the head has {count}")
    classes = [Category(index, str(names[str(index)])) for index in range(count)]
    is_coco = len(classes) == 91 and (names["1"], names["90"]) == ("person", "toothbrush")
    return tuple(one for one in classes if not (is_coco and one.id in _UNUSED_COCO_IDS))


def _layer(name: str, theirs: Arrays, other: str) -> Arrays:
    """PyTorch stores a linear layer's matrix transposed."""
    weight = theirs[f"{other}.weight"]
    weight = np.ascontiguousarray(weight.T) if weight.ndim == 2 else weight
    return {f"{name}.weight": weight, f"{name}.bias": theirs[f"{other}.bias"]}


def _attention(name: str, theirs: Arrays, other: str) -> Arrays:
    ours = _layer(f"{name}.out_proj", theirs, f"{other}.out_proj")
    for kind in ("weight", "bias"):
        parts = [theirs[f"{other}.{role}_proj.{kind}"].T for role in "qkv"]
        ours[f"{name}.in_proj_{kind}"] = np.ascontiguousarray(np.concatenate(parts, axis=-1))
    return ours


def _stack(theirs: Arrays, stack: str) -> Arrays:
    ours: Arrays = {}
    for index in itertools.count():
        name, other = (f"{root}.{stack}.layers.{index}" for root in ("transformer", "model"))
        if index and f"{other}.fc1.weight" not in theirs:
            break
        ours |= _attention(f"{name}.self_attn", theirs, f"{other}.self_attn")
        if stack == "decoder":
            ours |= _attention(f"{name}.cross_attn", theirs, f"{other}.encoder_attn")
        for part, their_part in _LAYERS[stack].items():
            ours |= _layer(f"{name}.{part}", theirs, f"{other}.{their_part}")
    return ours
