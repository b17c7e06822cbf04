"""Load a trained detector as a teacher, and run it on a student's batches."""

from __future__ import annotations

import hashlib
import logging
from pathlib import Path

import numpy as np
import paddle
from paddle import nn

from ppdet_lite.autoconfig.from_weights import with_trained_settings
from ppdet_lite.batches import Batch, Images
from ppdet_lite.checkpoint import read_weights
from ppdet_lite.checkpoint.weights_choice import choose_weights, resolve_weights
from ppdet_lite.config import Config, Workspace, bundled_configs, load_config
from ppdet_lite.config.settings import Settings
from ppdet_lite.errors import ConfigError, WeightsError
from ppdet_lite.modeling.detector import Detector, Outputs
from ppdet_lite.modeling.distillation.features import resized
from ppdet_lite.modeling.layers.precision import full_precision
from ppdet_lite.modeling.tensors import constant
from ppdet_lite.structures import Classes
from ppdet_lite.structures.geometry import STRIDE
from ppdet_lite.transforms.photometric import NormalizeImage
from ppdet_lite.weights import Weights, is_url, load_pretrained, load_strictly
from ppdet_lite.weights.normalization import with_normalization_of

logger = logging.getLogger(__name__)


class Teacher(nn.Layer):
    """The model that the student's config names as `teacher`, or else its slim config."""

    def __init__(self, student: Config, slim: Config | None, classes: Classes) -> None:
        super().__init__()
        config, weights = read_teacher(student, slim)
        _refuse_own_folder(weights, student)
        self.source, self.checksum = weights.source, _checksum(weights)
        self.model = _loaded_model(config, weights, classes)
        scale, shift = _normalization(with_normalization_of(config, weights))
        own_scale, own_shift = _normalization(student)
        self._scale, self._shift = scale / own_scale, shift - own_shift * scale / own_scale
        logger.info("Teacher: %s, from %s", type(self.model).__name__, self.source)

    @paddle.no_grad()
    def forward(self, batch: Batch) -> Outputs:
        """It sees the student's pixels, normalised as its own were in training."""
        image, im_shape, scale_factor = batch.images
        size = [max(round(side / STRIDE), 1) * STRIDE for side in image.shape[2:]]
        with full_precision():
            if size != image.shape[2:]:  # most necks join only levels that halve exactly
                im_shape = im_shape * constant(np.divide(size, image.shape[2:]))
            image = resized(image, size) * constant(self._scale) + constant(self._shift)
        images = Images(image, im_shape, scale_factor)
        return self.model.compute_outputs(batch._replace(images=images))


def read_teacher(student: Config, slim: Config | None) -> tuple[Config, Weights]:
    """Our weights hold their config. Others need a config file or a slim config."""
    source, config = str(student.get("teacher") or ""), slim
    if source.endswith((".yml", ".yaml")) or source in bundled_configs():
        config = load_config(source)
        weights = read_weights(choose_weights(config), config)
        return with_trained_settings(config, weights), weights
    if not source and slim and not (source := slim.get("pretrain_weights", "")):
        message = "it names no pretrain_weights for the teacher. Add them, or --teacher WEIGHTS."
        raise ConfigError(message, where=student["slim_config"])
    weights = read_weights(resolve_weights(source), config)
    if not (config := weights.config or config):
        raise ConfigError(
            f"The teacher {weights.source} contains no config. Give --teacher a config file whose "
            "`weights` are these."
        )
    return config, weights


def _loaded_model(config: Config, weights: Weights, classes: Classes) -> Detector:
    """Its outputs are in the order of the student's classes."""
    names = [name for _, name in classes]
    stated = config.get("class_names") or names
    own = [name for _, name in weights.classes] if weights.classes else list(map(str, stated))
    if sorted(map(str.casefold, own)) != sorted(map(str.casefold, names)):
        raise ConfigError(
            f"The classes differ: the teacher {weights.source} has {_listed(own)}, and the "
            f"training data has {_listed(names)}. Train the teacher on these classes first."
        )
    config = config.override({"num_classes": len(classes)}, "the derived")
    model = Workspace(config).create(config["architecture"])
    try:
        load_strictly(model, weights)
    except WeightsError as error:
        raise WeightsError(
            f"The teacher must be trained on the {len(classes)} classes of the data. {error}"
        ) from None
    if own != names:
        load_pretrained(model, weights, classes, own)
    return model


def _listed(names: list[str]) -> str:
    return f"{len(names)} ({', '.join(names[:10])}{', ...' * (len(names) > 10)})"


def _refuse_own_folder(weights: Weights, student: Config) -> None:
    folder = Settings.parse(student).run.folder
    if not is_url(weights.source) and Path(weights.source).resolve().parent == folder.resolve():
        raise ConfigError(
            f"The teacher is in {folder}, where this run would replace it. Give the run another "
            "folder, with --name NAME."
        )


def _checksum(weights: Weights) -> str:
    digest = hashlib.sha256()
    for _, array in sorted(weights.arrays.items()):
        digest.update(array.tobytes())
    return digest.hexdigest()


def _normalization(config: Config) -> np.ndarray:
    """[2, 3, 1, 1]: what a model's reader multiplies each channel by, and what it then adds."""
    reader = next(filter(config.get, ("EvalReader", "TestReader", "TrainReader")))
    parts = Workspace(config).blueprint(reader).walk()
    found = [part().normalization for part in parts if part.cls is NormalizeImage]
    return np.reshape(found[0] if found else [[1.0] * 3, [0.0] * 3], (2, 3, 1, 1))
