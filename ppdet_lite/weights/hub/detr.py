"""Convert the weights of transformers' `DetrForObjectDetection` to our `DETR`."""

from __future__ import annotations

import itertools
import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from ppdet_lite.weights.hub.conversion import read_classes, require_supported, transposed
from ppdet_lite.weights.hub.resnet import convert_resnet
from ppdet_lite.weights.weights import Arrays, Weights

_BACKBONE = re.compile(r"model\.backbone\.(?:conv_encoder\.)?model\.(.+)")
_ONLY_SUPPORTED = {"dilation": False, "use_timm_backbone": True, "position_embedding_type": "sine"}
_KINDS = ("weight", "bias")
_COMMON_LAYERS = {"linear1": "fc1", "linear2": "fc2", "norm1": "self_attn_layer_norm"}
_LAYERS = {
    "encoder": _COMMON_LAYERS | {"norm2": "final_layer_norm"},
    "decoder": _COMMON_LAYERS | {"norm2": "encoder_attn_layer_norm", "norm3": "final_layer_norm"},
}


def convert_detr(theirs: Arrays, hub_config: Mapping[str, Any], source: str) -> Weights:
    require_supported(hub_config, _ONLY_SUPPORTED, source)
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


def _convert_layer(name: str, theirs: Arrays, their_name: str) -> Arrays:
    return {f"{name}.{kind}": transposed(theirs[f"{their_name}.{kind}"]) for kind in _KINDS}


def _convert_attention(name: str, theirs: Arrays, their_name: str) -> Arrays:
    ours = _convert_layer(f"{name}.out_proj", theirs, f"{their_name}.out_proj")
    for kind in _KINDS:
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
