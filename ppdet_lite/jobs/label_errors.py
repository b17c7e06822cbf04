"""Find the labels of a data set that a model disagrees with, and write the page that shows them."""

from __future__ import annotations

import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ppdet_lite.checkpoint import read_weights
from ppdet_lite.checkpoint.format_1 import recover_history
from ppdet_lite.checkpoint.weights_choice import choose_weights
from ppdet_lite.config import Config
from ppdet_lite.datasets import Dataset
from ppdet_lite.datasets.corrections import CHOICES_FORMAT, fingerprint, image_name
from ppdet_lite.datasets.data_folder import DataFolder, Split
from ppdet_lite.datasets.findings import some_of
from ppdet_lite.datasets.shared_classes import SharedClasses
from ppdet_lite.datasets.sources import DataSources
from ppdet_lite.datasets.training_images import training_images_in
from ppdet_lite.files import expand_home
from ppdet_lite.jobs import job
from ppdet_lite.jobs.data_check import quiet_readers
from ppdet_lite.jobs.predictors import load_predictor
from ppdet_lite.logs import with_eval_progress
from ppdet_lite.metrics.report.data import Json
from ppdet_lite.metrics.report.suspects import render_suspects
from ppdet_lite.metrics.suspects import Suspect, find_suspects
from ppdet_lite.outputs import OutputError, OutputFiles
from ppdet_lite.redaction import shareable_path
from ppdet_lite.runtime import Predictor
from ppdet_lite.structures import Classes, Sample

_LEARNT = "A model learns the mistakes in its training labels, so it finds fewer of those."


@dataclass(frozen=True)
class LabelErrors:
    """Those of one source of data."""

    suspects: list[Json]  # worst first
    checked: int  # images
    trained_on: int | None  # of those; None if the model does not record its training images
    notes: list[str]
    page: Path


@job()
def find_label_errors(
    config: Config,
    sources: DataSources,
    output_dir: str | Path,
    *,
    split: Split | None = None,
    **model_options: Any,
) -> list[LabelErrors]:
    """Check all images of each source, or those of `split`. `model_options` go to `load_predictor`.

    Each source has its own page and keeps its own class names, since it is corrected on its own.
    """
    for catalog in sources.with_any_labels().catalogs():
        catalog.require_boxes()
    roots = [catalog.layout.root for catalog in sources.catalogs()]
    files, pages = OutputFiles(), _page_paths(roots, expand_home(output_dir).resolve())
    files.check(pages)
    predictor = load_predictor(config, **model_options)
    predictor.task.require_boxes("The search for label errors")
    model = model_options.get("model_dir") or choose_weights(config)
    if predictor.history.image_hashes is None and not model_options.get("model_dir"):
        predictor.history = recover_history(read_weights(model, config), *sources.paths)
    choice = sources.with_choice_of(DataSources.stored(config.get("TrainDataset"))).choice
    results = []
    for path, data_format, root, page in zip(
        sources.paths, sources.formats, roots, pages, strict=True
    ):
        with quiet_readers():
            whole = DataFolder(path, "all", data_format, load_crowd=True)
            dataset = DataFolder(path, split, data_format, load_crowd=True) if split else whole
        shared = SharedClasses.of(whole, predictor.classes, choice)
        result, samples = _check(predictor, dataset, shared, page)
        name = page.stem.removesuffix("_labels")
        choices_file = f"{name}_choices.json"
        html = render_suspects(
            [one | {"image": image_name(Path(one["image"]), root)} for one in result.suspects],
            samples,
            predictor.pipeline.pixel_scale,
            data=root.name,
            model=Path(shareable_path(model)).name,
            images=result.checked,
            notes=result.notes,
            command=_fix_command(path, data_format, choices_file, f"{name}_fixed"),
            choices_file=choices_file,
            choices_format=CHOICES_FORMAT,
        )
        files.write(page, html.encode(errors="replace"))
        results.append(result)
    return results


def _fix_command(path: str, data_format: str | None, choices_file: str, output_dir: str) -> str:
    words = ["ppdet-lite", "fix-labels", "--data", shareable_path(path)]
    words += ["--data_format", data_format] if data_format else []
    return shlex.join([*words, "--choices", choices_file, "--output_dir", output_dir])


def _page_paths(roots: Sequence[Path], folder: Path) -> list[Path]:
    if any(map(folder.is_relative_to, roots)):
        raise OutputError(f"{folder} is inside the data's folder. Choose another --output_dir.")
    names = [root.name for root in roots]
    if len(set(names)) < len(names):
        names = [f"{name}_{number}" for number, name in enumerate(names, 1)]
    return [folder / f"{name}_labels.html" for name in names]


def _check(
    predictor: Predictor, dataset: Dataset, shared: SharedClasses, page: Path
) -> tuple[LabelErrors, list[Sample]]:
    """The result, and each suspect's image. The survey has reported the unreadable images."""
    results = with_eval_progress(predictor.predict(dataset, lambda _: None), predictor.batch_size)
    found = {one.detections.image_id: shared.detections(one.detections) for one in results}
    dataset = dataset.subset(np.array([sample.image_id in found for sample in dataset]))
    samples, is_seen = list(dataset), training_images_in(dataset, predictor.history)
    suspects = find_suspects(
        [shared.objects(sample.objects) for sample in samples],
        [found[sample.image_id] for sample in samples],
        shared.is_checked,
        is_seen,
    )
    prints = {n: fingerprint(samples[n], dataset.classes) for n in {one.image for one in suspects}}
    records = [
        _record(one, samples[one.image], dataset.classes)
        | {"trained_on": bool(is_seen[one.image]), "fingerprint": prints[one.image]}
        for one in suspects
    ]
    trained_on = None if predictor.history.image_hashes is None else int(is_seen.sum())
    notes = list(_notes(len(samples), trained_on, shared.unknown))
    result = LabelErrors(records, len(samples), trained_on, notes, page)
    return result, [samples[one.image] for one in suspects]


def _record(suspect: Suspect, sample: Sample, classes: Classes) -> Json:
    def rounded(box: NDArray[np.floating]) -> list[float]:
        return box.astype(np.float64).round(2).tolist()

    # Only the sample has the label as it was before classes were merged.
    own = suspect.label if suspect.row is None else sample.objects.labels[suspect.row]
    suggested = own if suspect.suggested_label == suspect.label else suspect.suggested_label
    return {
        "image": str(sample.path),
        "kind": suspect.kind,
        "box": rounded(suspect.box),
        "score": round(suspect.score, 4),
        "class": classes[own].name,
        "suggested_class": None if suggested is None else classes[suggested].name,
        "suggested_box": None if suspect.suggested_box is None else rounded(suspect.suggested_box),
        "row": suspect.row,
    }


def _notes(images: int, trained_on: int | None, unknown: Sequence[str]) -> Iterator[str]:
    if trained_on is None:
        yield f"The model does not record whether it was trained on these images. {_LEARNT}"
    elif trained_on:
        yield f"The weights were trained on {trained_on} of these {images} images. {_LEARNT}"
    if unknown:
        yield f"The labels of {some_of(unknown, 10)} are not checked: the model has no such class."
