"""Convert the weights of transformers' `DetrForObjectDetection` to our `DETR`."""

from __future__ import annotations

import itertools
import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from ppdet_lite.errors import WeightsError
from ppdet_lite.structures import Category, Classes
from ppdet_lite.weights.hub.resnet import convert_resnet
from ppdet_lite.weights.weights import Arrays, Weights

_BACKBONE = re.compile(r"model\.backbone\.(?:conv_encoder\.)?model\.(.+)")
_ONLY_SUPPORTED = {"dilation": False, "use_timm_backbone": True, "position_embedding_type": "sine"}
_COCO_IDS = sorted(set(range(1, 91)) - {12, 26, 29, 30, 45, 66, 68, 69, 71, 83})
_COCO_NAMES = {  # for Pascal VOC's, which many COCO models state
    "aeroplane": "airplane",
    "diningtable": "dining table",
    "motorbike": "motorcycle",
    "pottedplant": "potted plant",
    "sofa": "couch",
    "tvmonitor": "tv",
}
_COMMON_LAYERS = {"linear1": "fc1", "linear2": "fc2", "norm1": "self_attn_layer_norm"}
_LAYERS = {
    "encoder": _COMMON_LAYERS | {"norm2": "final_layer_norm"},
    "decoder": _COMMON_LAYERS | {"norm2": "encoder_attn_layer_norm", "norm3": "final_layer_norm"},
}


def convert_detr(theirs: Arrays, hub_config: Mapping[str, Any], source: str) -> Weights:
    for key, value in _ONLY_SUPPORTED.items():
        if hub_config.get(key, value) != value:
            raise WeightsError(
                f"{source} is a DETR with {key} {hub_config[key]}, which cannot be converted. "
                "Use another, such as hf://facebook/detr-resnet-50."
            )
    resnet = {match[1]: array for key, array in theirs.items() if (match := _BACKBONE.match(key))}
    nested = hub_config.get("backbone_config") or {}
    backbone = convert_resnet(resnet, str(hub_config.get("backbone") or nested["backbone"]), source)
    ours = {f"backbone.{name}": array for name, array in backbone.arrays.items()}
    ours |= _convert_stack(theirs, "encoder") | _convert_stack(theirs, "decoder")
    ours |= _convert_layer("transformer.decoder.norm", theirs, "model.decoder.layernorm")
    ours |= _convert_layer("transformer.input_proj", theirs, "model.input_projection")
    ours["transformer.query_pos_embed.weight"] = theirs["model.query_position_embeddings.weight"]
    for index in range(3):
        layer = f"layers.{index}"
        ours |= _convert_layer(f"detr_head.bbox_head.{layer}", theirs, f"bbox_predictor.{layer}")

    num_classes = len(theirs["class_labels_classifier.bias"]) - 1
    classes = read_classes(hub_config.get("id2label"), num_classes)
    rows = [category.id for category in classes] + [-1]  # the last one is "no object"
    score_head = _convert_layer("detr_head.score_head", theirs, "class_labels_classifier")
    ours |= {name: array[..., rows] for name, array in score_head.items()}
    transformer = {
        "nhead": hub_config["encoder_attention_heads"],
        "activation": hub_config["activation_function"],
        "position_embed_type": "sine",
        "pe_temperature": 10000,
        "pe_offset": 0,
        "normalize_before": False,
    }
    required = {**backbone.required_arguments, "DETRTransformer": transformer}
    return Weights(ours, classes, required_arguments=required)


def read_classes(names: Mapping[str, str] | None, count: int) -> Classes:
    """A COCO head has an output for each id from 0 to 90, or for each of the 80 that COCO uses.

    Either way the result is those 80, with COCO's own ids and names.
    """
    if not names or all(name == f"LABEL_{index}" for index, name in names.items()):
        names = {str(index): str(index) for index in range(count)}
    if len(names) != count:
        raise ValueError(f"id2label names {len(names)} classes, and the head has {count}")
    listed = [str(names[str(index)]) for index in range(count)]
    if count == 91 and (listed[1], listed[-1]) == ("person", "toothbrush"):
        return tuple(Category(id_, listed[id_]) for id_ in _COCO_IDS)
    if count == 80 and (listed[0], listed[-1]) == ("person", "toothbrush"):
        return tuple(map(Category, _COCO_IDS, (_COCO_NAMES.get(name, name) for name in listed)))
    return tuple(map(Category, range(count), listed))


def _convert_layer(name: str, theirs: Arrays, their_name: str) -> Arrays:
    """Rename a weight and a bias. PyTorch stores the matrix of a linear layer transposed."""
    weight = theirs[f"{their_name}.weight"]
    weight = np.ascontiguousarray(weight.T) if weight.ndim == 2 else weight
    return {f"{name}.weight": weight, f"{name}.bias": theirs[f"{their_name}.bias"]}


def _convert_attention(name: str, theirs: Arrays, their_name: str) -> Arrays:
    ours = _convert_layer(f"{name}.out_proj", theirs, f"{their_name}.out_proj")
    for kind in ("weight", "bias"):
        parts = [theirs[f"{their_name}.{role}_proj.{kind}"].T for role in "qkv"]
        ours[f"{name}.in_proj_{kind}"] = np.ascontiguousarray(np.concatenate(parts, axis=-1))
    return ours


def _convert_stack(theirs: Arrays, stack: str) -> Arrays:
    ours: Arrays = {}
    for index in itertools.count():
        name, their_name = (f"{root}.{stack}.layers.{index}" for root in ("transformer", "model"))
        if index and f"{their_name}.fc1.weight" not in theirs:
            break
        ours |= _convert_attention(f"{name}.self_attn", theirs, f"{their_name}.self_attn")
        if stack == "decoder":
            ours |= _convert_attention(f"{name}.cross_attn", theirs, f"{their_name}.encoder_attn")
        for part, their_part in _LAYERS[stack].items():
            ours |= _convert_layer(f"{name}.{part}", theirs, f"{their_name}.{their_part}")
    return ours
