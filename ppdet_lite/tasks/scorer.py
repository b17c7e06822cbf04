"""Scoring a data set's detections, and writing the log, the result files and the report."""

from __future__ import annotations

import itertools
import logging
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from ppdet_lite.config import Workspace
from ppdet_lite.config.settings import EvalSettings, metric_class_name
from ppdet_lite.datasets.hashing import hash_samples
from ppdet_lite.errors import ConfigError
from ppdet_lite.logs import NOT_ON_TERMINAL
from ppdet_lite.metrics.analysis import Analysis
from ppdet_lite.metrics.report import REPORT_FILES, REPORT_PAGE
from ppdet_lite.metrics.scores import LabelledImages, Metric, Scores
from ppdet_lite.outputs import OutputFiles
from ppdet_lite.redaction import shareable_path
from ppdet_lite.structures import Detections
from ppdet_lite.tables import format_table
from ppdet_lite.tasks.stored import record_writer, stale_files
from ppdet_lite.tasks.task import Task

logger = logging.getLogger(__name__)

_SHOWN_BY_SOURCE = 3  # of COCO's metrics: AP, AP50 and AP75


@dataclass(frozen=True)
class Evaluation:
    """The values of every metric on one data set.

    >>> evaluation = model.evaluate("my_data")
    >>> print(evaluation["bbox_ap50"], evaluation.per_class, evaluation.report)
    """

    values: dict[str, float] = field(default_factory=dict)
    per_class: dict[str, float] = field(default_factory=dict)
    report: Path | None = field(default=None, compare=False)  # the page, if one was written
    detections: Sequence[Detections] = field(default=(), compare=False, repr=False)
    threshold: float | None = None  # the score with the best F1; None if no detection is correct
    lower_is_better: frozenset[str] = frozenset()  # of the names in `values`

    def __getitem__(self, name: str) -> float:
        return self.values[name]


def _evaluation_of(every: Sequence[Scores]) -> Evaluation:
    return Evaluation(
        values={name: value for one in every for name, value in one.values.items()},
        per_class=next((one.per_class for one in every if one.per_class), {}),
        lower_is_better=frozenset(name for one in every for name in one.lower_is_better),
    )


def combined(evaluations: Mapping[str, Evaluation]) -> Evaluation:
    """The evaluation of EvalDataset, named "", with the others' values as `NAME/metric`."""
    values: dict[str, float] = {}
    per_class: dict[str, float] = {}
    lower: set[str] = set()
    for name, evaluation in evaluations.items():
        prefix = f"{name}/" if name else ""
        values |= {prefix + key: value for key, value in evaluation.values.items()}
        per_class |= {prefix + key: value for key, value in evaluation.per_class.items()}
        lower |= {prefix + key for key in evaluation.lower_is_better}
    main = evaluations.get("", Evaluation())
    return replace(main, values=values, per_class=per_class, lower_is_better=frozenset(lower))


def configured_metrics(workspace: Workspace) -> list[Metric]:
    """For `metric: X` other than COCO and VOC, which tasks supply: the registered `XMetric`."""
    name = metric_class_name(workspace.config.get("metric"))
    if name is None:
        return []
    metric = workspace.create(name)
    if not callable(getattr(metric, "score", None)):
        raise ConfigError(
            f"{name} is not a metric. Give it the method score(dataset, detections).",
            where=workspace.config.origin("metric"),
        )
    return [metric]


@dataclass(frozen=True)
class Scorer:
    """Every evaluation ends here, whether a live model, an export or a file gave the detections."""

    settings: EvalSettings
    own_metrics: Sequence[Metric] = ()  # after the task's
    folder: Path | None = None  # for the result files and the report
    model_name: str | None = None  # the report's title; without one there is no report
    task: Task = field(default_factory=Task)
    writes_detections: bool = True
    split: str | None = None  # for the report: the data's split, such as "val"
    epoch: int | None = None  # for the report: the weights' epoch, as the log counts it
    in_run_folder: bool = False  # where the report is the run's own, and is always replaced

    @property
    def metrics(self) -> list[Metric]:
        return [*self.task.metrics(self.settings), *self.own_metrics]

    def check_outputs(self) -> None:
        """Refuse, before the evaluation runs, to replace a file that we did not write."""
        if self.folder is None or self._reads_read_only_results:
            return
        names = [*REPORT_FILES] if self._writes_report else []
        if self.writes_detections:
            names += self.task.record_keys()
        self._files.check(self.folder / name for name in names)

    def __call__(self, dataset: LabelledImages, detections: Sequence[Detections]) -> Evaluation:
        self.check_outputs()
        dataset, detections = self.task.for_scoring(dataset, detections)
        if self.folder is not None and self.writes_detections:
            self._write_detections(self.folder, dataset, detections)
        if self.settings.save_prediction_only:
            return Evaluation(detections=detections)
        dataset = dataset.with_columns(self.task.columns)
        every = [self._logged_scores(metric, dataset, detections) for metric in self.metrics]
        analysis = self.task.analysis(self.settings, dataset, detections, every[0])
        for warning in analysis.warnings:
            logger.warning("%s", warning)
        whole = replace(
            _evaluation_of(every),
            report=self._write_report(analysis, dataset),
            detections=detections,
            threshold=analysis.threshold,
        )
        return combined({"": whole, **self._by_source(dataset, detections)})

    def _by_source(
        self, dataset: LabelledImages, detections: Sequence[Detections]
    ) -> dict[str, Evaluation]:
        """For several `--data`, the scores of each, from the same detections."""
        evaluations, rows = {}, []
        for name, part in getattr(dataset, "parts", {}).items():
            ids = {sample.image_id for sample in part}
            found = [one for one in detections if one.image_id in ids]
            evaluations[name] = _evaluation_of([one.score(part, found) for one in self.metrics])
            shown = dict(itertools.islice(evaluations[name].values.items(), _SHOWN_BY_SOURCE))
            rows.append([name, len(part), *(f"{value:.3f}" for value in shown.values())])
        if rows:
            _log("By source:\n%s", format_table([["source", "images", *shown], *rows]))
        return evaluations

    def report(self, dataset: LabelledImages, detections: Sequence[Detections]) -> Path | None:
        """Write only the report, if one is wanted, for detections that were scored earlier."""
        if not self._writes_report:
            return None
        dataset = self.task.for_scoring(dataset, ())[0].with_columns(self.task.columns)
        scores = self.metrics[0].score(dataset, detections)
        analysis = self.task.analysis(self.settings, dataset, detections, scores)
        return self._write_report(analysis, dataset)

    @property
    def _files(self) -> OutputFiles:
        return OutputFiles("--output_eval", overwrite=self.in_run_folder)

    @property
    def _writes_report(self) -> bool:
        is_wanted = self.settings.eval_report and not self.settings.save_prediction_only
        return is_wanted and self.model_name is not None

    @property
    def _reads_read_only_results(self) -> bool:
        """`--json_eval` has no other folder for its report, and is worth running without one."""
        folder = self.folder
        if folder is None or self.writes_detections:
            return False
        return folder.is_dir() and not os.access(folder, os.W_OK)

    def _write_detections(
        self, folder: Path, dataset: LabelledImages, detections: Sequence[Detections]
    ) -> None:
        for path in (*stale_files(self.task, folder), *map(folder.joinpath, REPORT_FILES)):
            self._files.remove(path)
        paths = {name: folder / name for name in self.task.record_keys()}
        with record_writer(paths, self._files.open, _log) as write:
            for found in detections:
                write(self.task.records(found, dataset.classes, dataset.stated_id))

    def _write_report(self, analysis: Analysis, dataset: LabelledImages) -> Path | None:
        if not (self.folder and self.model_name and self._writes_report):
            return None
        if self._reads_read_only_results:
            logger.warning("There is no report, since %s is read-only.", self.folder)
            return None
        for name in REPORT_FILES:
            self._files.remove(self.folder / name)
        header = {
            "model": shareable_path(self.model_name),
            "epoch": self.epoch,
            "data": shareable_path(dataset.source),
            "split": self.split,
        }
        try:
            texts = analysis.report(header, hash_samples)
        except Exception:
            logger.warning("The report failed; the metrics are not affected.", exc_info=True)
            return None
        for name, text in texts.items():
            self._files.write(self.folder / name, text.encode(errors="replace"))  # odd file names
        threshold = analysis.threshold
        advice = "" if threshold is None else f" (it suggests the score threshold {threshold:.2f})"
        logger.info("Saved the report: %s%s", (self.folder / REPORT_PAGE).absolute(), advice)
        return self.folder / REPORT_PAGE

    def _logged_scores(
        self, metric: Metric, dataset: LabelledImages, detections: Sequence[Detections]
    ) -> Scores:
        scores = metric.score(dataset, detections)
        summary = scores.summary or "\n".join(f"{k} = {v:.4g}" for k, v in scores.values.items())
        _log("%s on %s:\n%s", type(metric).__name__, dataset.source, summary)
        if self.settings.classwise and scores.per_class:
            _log("%s by class:\n%s", scores.per_class_title, scores.class_table())
        return scores


def _log(message: str, *arguments: object) -> None:
    logger.info(message, *arguments, extra=NOT_ON_TERMINAL)
