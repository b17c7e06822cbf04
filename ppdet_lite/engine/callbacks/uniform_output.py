"""PaddleX's uniform output: a folder for each checkpoint, with an export, and a summary file."""

from __future__ import annotations

import io
import json
import logging
import os
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ppdet_lite.checkpoint.artifacts import LOG_FILE, artifact_writer
from ppdet_lite.checkpoint.format import Checkpoint, Header, read_checkpoint
from ppdet_lite.checkpoint.store import BEST, FINAL, CheckpointStore
from ppdet_lite.config import Workspace, dump_yaml
from ppdet_lite.engine.callbacks.base import Callback
from ppdet_lite.engine.events import Event, Saved
from ppdet_lite.engine.state import State
from ppdet_lite.errors import CheckpointError
from ppdet_lite.export import ExportOptions, check_exportable, export_weights
from ppdet_lite.files import PARTIAL_SUFFIX
from ppdet_lite.hardware.device import seeded
from ppdet_lite.outputs import OUTPUT_INDEX, move_aside, unused_paths
from ppdet_lite.runtime.native_io import temporary_folder
from ppdet_lite.weights import write_pickle
from ppdet_lite.weights.stored_config import redact_config

logger = logging.getLogger(__package__)

_SUMMARY, _CONFIG, _EXPORT = "train_result.json", "config.yaml", "inference"
_LAST_LISTED = 5
_EXPORT_KEYS = {  # the summary's key for each suffix
    ".yml": "inference_config",
    ".json": "pdmodel",
    ".pdmodel": "pdmodel",
    ".pdiparams": "pdiparams",
    ".pdiparams.info": "pdiparams.info",
}


class UniformOutput(Callback):
    """Copies the checkpoints of the run's folder to `save_dir/NAME/NAME.*`.

    Each save brings all the copies up to date, so a resume also makes those that a crash missed.
    """

    def __init__(self, workspace: Workspace, overwrite: bool, resumed: Path | None) -> None:
        self._workspace, self._overwrite, self._resumed = workspace, overwrite, resumed
        self._files = artifact_writer()
        self._seen: set[str] = set()  # the checkpoints that the run's folder has held
        self._earlier: list[Path] = []  # another run's copies stay until this one has a checkpoint
        self._exported: tuple[Header, dict[str, bytes]] | None = None
        self._is_done = False

    def check(self) -> None:
        """Refuse what is known to fail, and find the results of an earlier run.

        Those of a PaddleDetection run that is resumed stay, until their names are needed.
        """
        check_exportable(self.run.model, self._workspace, self._export_options)
        if _is_copied(self.run.folder.name):
            raise CheckpointError(
                f"uniform_output_enabled needs {self.run.folder} for a checkpoint. Rename the "
                "config."
            )
        continues = self._resumed and self._resumed.resolve().parent.parent == self._root.resolve()
        for name, header in self._copies().items():
            folder = self._root / name
            is_upstreams = (folder / f"{name}.pdparams").exists() and not continues
            if not self._is_own(header) and (header or is_upstreams):
                self._earlier.append(folder)

    def on_event(self, event: Event, state: State) -> None:
        # A run that is told to stop has no time for exports.
        if isinstance(event, Saved) and state.outcome == "running":
            self._update()

    def on_train_end(self, state: State) -> None:
        self._is_done = state.outcome == "finished"

    def close(self) -> None:
        if self._is_done:
            self._update()

    @property
    def _root(self) -> Path:
        return self.run.folder.parent

    @property
    def _export_options(self) -> ExportOptions:
        return ExportOptions.from_settings(self.run.settings.model, for_fd=True)

    def _is_own(self, header: Header | None) -> bool:
        return header is not None and header.run_id == self.run.id

    def _copies(self) -> dict[str, Header | None]:
        """What has a checkpoint's name in `save_dir`, with its header if it is a copy of ours."""
        names = sorted(path.name for path in self._root.glob("*") if _is_copied(path.name))
        return {name: CheckpointStore(self._root / name).headers().get(name) for name in names}

    def _update(self) -> None:
        store = CheckpointStore(self.run.folder)
        headers, keep_last = store.headers(), self.run.settings.snapshots.keep_last
        saved = {name: header for name, header in headers.items() if _is_copied(name)}
        try:
            self._clear_earlier_run()
            copies = self._copies()
            for name, header in saved.items():
                if not _same_weights(header, copies.get(name)):
                    self._copy(store, name)
            if keep_last and len(headers) >= keep_last:  # with fewer, the run's folder was lost
                for name in filter(str.isdigit, self._seen - saved.keys()):
                    self._remove(self._root / name)
            self._seen = set(saved)
            self._write_summary()
        except OSError as error:
            raise CheckpointError(
                f"Cannot write to {self._root}: {error.strerror}. The checkpoints in "
                f"{store.folder} are intact. Fix that, then resume with -r auto."
            ) from None

    def _clear_earlier_run(self) -> None:
        """Its summary moves with its copies, so that the paths in it stay right."""
        folders, self._earlier = self._earlier, []
        if self._overwrite:
            for folder in folders:
                self._remove(folder)
        elif folders:
            aside = move_aside([*folders, self._root / _SUMMARY], self._root / "earlier_run")
            logger.warning("The earlier run's models were moved to %s.", aside)

    def _copy(self, store: CheckpointStore, name: str) -> None:
        """The folder gets its name only when it is complete."""
        checkpoint = read_checkpoint(store.folder / name)
        staged = self._root / f".{name}{PARTIAL_SUFFIX}"
        shutil.rmtree(staged, ignore_errors=True)
        files = artifact_writer()
        for file in store.files(name):
            files.write(staged / file.name, file.read_bytes())
        for suffix, data in self._companions(checkpoint).items():
            files.write(staged / f"{name}{suffix}", data)
        files.write(staged / _CONFIG, self._config_text())  # PaddleX's export looks here
        for file_name, data in self._export(name, checkpoint).items():
            files.write(staged / _EXPORT / file_name, data)
        self._remove(self._root / name)
        staged.rename(self._root / name)

    def _companions(self, checkpoint: Checkpoint) -> dict[str, bytes]:
        """PaddleDetection's files, by suffix. The optimizer's state is only in `.pdresume`."""
        epoch, scores = checkpoint.state["position"]["epoch"] + 1, checkpoint.header.scores
        info = {"metric": scores.get(self.run.best_metric), "epoch": epoch}
        position = {"last_epoch": epoch, "LR_Scheduler": {"last_epoch": checkpoint.header.step}}
        return {
            ".info.json": json.dumps(info).encode(),
            ".pdstates": _pickled(info),
            ".pdopt": _pickled(position),
        }

    def _export(self, name: str, checkpoint: Checkpoint) -> dict[str, bytes]:
        """The export's files. The best model has the weights of an epoch, so they share one."""
        if self._exported and _same_weights(checkpoint.header, self._exported[0]):
            return self._exported[1]
        with temporary_folder() as folder, seeded(0):
            try:
                export_weights(checkpoint.weights, self._workspace, folder, self._export_options)
            except Exception as error:  # Paddle's conversion to a graph can raise anything
                logger.warning("%s has no export, and training goes on. %s", name, error)
                files = {}
            else:
                logger.info("Exported %s to %s.", name, self._root / name / _EXPORT)
                files = {file.name: file.read_bytes() for file in folder.iterdir()}
        self._exported = checkpoint.header, files
        return files

    def _write_summary(self) -> None:
        copies = {name: one for name, one in self._copies().items() if one and self._is_own(one)}
        newest = max(one.step for one in CheckpointStore(self.run.folder).headers().values())
        last = [name for name, one in copies.items() if name != BEST and one.step <= newest]
        last.sort(key=lambda name: (copies[name].step, name == FINAL), reverse=True)
        keys = [f"last_{n + 1}" for n in range(_LAST_LISTED)]
        names = dict(zip(keys, last, strict=False)) | ({"best": BEST} if BEST in copies else {})
        models = {key: self._describe(name, copies[name]) for key, name in names.items()}
        summary = {
            "model_name": self.run.settings.model.pdx_model_name or self.run.folder.name,
            "label_dict": "",
            "visualdl_log": "",
            "train_log": LOG_FILE,
            "config": _CONFIG,
            "done_flag": self._is_done,
            "models": {key: models.get(key, {}) for key in (*keys, "best")},
        }
        log = self.run.folder / LOG_FILE
        for name, data in ((_CONFIG, self._config_text()), (LOG_FILE, log.read_bytes())):
            path = self._root / name
            if not os.path.lexists(path) or self._files.is_ours(path):  # PaddleX writes its own
                self._files.write(path, data)
        if not self._files.is_ours(self._root / _SUMMARY):  # PaddleX reports a failure in it
            self._remove(self._root / _SUMMARY)
        self._files.write(self._root / _SUMMARY, json.dumps(summary, indent=2).encode())

    def _describe(self, name: str, header: Header) -> dict[str, Any]:
        """A copy's score, if it was evaluated, and the paths of its files from `save_dir`."""
        listed = [
            *((key, f"{name}.{key}") for key in ("pdparams", "pdopt", "pdstates", "pdema")),
            *((key, f"{_EXPORT}/inference{suffix}") for suffix, key in _EXPORT_KEYS.items()),
        ]
        paths = {
            key: f"{name}/{file}" for key, file in listed if (self._root / name / file).exists()
        }
        score = header.scores.get(self.run.best_metric)
        return paths if score is None else {"score": score, **paths}

    def _config_text(self) -> bytes:
        return dump_yaml(redact_config(self.run.config)).encode()

    def _remove(self, path: Path) -> None:
        """Delete a folder that holds only unchanged files of ours. Rename anything else."""
        if not os.path.lexists(path):
            return
        files = [one for one in path.rglob("*") if not one.is_dir() and one.name != OUTPUT_INDEX]
        if path.is_dir() and not path.is_symlink() and all(map(artifact_writer().is_ours, files)):
            shutil.rmtree(path)
        else:
            [aside] = unused_paths([path.with_stem(f"earlier_{path.stem}")])
            logger.warning(
                "%s is not as ppdet_lite wrote it, so it is kept as %s.", path, path.rename(aside)
            )


def _is_copied(name: str) -> bool:
    """PaddleX knows no checkpoint within an epoch."""
    return name in (BEST, FINAL) or name.isdigit()


def _same_weights(header: Header, other: Header | None) -> bool:
    return other is not None and (header.run_id, header.checksums) == (
        other.run_id,
        other.checksums,
    )


def _pickled(value: Mapping[str, Any]) -> bytes:
    file = io.BytesIO()
    write_pickle(file, value)
    return file.getvalue()
