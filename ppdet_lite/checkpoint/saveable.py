"""Keep out of a checkpoint any state of a user's class that could not be read back."""

from __future__ import annotations

import io
import logging
from typing import Any

from ppdet_lite.errors import ConfigError
from ppdet_lite.weights import write_pickle
from ppdet_lite.weights.pickles import load_pickle

logger = logging.getLogger(__name__)


_UNSAVEABLE = (
    "The state of the %s cannot be saved. It may hold only numbers, text, lists, dicts and NumPy "
    "arrays."
)


def require_saveable(state: dict[str, Any], owner: str) -> None:
    if not _can_be_saved(state):
        raise ConfigError(_UNSAVEABLE % owner)


def if_saveable(state: dict[str, Any], owner: str) -> dict[str, Any]:
    """During a run it is better to lose this state than the whole checkpoint."""
    if _can_be_saved(state):
        return state
    logger.warning(_UNSAVEABLE, owner)
    return {}


def _can_be_saved(state: Any) -> bool:
    try:
        write_pickle(buffer := io.BytesIO(), state)
        buffer.seek(0)
        load_pickle(buffer, "it")
    except Exception:
        return False
    return True
