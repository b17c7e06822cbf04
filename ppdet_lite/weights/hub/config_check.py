"""Check that a config builds the network that converted weights were trained in."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from ppdet_lite.config import Blueprint, Config, Workspace
from ppdet_lite.config.arguments import signature_of
from ppdet_lite.config.workspace import UnknownComponentError
from ppdet_lite.errors import WeightsError
from ppdet_lite.weights.weights import Weights


def check_required_arguments(weights: Weights, config: Config) -> None:
    """Tensor shapes are not enough: a stride or an activation can differ while all shapes match."""
    try:
        model = Workspace(config).blueprint(config["architecture"])
    except UnknownComponentError:  # not imported yet. A Trainer imports them, and checks again
        return
    required = weights.required_arguments
    components = {component.cls.__name__: component for component in model.walk()}
    if not components.keys() & required.keys():
        raise WeightsError(
            f"{weights.source} is for a model with a {' or a '.join(required)}, and this one "
            f"has {', '.join(components)}. Use other weights or another config."
        )
    overrides = [
        f"{name}.{key}={value}".replace(" ", "")
        for name, arguments in required.items()
        if name in components
        for key, value in _differing_arguments(components[name], arguments).items()
    ]
    if overrides:
        raise WeightsError(
            f"{weights.source} was trained in another network than the config describes, and "
            f"would give wrong results. Set `-o {' '.join(overrides)}`, or use other weights."
        )


def _differing_arguments(component: Blueprint[Any], required: Mapping[str, Any]) -> dict[str, Any]:
    parameters = signature_of(component.cls).parameters
    return {
        key: value
        for key, value in required.items()
        if key in parameters
        and not np.array_equal(component.arguments.get(key, parameters[key].default), value)
    }
