"""What an exact resume depends on, and the warning when some of it has changed."""

from __future__ import annotations

import logging
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from ppdet_lite.checkpoint.fingerprints import Fingerprint
from ppdet_lite.config import Config, dump_yaml, parse_yaml
from ppdet_lite.config.settings import OPERATIONAL_KEYS
from ppdet_lite.config.values import as_config, changed_values
from ppdet_lite.weights.stored_config import redact_config

logger = logging.getLogger(__name__)


SERVERS_KEY = "TrainReader.servers"  # they change no result
_DATA_PATHS = (".dataset_dir", ".image_dir", ".anno_path", ".label_list")


@dataclass(frozen=True)
class Conditions:
    """What a run's result depends on besides its config. An exact resume needs the same."""

    seed: int
    compute_threads: int
    world_size: int
    images_per_step: int
    dataset_size: int


def warn_of_changes(
    saved: Mapping[str, Any], config: Config, conditions: Conditions, images: Fingerprint
) -> None:
    """`saved` is a checkpoint's state, and the rest is of the run that resumes from it."""
    texts = saved["config"], dump_yaml(config)
    before, now = (redact_config(parse_yaml(text, "the checkpoint")) for text in texts)
    settings = {
        key: text
        for key, text in _changes(before, now).items()
        # The data may have moved: fingerprints compare its content. Training reads no `weights`.
        if not key.endswith(_DATA_PATHS) and key not in (SERVERS_KEY, "weights")
    }
    others = _changes(as_config(saved["conditions"]), as_config(asdict(conditions)))
    if not np.array_equal(saved.get("data", {}).get("train", images), images):
        others["images"] = "some of the training images"
    if changed := settings | others:
        logger.warning("Changed since the checkpoint: %s.", "; ".join(changed.values()))
    if others or any(key.partition(".")[0] not in OPERATIONAL_KEYS for key in settings):
        logger.warning("The resume is no longer exact: an uninterrupted run would differ.")


def _changes(before: Config, now: Config) -> dict[str, str]:
    changes = changed_values(before, now).items()
    return {key: f"{key} from {_shown(old)} to {_shown(new)}" for key, (old, new) in changes}


def _shown(value: Any) -> str:
    return "unset" if value is None else dump_yaml(value, one_line=True)
