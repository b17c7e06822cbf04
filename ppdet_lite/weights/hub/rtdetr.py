"""Convert the weights of transformers' RT-DETR, RT-DETRv2 and D-FINE to our `DETR`."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from ppdet_lite.errors import WeightsError
from ppdet_lite.structures.edge_bins import edge_bins
from ppdet_lite.weights.hub.conversion import read_classes, require_supported, transposed
from ppdet_lite.weights.hub.resnet import block_name
from ppdet_lite.weights.weights import Arrays, Weights

COMPONENTS = {
    "rt_detr": ("HybridEncoder", "RTDETRTransformer"),
    "rt_detr_v2": ("HybridEncoder", "RTDETRTransformerv2"),
    "d_fine": ("DFINEEncoder", "DFINETransformer"),
}
"""Our neck and our transformer for each `model_type`."""

_ONLY_SUPPORTED = {
    "activation_function": "silu",
    "batch_norm_eps": 1e-5,
    "decoder_offset_scale": 0.5,
    "eval_idx": -1,
    "layer_norm_eps": 1e-5,
    "learn_initial_query": False,
    "with_box_refine": True,
}
_ONLY_SUPPORTED_IN_BACKBONE = {
    "downsample_in_bottleneck": False,
    "downsample_in_first_stage": False,
    "hidden_act": "relu",
    "stage_downsample_strides": [2, 2, 2, 2],
    "stem_strides": [2, 1, 1, 2, 1],
}
_RESNET_DEPTHS = {(8, False): 18, (16, False): 34, (16, True): 50, (33, True): 101, (50, True): 152}
_HGNET_STAGE_WIDTHS = {128: "N", 192: "S", 256: "M", 384: "L", 512: "X", 768: "H"}  # of the last
_RESNET_BLOCK = re.compile(r"backbone\.stages\.(\d)\.layers\.(\d+)\.(.+)")

# Applied in turn. Depending on its version, transformers has either name for some layers.
_RENAMINGS = {
    r"^model\.": "",
    r"running_mean$": "_mean",
    r"running_var$": "_variance",
    r"\.o_proj\.": ".out_proj.",
    r"\.(fc1|mlp\.fc1|mlp\.layers\.0)\.": ".linear1.",
    r"\.(fc2|mlp\.fc2|mlp\.layers\.1)\.": ".linear2.",
    r"self_attn_layer_norm": "norm1",
    r"encoder_attn_layer_norm|gateway\.norm": "norm2",
    r"^(decoder\..*)final_layer_norm": r"\1norm3",
    r"final_layer_norm": "norm2",
    r"gateway\.gate": "gate",
    r"encoder_attn": "cross_attn",
    r"\.n_points_scale": ".num_points_scale",
    # The backbone
    r"^backbone\.model\.(encoder\.)?": "backbone.",
    r"\.convolution\.": ".conv.",
    r"\.normalization\.": ".bn.",
    r"\.embedder\.stem": ".stem.stem",
    r"\.aggregation\.0": ".aggregation_squeeze_conv",
    r"\.aggregation\.1": ".aggregation_excitation_conv",
    # The neck
    r"^encoder_input_proj": "neck.input_proj",
    r"^encoder\.aifi": "encoder.encoder",
    r"^encoder\.(.*)\.norm\.": r"encoder.\1.bn.",
    r"^encoder\.": "neck.",
    # The decoder
    r"^decoder_input_proj\.(\d+)\.0": r"input_proj.\1.conv",
    r"^decoder_input_proj\.(\d+)\.1": r"input_proj.\1.norm",
    r"^(decoder\.)?class_embed": "dec_score_head",
    r"^(decoder\.)?bbox_embed": "dec_bbox_head",
    r"^decoder\.lqe_layers\.(\d+)\.reg_conf": r"quality_head.\1",
    r"^decoder\.(?!layers)": "",
    r"^(?!backbone|neck)": "transformer.",
}


def convert_rtdetr(theirs: Arrays, hub_config: Mapping[str, Any], source: str) -> Weights:
    backbone = hub_config.get("backbone_config") or {}
    require_supported(hub_config, _ONLY_SUPPORTED, source)
    require_supported(backbone, _ONLY_SUPPORTED_IN_BACKBONE, source)
    ours = {_rename(name): array for name, array in theirs.items()}
    required = _required_arguments(hub_config)
    if backbone.get("model_type") == "hgnet_v2":
        width = len(ours["backbone.stages.3.blocks.0.layers.0.conv1.conv.weight"])
        has_lab = "backbone.stem.stem1.lab.scale" in ours
        required["PPHGNetV2"] = {"arch": _HGNET_STAGE_WIDTHS[width], "use_lab": has_lab}
    elif backbone.get("model_type") == "rt_detr_resnet":
        ours, required["ResNet"] = _with_resnet_names(ours)
    else:
        raise WeightsError(
            f"{source} has a backbone that cannot be converted. Use a model whose backbone_config "
            "is an hgnet_v2 or an rt_detr_resnet."
        )
    classes = read_classes(hub_config.get("id2label"), len(ours["transformer.enc_score_head.bias"]))
    embedding = ours.pop("transformer.denoising_class_embed.weight", None)
    ours = {name: transposed(array) for name, array in ours.items()}
    if embedding is None:  # only training reads it
        embedding = np.zeros_like(ours["transformer.enc_score_head.weight"].T)
    ours["transformer.denoising_class_embed.weight"] = embedding[: len(classes)]  # less padding
    for name in [name for name in ours if ".q_proj." in name]:
        parts = [ours.pop(name.replace("q_proj", f"{role}_proj")) for role in "qkv"]
        ours[name.replace("q_proj.", "in_proj_")] = np.concatenate(parts, axis=-1)
    for cached in ("anchors", "valid_mask"):
        ours.pop(f"transformer.{cached}", None)
    if hub_config["model_type"] == "d_fine":
        # The tensors count, where `config.json` states other values.
        scale, reach = (abs(ours.pop(f"transformer.{key}").item()) for key in ("reg_scale", "up"))
        count = len(ours["transformer.dec_bbox_head.0.layers.2.bias"]) // 4 - 1
        ours["transformer.bins"] = edge_bins(count, scale, reach)
    return Weights(ours, classes, required_arguments=required)


def _rename(name: str) -> str:
    for pattern, replacement in _RENAMINGS.items():
        name = re.sub(pattern, replacement, name)
    return name


def _required_arguments(stated: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    """The settings that no tensor's shape shows."""
    neck, transformer = COMPONENTS[stated["model_type"]]
    points = np.ravel(stated["decoder_n_points"]).tolist()
    return {
        neck: {
            "use_encoder_idx": stated["encode_proj_layers"],
            "pe_temperature": stated["positional_encoding_temperature"],
            "act": stated["activation_function"],
        },
        "TransformerLayer": {
            "nhead": stated["encoder_attention_heads"],
            "activation": stated["encoder_activation_function"],
            "normalize_before": stated["normalize_before"],
        },
        transformer: {
            "nhead": stated["decoder_attention_heads"],
            "activation": stated["decoder_activation_function"],
            "num_decoder_points": points[0] if len(set(points)) == 1 else points,
            "cross_attn_sampling_method": stated.get("decoder_method", "default"),
            "query_pos_head_inv_sig": False,
        },
    }


def _with_resnet_names(arrays: Arrays) -> tuple[Arrays, dict[str, Any]]:
    """The arrays, and the arguments of their `ResNet`."""
    blocks = {(int(m[1]), int(m[2])) for m in map(_RESNET_BLOCK.match, arrays) if m}
    counts = np.bincount([stage for stage, _ in blocks]).tolist()
    has_bottlenecks = "backbone.stages.0.layers.0.layer.2.conv.weight" in arrays
    depth = _RESNET_DEPTHS[len(blocks), has_bottlenecks]
    prefixes = dict(_resnet_prefixes(counts))
    renamed = {}
    for name, array in arrays.items():
        if name.startswith("backbone."):
            prefix, layer, tensor = name.removeprefix("backbone.").rsplit(".", 2)
            name = f"backbone.{prefixes[prefix]}.{layer.replace('bn', 'norm')}.{tensor}"
        renamed[name] = array
    return renamed, {"depth": depth, "variant": "d"}


def _resnet_prefixes(counts: list[int]) -> Iterator[tuple[str, str]]:
    """Their name and ours for each convolution with its batch norm."""
    yield from ((f"embedder.embedder.{n}", f"conv1.conv1_{n + 1}") for n in range(3))
    for stage, count in enumerate(counts):
        for number in range(count):
            theirs, ours = f"stages.{stage}.layers.{number}", block_name(stage, number, count)
            yield from ((f"{theirs}.layer.{n}", f"{ours}.branch2{'abc'[n]}") for n in range(3))
            yield f"{theirs}.shortcut", f"{ours}.short"
            yield f"{theirs}.shortcut.1", f"{ours}.short.conv"  # after a pooling layer
