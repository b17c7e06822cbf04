"""`load`: a `Model` from a config, weights or an export."""

from __future__ import annotations

from typing import Any

from ppdet_lite.advice import FOR_MODEL, advice
from ppdet_lite.api.model import Model, StrPath
from ppdet_lite.api.predicting import CALL_OPTIONS
from ppdet_lite.autoconfig.flags import apply_arguments
from ppdet_lite.errors import UserError
from ppdet_lite.jobs.models import find_model
from ppdet_lite.logs import package_log


@advice(FOR_MODEL)
@package_log()
def load(source: StrPath, **settings: Any) -> Model:
    """Load a model from a config's name or file, our weights, a run's folder or an export.

    `settings` are the commands' flags, such as `device` and `weights`, or config keys, as after
    `-o`. Paddle is imported only once the model needs it.

    >>> model = load("picodet_s_320", TrainReader={"batch_size": 8})
    >>> model = load("output/picodet_s_320", device="cpu")
    """
    for word in settings.keys() & CALL_OPTIONS:
        raise UserError(f"load does not take {word}. Pass it to a call: model(IMAGE, {word}=...).")
    config, exported = find_model(source)
    if exported and "weights" in settings:
        raise UserError(f"{exported} is an export, with weights of its own. Leave out weights.")
    return Model(apply_arguments(config, settings), exported)
