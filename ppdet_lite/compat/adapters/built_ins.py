"""Our components as base classes that take PaddleDetection's constructor arguments."""

from __future__ import annotations

import sys
from typing import Any

from ppdet_lite.config.arguments import signature_of
from ppdet_lite.config.registry import REGISTRY
from ppdet_lite.config.upstream import drop_upstream_keys
from ppdet_lite.config.values import Origin, freeze

# The order of PaddleDetection's arguments, where ours differs.
_ORDER = {
    "CSPResNet": "layers channels act return_idx depth_wise use_large_stem width_mult depth_mult",
    "CustomCSPPAN": """in_channels out_channels norm_type act stage_fn block_fn stage_num block_num
        drop_block block_size keep_prob spp data_format width_mult depth_mult use_alpha trt""",
    "FPN": "in_channels out_channel spatial_scales has_extra_convs extra_stage use_c5 norm_type",
    "PPHGNetV2": "arch use_lab lr_mult_list return_idx freeze_stem_only freeze_at freeze_norm",
    "ResNet": """depth ch_in variant lr_mult_list groups base_width norm_type norm_decay freeze_norm
        freeze_at return_idx dcn_v2_stages num_stages std_senet freeze_stem_only""",
    "YOLOv3FPN": "in_channels norm_type freeze_norm data_format",
}


def built_in_classes(*packages: str) -> dict[str, Any]:
    """The components that these packages register, even if a user's class has replaced one."""
    modules = [module for name, module in sys.modules.items() if name.startswith(packages)]
    found = (vars(module).get(name) for module in modules for name in REGISTRY)
    return {cls.__name__: cls for cls in found if cls and cls.__module__.startswith(packages)}


def native_arguments(cls: type, arguments: tuple[Any, ...], options: dict[str, Any]) -> Any:
    """By name, and without those that a config would drop too."""
    order = _ORDER.get(cls.__name__, "").split() or list(signature_of(cls).parameters)
    if len(arguments) > len(order):
        raise TypeError(f"Give {cls.__name__} its arguments after the first {len(order)} by name.")
    given = dict(zip(order, arguments, strict=False), **options)
    kept, _ = drop_upstream_keys(freeze(given, Origin(f"{cls.__name__}(...)")), cls)
    return {key: given[key] for key in kept}
