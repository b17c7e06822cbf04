"""Recover the training images of format 1 weights, which store no image hashes."""

from __future__ import annotations

from contextlib import suppress

from ppdet_lite.config import Config, Workspace
from ppdet_lite.datasets.training_images import with_training_images
from ppdet_lite.errors import DataError
from ppdet_lite.history import History
from ppdet_lite.weights import Weights


def recover_history(weights: Weights, *folders: object) -> History:
    """The weights' history, with the images of an automatic training split if they are found.

    The split is rebuilt from the images' names, in the original `dataset_dir` or else in `folders`.
    """
    config = weights.config or Config()
    if weights.history.image_hashes is None and config.value_at("TrainDataset.split_of"):
        for folder in filter(None, (config.value_at("TrainDataset.dataset_dir"), *folders)):
            moved = config.override({"TrainDataset.dataset_dir": str(folder)})
            with suppress(DataError):
                dataset = Workspace(moved).create("TrainDataset")
                return with_training_images(weights.history, dataset)
    return weights.history
