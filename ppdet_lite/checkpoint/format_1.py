"""The history of weights that were saved before weights listed their training images."""

from __future__ import annotations

from contextlib import suppress

from ppdet_lite.config import Config, Workspace
from ppdet_lite.config.origins import value_at
from ppdet_lite.datasets.training_images import with_training_images
from ppdet_lite.errors import DataError
from ppdet_lite.history import History
from ppdet_lite.weights.files import Weights


def recovered_history(weights: Weights, *folders: object) -> History:
    """The weights' history, with the images of a drawn training split if they can be found.

    Such weights know their data by the images' names. It is looked for where it was, and then in
    `folders`.
    """
    config = weights.config or Config()
    if weights.history.image_hashes is None and value_at(config, "TrainDataset.split_of"):
        for folder in filter(None, (value_at(config, "TrainDataset.dataset_dir"), *folders)):
            moved = config.override({"TrainDataset.dataset_dir": str(folder)})
            with suppress(DataError):
                return with_training_images(
                    weights.history, Workspace(moved).create("TrainDataset")
                )
    return weights.history
