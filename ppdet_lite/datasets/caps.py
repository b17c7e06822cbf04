"""How many detections an image may have, so that crowded images are not cut short."""

from __future__ import annotations

from ppdet_lite.config import Config
from ppdet_lite.config.values import leaves

CAP_KEYS = (".keep_top_k", ".nms_top_k")


def caps_for(config: Config, most_objects: int) -> dict[str, int]:
    """New values for the limits of NMS that the fullest image's objects would exceed."""
    return {
        key: 2 * most_objects
        for key, value, _ in leaves(config)
        if key.endswith(CAP_KEYS) and isinstance(value, int) and 0 < value < most_objects
    }
