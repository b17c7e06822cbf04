"""Metadata about a model's training, stored in its weights and exports."""

from __future__ import annotations

import base64
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

HASH_DTYPE = np.dtype("<u8")


@dataclass(frozen=True)
class History:
    """A field is None if it is unknown, as for PaddleDetection's weights."""

    run_id: str | None = None
    epoch: int | None = None  # when the weights were saved, counted from 0
    threshold: float | None = None  # the score with the best F1 on the validation images
    image_hashes: bytes | None = field(default=None, repr=False)  # of the training images, sorted

    def with_images(self, hashes: NDArray[np.uint64]) -> History:
        """A copy that also lists the training images with these content hashes."""
        known = np.union1d(self.hashes(), hashes).astype(HASH_DTYPE)
        return replace(self, image_hashes=known.tobytes())

    def was_trained_on(self, hashes: NDArray[np.uint64]) -> NDArray[np.bool_]:
        return np.isin(hashes, self.hashes())

    def to_json(self) -> dict[str, Any]:
        """The fields that are not None, as JSON values."""
        images = None if self.image_hashes is None else base64.b64encode(self.image_hashes).decode()
        fields = vars(self) | {"image_hashes": images}
        return {key: value for key, value in fields.items() if value is not None}

    @classmethod
    def from_json(cls, fields: Mapping[str, Any]) -> History:
        """Raises ValueError or TypeError if `fields` is malformed."""
        images = fields.get("image_hashes")
        hashes = None if images is None else base64.b64decode(images, validate=True)
        if hashes and len(hashes) % HASH_DTYPE.itemsize:
            raise ValueError("the list of training images is truncated")
        return cls(fields.get("run_id"), fields.get("epoch"), fields.get("threshold"), hashes)

    def hashes(self) -> NDArray[np.uint64]:
        return np.frombuffer(self.image_hashes or b"", HASH_DTYPE)
