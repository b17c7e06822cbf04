"""Building the data sets that a config evaluates on."""

from __future__ import annotations

import inspect
from dataclasses import replace
from typing import Any

from ppdet_lite.config import Blueprint, Workspace
from ppdet_lite.datasets.completeness import require_complete
from ppdet_lite.datasets.data_folder import DataFolder
from ppdet_lite.datasets.dataset import Dataset
from ppdet_lite.datasets.findings import some_of
from ppdet_lite.errors import ConfigError, DataError


def evaluation_dataset(workspace: Workspace) -> Dataset:
    """EvalDataset, with its background images unless the config states `allow_empty: false`."""
    return _built(workspace.blueprint("EvalDataset"))


def evaluation_datasets(workspace: Workspace) -> dict[str, Dataset]:
    """EvalDataset under the name "", and each of `eval_datasets` under its own."""
    config, datasets = workspace.config, {"": evaluation_dataset(workspace)}
    for name, entry in (config.get("eval_datasets") or {}).items():
        datasets[name] = _built(workspace.blueprint(entry, config.origin("eval_datasets")))
    return datasets


def _built(blueprint: Blueprint[Any]) -> Dataset:
    if not issubclass(blueprint.cls, Dataset):
        raise ConfigError(f"{blueprint.cls.__name__} is not a data set.", where=blueprint.origin)
    defaults: dict[str, Any] = {"split": "val"} if issubclass(blueprint.cls, DataFolder) else {}
    if "allow_empty" in inspect.signature(blueprint.cls).parameters:
        defaults["allow_empty"] = True
    dataset: Dataset = replace(blueprint, arguments=defaults | dict(blueprint.arguments))()
    if dataset.missing:
        raise DataError(
            f"{dataset.source} labels images that do not exist: {some_of(dataset.missing, 5)}. "
            "A score without them would mislead. Restore them, or remove them from that file."
        )
    require_complete(dataset)
    return dataset
