"""A copy of a run's folder at an fsspec URL, such as `s3://bucket/runs/picodet_s_320`."""

from __future__ import annotations

import io
import itertools
import logging
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import BinaryIO

from ppdet_lite.checkpoint.format import finish_interrupted_write
from ppdet_lite.checkpoint.remote_folder import RemoteFolder, UnreachableError
from ppdet_lite.checkpoint.store import BEST, FINAL, CheckpointStore, is_periodic
from ppdet_lite.errors import CheckpointError
from ppdet_lite.files import PARTIAL_SUFFIX
from ppdet_lite.outputs import RECORD_NAME
from ppdet_lite.weights.header import (
    STATE,
    SUFFIXES,
    DamagedCheckpointError,
    Header,
    file_of,
    parse_header,
)
from ppdet_lite.weights.network import launcher_proxies

logger = logging.getLogger(__name__)

_HEADER_BYTES = 1 << 16
_WRITE_TEST = f"write_test{PARTIAL_SUFFIX}"


class Mirror:
    """Writes in the order that a local save does, so a broken upload spoils no checkpoint."""

    def __init__(self, url: str, *, overwrite: bool = False, first_step: int = 0) -> None:
        """`first_step` is where this process took up the run."""
        self._folder = RemoteFolder(url)
        self._first_step = first_step
        self._is_claimed = False
        self._may_replace_another_run = overwrite
        self._headers: dict[str, Header] | None = None  # of the checkpoints there
        self._had_locally: set[str] = set()
        self._uncommitted: list[str] = []  # uploaded whole, but still under a partial name

    def __str__(self) -> str:
        return str(self._folder)

    def check(self, run_id: str, records: Sequence[str]) -> None:
        """Refuse a mirror that this run could not write to. An outage is left to `update`."""
        try:
            with launcher_proxies(), self._folder.access():
                names = self._folder.names()
                headers = self._read_headers(names)
                self._folder.create()
                self._folder.upload(io.BytesIO(b"\n"), _WRITE_TEST)
                self._folder.remove(_WRITE_TEST)
        except UnreachableError:
            return
        except CheckpointError as error:
            raise CheckpointError(
                f"{error} Check its URL and credentials, or train without it with `-o mirror=`."
            ) from None
        self._checkpoints_to_replace(run_id, names, headers, records)

    def require_place(self) -> None:
        self._folder.require_place()

    def update(self, store: CheckpointStore, records: Sequence[str], run_id: str) -> None:
        """Copy what is new, and remove what `store` has removed."""
        try:
            with self._folder.access():
                self._update(store, records, run_id)
        except CheckpointError:  # servers close a connection that is idle between saves
            with self._folder.access():
                self._update(store, records, run_id)

    def is_ahead_of(self, local: Header) -> bool:
        """False if that cannot be found out. Any later work there is then set aside, not lost."""
        try:
            with launcher_proxies(), self._folder.access():
                headers = self._read_headers(self._folder.names())
        except CheckpointError:
            return False
        newest = max(headers.values(), key=lambda header: header.serial, default=local)
        return newest.run_id == local.run_id and newest.serial > local.serial

    def fetch(self, store: CheckpointStore, records: Sequence[str], name: str | None) -> str | None:
        """Download the best model, the records and a checkpoint: by default the newest whole one.

        Returns that one's name, or None if there is none.
        """
        with launcher_proxies(), self._folder.access():
            names = self._folder.names()
            headers = self._read_headers(names)
            newest_first = sorted(headers, key=lambda one: -headers[one].serial)
            candidates = [one for one in newest_first if name in (None, one)]
            found = next((n for n in candidates if self._get_checkpoint(store, n, names)), None)
            if found:
                if found != BEST and BEST in headers:
                    self._get_checkpoint(store, BEST, names)
                for record in names.intersection(records):
                    self._folder.download(record, store.folder)
            return found

    def _update(self, store: CheckpointStore, records: Sequence[str], run_id: str) -> None:
        there, self._headers = self._headers, None  # unknown again, should this fail
        here = {name: one for name, one in store.headers().items() if one.run_id == run_id}
        if not self._is_claimed:
            self._claim(run_id, here, records)
        if there is None:
            self._folder.create()
            present = self._folder.names()
            self._uncommitted = [n for n in self._uncommitted if n + PARTIAL_SUFFIX in present]
            self._commit_checkpoint()
            there = self._read_headers(self._folder.names())
        if here and BEST in self._had_locally & there.keys() - here.keys():
            # The local folder was deleted, so its next best model may be worse than this one.
            self._set_aside(_files_of([BEST]), "best model")
            del there[BEST]
        self._had_locally |= here.keys()
        # After the headers were read, so that no record is shorter than a checkpoint says.
        for path in filter(Path.exists, (store.folder / name for name in records)):
            with path.open("rb") as file:
                self._put(file, path.name)
            self._commit(path.name)
        wanted = [name for name in reversed(here) if there.get(name) != here[name]]
        copied = {n: here[n] for n in wanted if self._put_checkpoint(store.folder / n, here[n])}
        there |= copied
        if here and len(copied) == len(wanted):
            for name in filter(is_periodic, self._had_locally & there.keys() - here.keys()):
                self._remove(_files_of([name]))
                del there[name]
        self._headers = there

    def _checkpoints_to_replace(
        self, run_id: str, names: set[str], headers: Mapping[str, Header], records: Sequence[str]
    ) -> set[str]:
        """Those of another run, which may be PaddleDetection's. Only with `overwrite`."""
        others = {name for name, header in headers.items() if header.run_id != run_id}
        if len(others) == len(headers):
            stems = {Path(name).stem for name in names if name.endswith(SUFFIXES)}
            others |= {stem for stem in stems if stem in (BEST, FINAL) or is_periodic(stem)}
        if others and not self._may_replace_another_run:
            raise CheckpointError(
                f"The mirror {self} holds another run. Go on with that run (-r auto where it has "
                "no local folder), replace it (--overwrite), or keep both (-o mirror=ANOTHER)."
            )
        if not (others or headers or RECORD_NAME in names) and (strays := names & {*records}):
            raise CheckpointError(
                f"The run would replace {self}/{min(strays)}, which belongs to no run. Move it, or "
                "pass -o mirror=ANOTHER."
            )
        return others

    def _claim(self, run_id: str, here: Mapping[str, Header], records: Sequence[str]) -> None:
        names = self._folder.names()
        headers = self._read_headers(names)
        if others := self._checkpoints_to_replace(run_id, names, headers, records):
            self._remove([*_files_of(others), *records])
        own = {name: header for name, header in headers.items() if name not in others}
        ahead = [n for n, h in own.items() if h.step > self._first_step and h != here.get(n)]
        if ahead:
            self._set_aside(
                [*_files_of(ahead), *records], f"checkpoints after step {self._first_step}"
            )
        self._is_claimed = True

    def _set_aside(self, names: Sequence[str], what: str) -> None:
        """Work that this process has gone back before, or has not heard of, is kept."""
        present = self._folder.names()
        aside = next(name for n in itertools.count(1) if (name := f"superseded_{n}") not in present)
        self._folder.create(aside)
        for name in filter(present.__contains__, names):
            self._folder.move(name, f"{aside}/{name}")
        logger.warning("Moved the mirror's %s to %s/%s.", what, self, aside)

    def _read_headers(self, names: set[str]) -> dict[str, Header]:
        headers = {}
        for name in sorted(name for name in names if name.endswith(STATE)):
            start = self._folder.read(name, _HEADER_BYTES)
            with suppress(DamagedCheckpointError):
                headers[name.removesuffix(STATE)] = parse_header(start, Path(name))
        return headers

    def _put_checkpoint(self, stem: Path, header: Header) -> bool:
        """False if the run has replaced or removed it meanwhile. Open files outlast both."""
        suffixes = (STATE, *header.checksums)
        with ExitStack() as stack:
            try:
                # A save moves its state file first and its others after: see that none is due.
                if any(file_of(stem, end + PARTIAL_SUFFIX).exists() for end in suffixes):
                    return False
                files = {
                    end: stack.enter_context(file_of(stem, end).open("rb"))
                    for end in suffixes[::-1]
                }
            except FileNotFoundError:
                return False
            if parse_header(files[STATE].read(_HEADER_BYTES), stem) != header:
                return False
            files[STATE].seek(0)
            for suffix, file in files.items():
                self._put(file, stem.name + suffix)
        self._uncommitted = [stem.name + suffix for suffix in suffixes]
        self._commit_checkpoint()
        return True

    def _commit_checkpoint(self) -> None:
        while self._uncommitted:
            self._commit(self._uncommitted[0])
            del self._uncommitted[0]

    def _get_checkpoint(self, store: CheckpointStore, name: str, present: set[str]) -> bool:
        store.folder.mkdir(parents=True, exist_ok=True)
        for file in _files_of([name]):
            for one in present & {file, file + PARTIAL_SUFFIX}:
                self._folder.download(one, store.folder)
        finish_interrupted_write(store.folder / name)
        return store.read_if_whole(name) is not None

    def _put(self, file: BinaryIO, name: str) -> None:
        self._folder.upload(file, name + PARTIAL_SUFFIX)

    def _commit(self, name: str) -> None:
        self._folder.move(name + PARTIAL_SUFFIX, name)

    def _remove(self, names: Sequence[str]) -> None:
        for name in filter(self._folder.names().__contains__, names):
            self._folder.remove(name)


def _files_of(checkpoints: Iterable[str]) -> list[str]:
    return [name + suffix for name in checkpoints for suffix in SUFFIXES]
