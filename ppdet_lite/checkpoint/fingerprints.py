"""Fingerprints of a run's data. Checkpoints store them, so that a resume can refuse other data."""

from __future__ import annotations

import hashlib
from collections import Counter
from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from ppdet_lite.checkpoint.run_folder import ResumePoint
from ppdet_lite.config import Config, parse_yaml
from ppdet_lite.datasets import Dataset
from ppdet_lite.errors import CheckpointError
from ppdet_lite.history import HASH_DTYPE
from ppdet_lite.structures import Classes, Sample

Fingerprint = NDArray[np.uint64]
"""[images, 2]: a hash of each image's content, and one of its labels."""


def require_same_classes(resume: ResumePoint, classes: Classes, dataset: Dataset) -> None:
    before = resume.checkpoint.weights.classes
    if before and [name for _, name in before] != [name for _, name in classes]:
        raise _other_data_error(resume, dataset, "it has other classes")


def check_fingerprints(
    datasets: Mapping[str, Dataset], resume: ResumePoint | None, config: Config, tolerance: float
) -> dict[str, Fingerprint]:
    """The fingerprints of the "train" and "val" data. A resume on other data is refused."""
    now = {split: _fingerprint(dataset) for split, dataset in datasets.items()}
    if resume is None:
        return now
    saved = resume.checkpoint.state
    before = saved.get("data", {})
    for split in now.keys() & before.keys():
        if difference := _difference(before[split], now[split], tolerance):
            raise _other_data_error(resume, datasets[split], f"in {split}, {difference}")
    if not before and "conditions" in saved:  # format 1
        size, train = saved["conditions"]["dataset_size"], datasets["train"]
        if not (1 - tolerance) * size <= len(train) <= size:
            raise _other_data_error(
                resume, train, f"it has {len(train)} images, and the run had {size}"
            )
        _require_same_split(parse_yaml(saved["config"], "the checkpoint"), config)
    return before | now


def _require_same_split(before: Config, now: Config) -> None:
    split_of = before.value_at("TrainDataset.split_of")
    if split_of and not now.value_at("TrainDataset.split_of"):
        raise CheckpointError(
            "This run chose its validation images by their names. To keep them, add "
            f"-o TrainDataset.split_of='\"{split_of}\"' EvalDataset.split_of='\"{split_of}\"'."
        )


def _other_data_error(resume: ResumePoint, dataset: Dataset, reason: str) -> CheckpointError:
    return CheckpointError(
        f"{dataset.source} is not the data of the run in {resume.stem.parent}: {reason}. To "
        f"fine-tune on it, pass -o pretrain_weights={resume.stem} -o save_dir=ANOTHER "
        "and leave out -r."
    )


def _fingerprint(dataset: Dataset) -> Fingerprint:
    labels = b"".join(map(_hash_labels, dataset))
    return np.column_stack([dataset.content_hashes(), np.frombuffer(labels, HASH_DTYPE)])


def _hash_labels(sample: Sample) -> bytes:
    labels = np.float32(sample.objects.boxes).tobytes() + np.int64(sample.all_labels()).tobytes()
    if sample.labelled_classes is not None:
        labels += sample.labelled_classes.tobytes()
    return hashlib.blake2b(labels, digest_size=HASH_DTYPE.itemsize).digest()


def _difference(before: Fingerprint, now: Fingerprint, tolerance: float) -> str | None:
    """Describe how `now` differs from `before`. None if it counts as the same data.

    Users remove or replace damaged images during a run. So the fraction `tolerance` may be missing,
    and an image may have other content if its labels are the same.
    """
    new_images = int(np.isin(now[:, 0], before[:, 0], invert=True).sum())
    new_labels = (Counter(now[:, 1].tolist()) - Counter(before[:, 1].tolist())).total()
    if new_labels or new_images > len(now) / 2:
        count = max(new_images, new_labels)
        return f"{count} of its {len(now)} images are new or have other labels"
    if len(now) < (1 - tolerance) * len(before):
        return f"it has {len(now)} images, and the run had {len(before)}"
    return None
