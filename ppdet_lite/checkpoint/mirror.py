"""A copy of a run's folder at an fsspec URL, such as `s3://bucket/runs/picodet_s_320`."""

from __future__ import annotations

import itertools
import logging
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from ppdet_lite.checkpoint.artifacts import RUN_ARTIFACTS
from ppdet_lite.checkpoint.format import (
    STATE_SUFFIX,
    SUFFIXES,
    DamagedCheckpointError,
    Header,
    add_suffix,
    finish_interrupted_write,
    read_header,
    staged_file,
)
from ppdet_lite.checkpoint.remote_folder import RemoteFolder, UnreachableError
from ppdet_lite.checkpoint.store import BEST, CheckpointStore, is_checkpoint_name, is_periodic
from ppdet_lite.errors import CheckpointError
from ppdet_lite.files import PARTIAL_SUFFIX
from ppdet_lite.outputs import OUTPUT_INDEX
from ppdet_lite.weights.connections import restore_launcher_proxies

logger = logging.getLogger(__name__)

_HEADER_BYTES = 1 << 16
_WRITE_TEST = f"write_test{PARTIAL_SUFFIX}"


class Mirror:
    """Uploads are staged and committed like local saves, so a failed one damages no checkpoint."""

    def __init__(self, url: str, *, overwrite: bool = False, first_step: int = 0) -> None:
        """`first_step` is the step at which this process started or resumed the run."""
        self._folder = RemoteFolder(url)
        self._first_step = first_step
        self._is_prepared = False
        self._overwrite = overwrite
        self._headers: dict[str, Header] | None = None  # of the remote checkpoints; None if unknown
        self._seen_locally: set[str] = set()
        self._uncommitted: list[str] = []  # fully uploaded, but not yet renamed

    def __str__(self) -> str:
        return str(self._folder)

    def check(self, run_id: str, artifacts: Sequence[str]) -> None:
        """Refuse a mirror that this run cannot write to. Ignore an outage: `update` retries."""
        try:
            with restore_launcher_proxies(), self._folder.access():
                names = self._folder.names()
                headers = self._read_headers(names)
                self._folder.create()
                self._folder.upload(b"\n", _WRITE_TEST)
                self._folder.remove(_WRITE_TEST)
        except UnreachableError:
            return
        except CheckpointError as error:
            raise CheckpointError(
                f"{error} Check its URL and credentials, or train without it with `-o mirror=`."
            ) from None
        self._checkpoints_to_replace(run_id, names, headers, artifacts)

    def update(self, store: CheckpointStore, artifacts: Sequence[str], run_id: str) -> None:
        """Upload what is new in `store`, and delete the checkpoints that it has deleted."""
        try:
            with self._folder.access():
                self._update(store, artifacts, run_id)
        except CheckpointError:  # servers close a connection that is idle between saves
            with self._folder.access():
                self._update(store, artifacts, run_id)

    def is_ahead_of(self, local: Header) -> bool:
        """False if the mirror cannot be read. `update` then sets any newer checkpoints aside."""
        try:
            with restore_launcher_proxies(), self._folder.access():
                headers = self._read_headers(self._folder.names())
        except CheckpointError:
            return False
        newest = max(headers.values(), key=lambda header: header.serial, default=local)
        return newest.run_id == local.run_id and newest.serial > local.serial

    def fetch(self, store: CheckpointStore, name: str | None = None) -> str | None:
        """Download the best model, the artifacts and the checkpoint `name` or the newest valid one.

        Returns the checkpoint's name, or None if there is none.
        """
        with restore_launcher_proxies(), self._folder.access():
            names = self._folder.names()
            headers = self._read_headers(names)
            newest_first = sorted(headers, key=lambda one: -headers[one].serial)
            candidates = [one for one in newest_first if name in (None, one)]
            valid = (one for one in candidates if self._download_checkpoint(store, one, names))
            if found := next(valid, None):
                if found != BEST and BEST in headers:
                    self._download_checkpoint(store, BEST, names)
                for artifact in names.intersection(RUN_ARTIFACTS):
                    self._folder.download(artifact, store.folder)
            return found

    def _update(self, store: CheckpointStore, artifacts: Sequence[str], run_id: str) -> None:
        remote, self._headers = self._headers, None  # stays None if this update fails
        local = {name: one for name, one in store.headers().items() if one.run_id == run_id}
        if not self._is_prepared:
            self._prepare(run_id, local, artifacts)
        if remote is None:
            self._folder.create()
            present = self._folder.names()
            self._uncommitted = [n for n in self._uncommitted if n + PARTIAL_SUFFIX in present]
            self._commit_checkpoint()
            remote = self._read_headers(self._folder.names())
        if local and BEST in self._seen_locally & remote.keys() - local.keys():
            # The local folder was deleted, so its next best model may be worse than the remote one.
            self._set_aside(_file_names([BEST]), "best model")
            del remote[BEST]
        self._seen_locally |= local.keys()
        # Upload logs after reading the headers, so that they cover every checkpoint uploaded.
        for path in filter(Path.exists, (store.folder / name for name in artifacts)):
            self._folder.upload(path.read_bytes(), path.name + PARTIAL_SUFFIX)
            self._commit(path.name)
        wanted = {name: one for name, one in reversed(local.items()) if remote.get(name) != one}
        copied = {n: h for n, h in wanted.items() if self._upload_checkpoint(store.folder / n, h)}
        remote |= copied
        if local and len(copied) == len(wanted):
            for name in filter(is_periodic, self._seen_locally & remote.keys() - local.keys()):
                self._remove(_file_names([name]))
                del remote[name]
        self._headers = remote

    def _checkpoints_to_replace(
        self, run_id: str, names: set[str], headers: Mapping[str, Header], artifacts: Sequence[str]
    ) -> set[str]:
        """The checkpoints of another run, ours or PaddleDetection's. Raises without `overwrite`."""
        others = {name for name, header in headers.items() if header.run_id != run_id}
        if len(others) == len(headers):
            stems = {Path(name).stem for name in names if name.endswith(SUFFIXES)}
            others |= set(filter(is_checkpoint_name, stems))
        if others and not self._overwrite:
            raise CheckpointError(
                f"The mirror {self} holds another run. Resume that run (-r auto where it has "
                "no local folder), replace it (--overwrite), or keep both (-o mirror=ANOTHER)."
            )
        if not (others or headers or OUTPUT_INDEX in names) and (foreign := names & {*artifacts}):
            raise CheckpointError(
                f"The run would replace {self}/{min(foreign)}, which belongs to no run. Move it, "
                "or pass -o mirror=ANOTHER."
            )
        return others

    def _prepare(self, run_id: str, local: Mapping[str, Header], artifacts: Sequence[str]) -> None:
        """Before the first upload: remove another run, and set aside this run's later steps."""
        names = self._folder.names()
        headers = self._read_headers(names)
        if others := self._checkpoints_to_replace(run_id, names, headers, artifacts):
            self._remove([*_file_names(others), *artifacts])
        own = {name: header for name, header in headers.items() if name not in others}
        ahead = [n for n, h in own.items() if h.step > self._first_step and h != local.get(n)]
        if ahead:
            what = f"checkpoints after step {self._first_step}"
            self._set_aside([*_file_names(ahead), *artifacts], what)
        self._is_prepared = True

    def _set_aside(self, names: Sequence[str], what: str) -> None:
        """Move files to a new sub-folder, so that this run does not overwrite them."""
        present = self._folder.names()
        aside = next(name for n in itertools.count(1) if (name := f"superseded_{n}") not in present)
        self._folder.create(aside)
        for name in filter(present.__contains__, names):
            self._folder.move(name, f"{aside}/{name}")
        logger.warning("Moved the mirror's %s to %s/%s.", what, self, aside)

    def _read_headers(self, names: set[str]) -> dict[str, Header]:
        headers = {}
        for name in sorted(name for name in names if Path(name).suffix == STATE_SUFFIX):
            stem, start = name.removesuffix(STATE_SUFFIX), self._folder.read(name, _HEADER_BYTES)
            with suppress(DamagedCheckpointError):
                headers[stem] = read_header(Path(stem), start)
        return headers

    def _upload_checkpoint(self, stem: Path, header: Header) -> bool:
        """False if training has replaced or removed it."""
        suffixes = (STATE_SUFFIX, *header.checksums)
        # A local save renames its state file first. Staged files mean that it is not finished.
        if any(staged_file(stem, suffix).exists() for suffix in suffixes):
            return False
        # Training goes on during a slow upload, and Windows cannot replace or remove an open file.
        try:
            contents = {end: add_suffix(stem, end).read_bytes() for end in reversed(suffixes)}
        except FileNotFoundError:
            return False
        if read_header(stem, contents[STATE_SUFFIX]) != header:
            return False
        for suffix, content in contents.items():
            self._folder.upload(content, stem.name + suffix + PARTIAL_SUFFIX)
        self._uncommitted = [stem.name + suffix for suffix in suffixes]
        self._commit_checkpoint()
        return True

    def _commit_checkpoint(self) -> None:
        while self._uncommitted:
            self._commit(self._uncommitted[0])
            del self._uncommitted[0]

    def _download_checkpoint(self, store: CheckpointStore, name: str, present: set[str]) -> bool:
        store.folder.mkdir(parents=True, exist_ok=True)
        for file in _file_names([name]):
            for one in present & {file, file + PARTIAL_SUFFIX}:
                self._folder.download(one, store.folder)
        finish_interrupted_write(store.folder / name)
        return store.read_if_valid(name) is not None

    def _commit(self, name: str) -> None:
        self._folder.move(name + PARTIAL_SUFFIX, name)

    def _remove(self, names: Sequence[str]) -> None:
        for name in filter(self._folder.names().__contains__, names):
            self._folder.remove(name)


def _file_names(checkpoints: Iterable[str]) -> list[str]:
    return [name + suffix for name in checkpoints for suffix in SUFFIXES]
