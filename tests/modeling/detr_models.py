"""Very small members of the DETR family."""

import numpy as np
import paddle

import ppdet_lite.modeling  # noqa: F401
from ppdet_lite.config import Workspace, load_config
from tests.modeling.scenes import CLASSES
from tests.zoo.families import PatchBackbone  # noqa: F401


def _rtdetr(transformer):
    options = "num_queries=12 num_decoder_layers=2 nhead=2 dim_feedforward=16 num_denoising=6"
    return [
        *("HybridEncoder.hidden_dim=8", "depth_mult=0.34", "DETRPostProcess.num_top_queries=10"),
        *("TransformerLayer.nhead=2", "TransformerLayer.dim_feedforward=16"),
        *(f"{transformer}.{option}" for option in options.split()),
    ]


_DETR = "num_queries=12 num_encoder_layers=1 num_decoder_layers=2 nhead=2 dim_feedforward=16"
TINY_DETRS = {
    "detr": (
        "detr_r50",
        ["PatchBackbone.strides=[32]", *(f"DETRTransformer.{option}" for option in _DETR.split())],
    ),
    "rtdetr": ("rtdetr_r18", _rtdetr("RTDETRTransformer")),
    "discrete": ("rtdetrv2_r18_dsp", _rtdetr("RTDETRTransformerv2")),
}


def tiny_config(name, *overrides):
    config_name, shrink = TINY_DETRS[name]
    common = [f"num_classes={CLASSES}", "hidden_dim=16", "DETR.backbone=PatchBackbone"]
    return load_config(config_name, [*common, *shrink, *overrides]).without("ResNet")


def tiny_detr(name, *overrides):
    paddle.seed(0)
    return Workspace(tiny_config(name, *overrides)).create("DETR")


def scrambled(model):
    """With no weight at 0, every path matters."""
    rng = np.random.default_rng(0)
    for parameter in model.parameters():
        parameter.set_value(parameter.numpy() + rng.normal(0, 0.2, parameter.shape).astype("f4"))
    model.eval()
    return model
