"""PaddleDetection builds some heads' targets in a reader's transform, and configures them there."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ppdet_lite.config.values import as_config, thaw
from ppdet_lite.errors import ConfigError
from ppdet_lite.transforms.configured import reader_steps


class TargetSettings:
    """The arguments that a reader's section gives its transform `transform`, if any."""

    def __init__(self, reader: Mapping[str, Any] | None, transform: str) -> None:
        self.transform = transform
        steps = dict(reader_steps(as_config(reader or {})))
        self.is_listed, self.arguments = transform in steps, thaw(steps.get(transform, {}))

    def get(self, key: str, default: Any) -> Any:
        return self.arguments.get(key, default)

    def check(self, **expected: Any) -> None:
        """Call it only in training, so that evaluation accepts any TrainReader."""
        for key, value in thaw(expected).items():
            if (stated := self.get(key, value)) != value:
                raise ConfigError(
                    f"TrainReader's {self.transform} has the {key} {stated}, but the model has "
                    f"{value}. Make them equal, or remove the unneeded {self.transform}."
                )
