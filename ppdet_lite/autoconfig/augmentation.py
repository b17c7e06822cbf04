"""Choose the augmentation for a small data set."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ppdet_lite.config import Config, thaw
from ppdet_lite.datasets.dataset import columns_of
from ppdet_lite.transforms.configured import name_and_arguments
from ppdet_lite.transforms.mixing import MIXING_TRANSFORMS

_STEPS, _SCHEDULE = "TrainReader.sample_transforms", "TrainReader.transform_schedulers"
_REPLACED = {"Decode", "RandomCrop", "RandomExpand"}


def mosaic_choices(config: Config, is_fixed: Callable[[str], bool]) -> dict[str, Any]:
    """A mosaic in place of SSD's crop, which varies the scale too much for a short run.

    It is for a detector of boxes that stretches its images, and has no mixing or schedule yet.
    """
    steps = config.value_at(_STEPS) or ()
    names = [name_and_arguments(step)[0] for step in steps]
    evaluation = dict(
        map(name_and_arguments, config.value_at("EvalReader.sample_transforms") or ())
    )
    if (
        "RandomCrop" not in names
        or set(names).intersection(MIXING_TRANSFORMS)
        or config.value_at(_SCHEDULE)
        or any(map(is_fixed, (_STEPS, _SCHEDULE)))
        or columns_of(config.value_at("TrainDataset.data_fields") or ())
        or "Resize" not in evaluation
        or evaluation["Resize"].get("keep_ratio")
    ):
        return {}
    kept = [thaw(step) for step, name in zip(steps, names, strict=True) if name not in _REPLACED]
    return {
        _STEPS: [{"Decode": {}}, {"RandomMosaic": {}}, *kept],
        _SCHEDULE: [{"RandomMosaic": {"stop_epoch": "85%"}}],
    }
