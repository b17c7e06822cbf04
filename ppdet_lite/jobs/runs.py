"""Find a run's folder, and read what the run has left in it."""

from __future__ import annotations

import itertools
import logging
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ppdet_lite.checkpoint.metrics_file import Row, read_rows
from ppdet_lite.checkpoint.store import BEST, FINAL, CheckpointStore
from ppdet_lite.checkpoint.weights_choice import choose_weights
from ppdet_lite.config import CONFIG_FILE, Config, parse_yaml
from ppdet_lite.config.settings import Settings
from ppdet_lite.errors import UserError, WeightsError
from ppdet_lite.files import expand_home, read_text
from ppdet_lite.metrics.report import REPORT_JSON, REPORT_PAGE
from ppdet_lite.weights import is_url, locate_weights

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class SavedRun:
    """The results of a run, as `Model.run` gives them.

    >>> print(run.best_scores["bbox_ap"], run.best_epoch, run.report)
    >>> pandas.DataFrame(run.history).plot("step", "loss")
    """

    folder: Path
    best_scores: dict[str, float]  # of `best_model`; empty without validation
    best_epoch: int | None  # counted from 0
    seconds: float | None  # of training, up to the last checkpoint
    config: Config = field(repr=False)  # empty if the folder holds only an evaluation
    rows: list[Row] = field(repr=False)

    @property
    def history(self) -> list[dict[str, Any]]:
        """The lines of `metrics.jsonl`."""
        return [
            {"kind": row.kind, "step": row.step, "epoch": row.epoch, **row.values}
            for row in self.rows
        ]

    @property
    def report(self) -> Path | None:
        """The evaluation report's page, if there is one."""
        return page if (page := self.folder / REPORT_PAGE).is_file() else None


def read_run(folder: str | Path) -> SavedRun:
    """Read the folder of a run, which may be unfinished, or the folder of an evaluation."""
    folder = expand_home(folder)
    if not folder.is_dir():
        raise UserError(f"{folder} is not a folder. Name a run's, such as output/picodet_s_320.")
    rows, headers = list(read_rows(folder)), CheckpointStore(folder).headers()
    if not (rows or headers or (folder / REPORT_JSON).is_file()):
        inner = sorted(file.parent for file in folder.glob(f"*/{CONFIG_FILE}"))
        example = inner[0] if inner else "output/picodet_s_320"
        raise UserError(f"{folder} holds no run. Name a run's folder, such as {example}.")
    best = headers.get(BEST)
    epochs = {row.step: row.epoch for row in rows if row.kind == "eval"}
    return SavedRun(
        folder.absolute(),
        dict(best.scores) if best else {},
        epochs.get(best.step) if best else None,
        max((header.seconds for header in headers.values()), default=None),
        _read_config(folder),
        rows,
    )


def run_of(config: Config) -> SavedRun | None:
    """The run whose folder holds the weights that this config uses, if there is one."""
    try:
        if is_url(source := choose_weights(config)):
            return None
        weights = locate_weights(source)
    except WeightsError:
        return None
    has_checkpoint = weights.stem in CheckpointStore(weights.parent).headers()
    return read_run(weights.parent) if has_checkpoint else None


def has_checkpoints(config: Config) -> bool:
    return bool(CheckpointStore(Settings.parse(config).run.folder).checkpoint_names())


def in_unused_folder(config: Config) -> Config:
    """If the run's folder holds an earlier run, name the run NAME_2, NAME_3 and so on."""
    earlier = Settings.parse(config).run
    if earlier.uniform_output_enabled or not has_checkpoints(config):  # PaddleX's has no number
        return config
    names = (_numbered(config, number) for number in itertools.count(2))
    unused = next(one for one in names if not has_checkpoints(one))
    folder = Settings.parse(unused).run.folder
    logger.info("%s holds an earlier run, so this one goes to %s.", earlier.folder, folder)
    return unused


def check_numbered_runs(config: Config) -> None:
    """A config's name means its first run. That is in doubt while a later one is unfinished."""
    if config.is_overridden("weights"):
        return
    own = Settings.parse(config).run
    numbered = (_numbered(config, number) for number in itertools.count(2))
    later = [
        Settings.parse(one).run.folder for one in itertools.takewhile(has_checkpoints, numbered)
    ]
    for folder in () if config.is_overridden("filename") else later:
        if FINAL not in CheckpointStore(folder).checkpoint_names():
            raise UserError(
                f"resume=True would resume {own.folder}, but the later run {folder} is unfinished. "
                f'Choose one, with name="{own.filename}" or name="{folder.name}".'
            )
    if later:
        logger.info("This resumes %s, and not the later run %s.", own.folder, later[-1])


def _numbered(config: Config, number: int) -> Config:
    name = f"{Settings.parse(config).run.filename}_{number}"
    return config.override({"filename": name}, "the numbered run's")


def _read_config(folder: Path) -> Config:
    path = folder / CONFIG_FILE
    config = parse_yaml(read_text(path, UserError), str(path)) if path.is_file() else None
    return config if isinstance(config, Config) else Config()
