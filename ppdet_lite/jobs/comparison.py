"""Compare runs: their scores, their curves and their configs."""

from __future__ import annotations

import os
import tempfile
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from ppdet_lite.checkpoint.metrics_file import CLASS_AP_PREFIX
from ppdet_lite.datasets.data_folder import Split
from ppdet_lite.datasets.evaluation_sets import labelled_sets
from ppdet_lite.datasets.findings import some_of
from ppdet_lite.datasets.sources import DataSources
from ppdet_lite.errors import UserError
from ppdet_lite.files import expand_home
from ppdet_lite.history import History
from ppdet_lite.jobs import job
from ppdet_lite.jobs.differences import differing_keys
from ppdet_lite.jobs.evaluation import build_scorer, evaluate_predictor, evaluation_config
from ppdet_lite.jobs.models import config_in_weights
from ppdet_lite.jobs.predictors import load_predictor
from ppdet_lite.jobs.runs import SavedRun, read_run
from ppdet_lite.metrics.comparison import Evaluated, difference, mismatch
from ppdet_lite.metrics.report.comparison import Curves, render_comparison
from ppdet_lite.metrics.report.data import Json
from ppdet_lite.metrics.report.reading import read_report
from ppdet_lite.outputs import OutputFiles
from ppdet_lite.redaction import shareable_path

PAGE = "compare.html"
_NO_EVALUATION = "has no evaluation"
_PLOTS = {
    ("eval", "bbox_ap"): "Validation AP",
    ("eval", "bbox_ap50"): "Validation AP50",
    ("eval", "mask_ap"): "Validation mask AP",
    ("eval", "top1"): "Validation top-1",
    ("eval", "keypoint_ap"): "Validation keypoint AP",
    ("eval", "loss"): "Validation loss",
    ("train", "loss"): "Training loss",
    ("train", "learning_rate"): "Learning rate",
}


@job()
def compare(
    folders: Sequence[str | Path],
    output_dir: str | Path,
    data: DataSources | None = None,
    split: Split | None = None,
) -> Json:
    """Write the page, and return its numbers. With `data`, each run is first scored on that."""
    if split and data is None:
        raise UserError("--split has no effect on its own. Add --data PATH.")
    # The shell's `output/*` also names files, such as this page.
    paths = [path for path in folders if not os.path.isfile(path)]  # noqa: PTH113
    runs = list(map(read_run, paths or folders))
    files, page = OutputFiles(), expand_home(output_dir).absolute() / PAGE
    files.check([page])
    if data is None:
        reports = [read_report(run.folder) for run in runs]
    else:
        reports = list(_evaluate_together(runs, data, split))

    names = _short_names([run.folder for run in runs])
    entries = list(map(_entry, names, runs, reports))
    baseline = _add_verdicts(entries, [Evaluated(one) if one else None for one in reports])
    keys = differing_keys([run.config.without("filename", "save_dir") for run in runs])
    ignored = [shareable_path(path) for path in folders if path not in paths]
    comparison = {
        "baseline": baseline,
        "runs": entries,
        "keys": {key: _without_private_paths(values) for key, values in keys.items()},
        "notes": list(_notes(entries, baseline, ignored, has_data=data is not None)),
    }
    html = render_comparison(comparison, list(map(_curves, runs, reports)))
    files.write(page, html.encode(errors="replace"))
    return comparison | {"page": str(page)}


def _evaluate_together(
    runs: Sequence[SavedRun], data: DataSources, split: Split | None
) -> Iterator[Json | None]:
    """Each run's report on the images that none of them was trained on."""
    configs, seen = [], b""
    for run in runs:
        config = config_in_weights(run.folder, "Leave this run out.").without("eval_datasets")
        wanted = {"weights": run.folder, "eval_report": True, "save_prediction_only": False}
        config, history = evaluation_config(config.override(wanted), data, split)
        configs.append(config)
        seen += history.image_hashes or b""
    for config in configs:
        dataset = labelled_sets(config, History(image_hashes=seen))[""]
        predictor = load_predictor(config, reader="EvalReader")
        with tempfile.TemporaryDirectory() as scratch:
            scorer = build_scorer(
                config,
                predictor.task,
                folder=Path(scratch),
                model_name="run",
                writes_detections=False,
            )
            evaluate_predictor(predictor, dataset, scorer)
            yield read_report(Path(scratch))


def _entry(name: str, run: SavedRun, report: Json | None) -> Json:
    """The scores of the report. Without one, those that training logged for the best weights."""
    if report:
        metrics = report["metrics"]
        class_ap = {
            one["name"]: one["ap"] for one in report["classes"] if one.get("ap") is not None
        }
    else:
        logged = {row.epoch: row.values for row in run.rows if row.kind == "eval"}
        values = logged.get(
            max(logged, default=0) if run.best_epoch is None else run.best_epoch, {}
        )
        metrics = {
            _metric_name(run, key): value
            for key, value in values.items()
            if CLASS_AP_PREFIX not in key and value != -1
        }
        class_ap = {
            key.removeprefix(CLASS_AP_PREFIX): value
            for key, value in values.items()
            if key.startswith(CLASS_AP_PREFIX)
        }
    scored = report or {}
    return {
        "name": name,
        "folder": str(run.folder),
        "epochs": max((row.epoch + 1 for row in run.rows), default=None),
        "seconds": run.seconds,
        "data": scored.get("data") and shareable_path(scored["data"]),
        "split": scored.get("split"),
        "images": scored.get("images"),
        "metrics": metrics,
        "class_ap": class_ap,
        "difference": None,
    }


def _metric_name(run: SavedRun, logged: str) -> str:
    """Training logs VOC's mAP under the name of COCO's AP, with which it cannot be compared."""
    return "voc_map" if logged == "bbox_ap" and run.config.get("metric") == "VOC" else logged


def _add_verdicts(entries: Sequence[Json], evaluations: Sequence[Evaluated | None]) -> str | None:
    """Compare each run with the first one that allows it, and return that one's name."""
    candidates = sorted(filter(None, evaluations), key=lambda one: one.matches is None)
    baseline, name = next(iter(candidates), None), None
    for entry, evaluated in zip(entries, evaluations, strict=True):
        if not (baseline and evaluated):
            entry["verdict"] = "has no report" if entry["metrics"] else _NO_EVALUATION
        elif evaluated is baseline:
            entry["verdict"], name = "baseline", entry["name"]
        elif reason := mismatch(baseline, evaluated):
            entry["verdict"] = reason
        else:
            entry["difference"], entry["verdict"] = difference(baseline, evaluated)
    return name


def _notes(
    entries: Sequence[Json], baseline: str | None, ignored: Sequence[str], has_data: bool
) -> Iterator[str]:
    remedy = "" if has_data else " Add --data PATH to score all runs on the same images."
    by_reason = defaultdict(list)
    for entry in entries:
        if not entry["difference"] and entry["verdict"] != "baseline":
            by_reason[entry["verdict"]].append(entry["name"])
    for reason, names in by_reason.items():
        consequence = "so there is no interval"
        if reason.startswith("scored"):
            consequence = f"so the scores cannot be compared with those of {baseline}"
        elif reason == _NO_EVALUATION:
            consequence = "so there is no score"
        yield f"{some_of(names, 10)}: {reason}, {consequence}.{remedy}"
    if ignored:
        yield f"Files are not runs, and are left out: {some_of(ignored)}."


def _curves(run: SavedRun, report: Json | None) -> Curves:
    steps_per_epoch = max([1, *(row.step / (row.epoch + 1) for row in run.rows)])
    curves = {
        ("Validation VOC mAP" if _metric_name(run, key) != key else title, "epoch"): [
            (row.step / steps_per_epoch, row.values[key])
            for row in run.rows
            if row.kind == kind and row.values.get(key, -1) != -1
        ]
        for (kind, key), title in _PLOTS.items()
    }
    precision = report["curves"]["precision_by_recall"] if report and "curves" in report else []
    title = "Precision by recall, over all objects"
    curves[title, "recall"] = [(x / 100, y) for x, y in enumerate(precision) if y is not None]
    return {key: points for key, points in curves.items() if points}


def _short_names(paths: Sequence[Path]) -> list[str]:
    """The last part of each path, with as many folders as tell it from the other paths."""
    every = [Path(os.path.normpath(path)).parts for path in paths]

    def shortest(parts: tuple[str, ...]) -> str:
        others = set(every) - {parts}
        ends = (parts[-count:] for count in range(1, len(parts)))
        unique = (end for end in ends if all(other[-len(end) :] != end for other in others))
        return Path(*next(unique, parts)).as_posix()

    return list(map(shortest, every))


def _without_private_paths(values: Sequence[Any]) -> list[Any]:
    paths = [value for value in values if isinstance(value, str) and Path(value).is_absolute()]
    short = dict(zip(paths, _short_names(list(map(Path, paths))), strict=True))
    return [f".../{short[value]}" if value in paths else value for value in values]
