"""Which score threshold a prediction uses."""

from __future__ import annotations

from typing import Literal

from ppdet_lite.errors import UserError
from ppdet_lite.runtime.exported import ExportedNetwork
from ppdet_lite.runtime.predictor import Predictor

Threshold = float | Literal["auto"] | None
_DEFAULT = 0.5


def resolve_threshold(predictor: Predictor, threshold: Threshold) -> float:
    """A number stands. Otherwise an export's `draw_threshold` holds if the user has edited it.

    Failing that, "auto" is the threshold that validation found, and None is 0.5.
    """
    name, network = "--threshold", predictor.network
    edited = network.manifest.edited_threshold if isinstance(network, ExportedNetwork) else None
    if threshold in (None, "auto") and edited is not None:
        name, threshold = "draw_threshold in infer_cfg.yml", edited
    elif threshold is None:
        threshold = _DEFAULT
    elif threshold == "auto":
        threshold = predictor.history.threshold
    if threshold is None:
        raise UserError(
            "This model carries no threshold for 'auto': only one trained with --eval does. "
            "Give --threshold a number, such as the one that the evaluation report suggests."
        )
    if isinstance(threshold, str) or not 0 <= threshold <= 1:
        raise UserError(f"{name} is {threshold}, but must be from 0 to 1.")
    return threshold
