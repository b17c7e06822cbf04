"""`Weights`: a model's arrays and their metadata, whichever format they were read from."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from ppdet_lite.config import Config
from ppdet_lite.history import History
from ppdet_lite.structures import Classes

if TYPE_CHECKING:
    from paddle import nn

Arrays = dict[str, NDArray[Any]]


@dataclass(frozen=True)
class Weights:
    """A model's arrays by attribute path. Metadata that the file lacks keeps its default."""

    arrays: Arrays = field(repr=False)
    classes: Classes | None = None
    config: Config | None = field(default=None, repr=False)
    source: str = "the weights"
    generated_names: dict[str, str] = field(default_factory=dict, repr=False)
    """Attribute path to Paddle's generated name (`conv2d_0.w_0`), which is a `.pdopt`'s key."""
    normalization: Mapping[str, Any] | None = None
    """For Hugging Face models: the arguments of `NormalizeImage`."""
    required_arguments: Mapping[str, Mapping[str, Any]] = field(default_factory=dict, repr=False)
    """For Hugging Face models: the arguments that the config must give each class."""
    history: History = field(default_factory=History)
    images_per_step: int | None = None  # the global batch size in training
    classifier: Arrays = field(default_factory=dict, repr=False)
    """For timm's models: the linear head, under a `Classifier`'s names."""


def model_arrays(model: nn.Layer) -> Arrays:
    """A copy of the model's parameters and buffers, with half precision as float32."""
    return {name: upcast_half(tensor.numpy()) for name, tensor in model.state_dict().items()}


def upcast_half(array: NDArray[Any]) -> NDArray[Any]:
    """Convert float16 and bfloat16 to float32. NumPy has no bfloat16, so that comes as uint16."""
    if array.dtype == np.uint16:
        return np.asarray(array.astype(np.uint32) << np.uint32(16)).view(np.float32)
    return array.astype(np.float32) if array.dtype == np.float16 else array
