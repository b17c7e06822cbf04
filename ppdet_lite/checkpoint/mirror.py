"""A copy of a run's folder at an fsspec URL, such as `s3://bucket/runs/picodet_s_320`."""

from __future__ import annotations

import itertools
import logging
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from ppdet_lite.checkpoint.download import public_form
from ppdet_lite.checkpoint.format import (
    STATE,
    SUFFIXES,
    DamagedCheckpointError,
    Header,
    file_of,
    finish_interrupted_write,
    parse_header,
)
from ppdet_lite.checkpoint.store import BEST, CheckpointStore, is_periodic
from ppdet_lite.errors import CheckpointError, ConfigError, import_extra
from ppdet_lite.files import PARTIAL_SUFFIX

logger = logging.getLogger(__name__)

_CHUNK = 8 << 20
_HEADER_BYTES = 1 << 16


class Mirror:
    """Writes in the order that a local save does, so a broken upload spoils no checkpoint."""

    def __init__(self, url: str, *, overwrite: bool = False, first_step: int = 0) -> None:
        """`first_step` is where this process took up the run."""
        import fsspec

        self._url = url
        self._first_step = first_step
        self._is_claimed = False
        self._may_replace_another_run = overwrite
        self._headers: dict[str, Header] | None = None  # of the checkpoints there
        self._had_locally: set[str] = set()
        if url.startswith("s3://"):
            import_extra("s3fs", "s3")
        try:
            self._files, self._root = fsspec.url_to_fs(url, use_listings_cache=False)
        except (ImportError, ValueError) as error:
            raise ConfigError(f"{self} cannot be used: {error}.") from None

    def __str__(self) -> str:
        return public_form(self._url)

    def update(self, store: CheckpointStore, records: Sequence[str], run_id: str) -> None:
        """Copy what is new, and remove what `store` has removed."""
        with self._reaching():
            there, self._headers = self._headers, None  # unknown again, should this fail
            here = {n: one for n, one in store.headers().items() if one.run_id == run_id}
            if not self._is_claimed:
                self._claim(run_id, here, records)
            if there is None:
                there = self._read_headers()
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
                    self._remove(name, SUFFIXES)
                    del there[name]
            self._headers = there

    def is_ahead_of(self, local: Header) -> bool:
        """False if that cannot be found out: the first update then warns."""
        try:
            with self._reaching():
                newest = max(self._read_headers().values(), key=lambda h: h.serial, default=local)
        except CheckpointError:
            return False
        return newest.run_id == local.run_id and newest.serial > local.serial

    def fetch(self, store: CheckpointStore, records: Sequence[str], name: str | None) -> str | None:
        """Download the best model, the records and a checkpoint: by default the newest whole one.

        Returns that one's name, or None if there is none.
        """
        with self._reaching():
            headers = self._read_headers()
            newest_first = sorted(headers, key=lambda one: -headers[one].serial)
            candidates = [one for one in newest_first if name in (None, one)]
            found = next((one for one in candidates if self._get_checkpoint(store, one)), None)
            if found:
                if found != BEST and BEST in headers:
                    self._get_checkpoint(store, BEST)
                for record in records:
                    self._get(store.folder / record)
            return found

    def _claim(self, run_id: str, here: Mapping[str, Header], records: Sequence[str]) -> None:
        headers = self._read_headers()
        others = [name for name, header in headers.items() if header.run_id != run_id]
        if others and not self._may_replace_another_run:
            raise CheckpointError(
                f"The mirror {self} holds another run, and is left as it is. Choose another "
                "mirror, or replace that run with --overwrite."
            )
        for name in others:
            self._remove(name, SUFFIXES)
            del headers[name]
        for record in records if others else ():
            self._remove(record, [""])
        ahead = [n for n, h in headers.items() if h.step > self._first_step and h != here.get(n)]
        if ahead:
            self._set_aside([*(name + end for name in ahead for end in SUFFIXES), *records])
        if self._root.startswith("/"):  # object stores need no folders, and would make a bucket
            self._files.makedirs(self._root, exist_ok=True)
        self._is_claimed = True

    def _set_aside(self, names: Sequence[str]) -> None:
        """Work that this process has gone back before, or has not heard of, is kept."""
        folders = (f"{self._root}/superseded_{number}" for number in itertools.count(1))
        aside = next(folder for folder in folders if not self._files.exists(folder))
        self._files.makedirs(aside, exist_ok=True)
        for name in names:
            if self._files.exists(path := f"{self._root}/{name}"):
                self._files.mv(path, f"{aside}/{name}")
        logger.warning(
            "Moved the mirror's checkpoints after step %d to %s.", self._first_step, aside
        )

    def _read_headers(self) -> dict[str, Header]:
        try:
            paths = self._files.ls(self._root, detail=False)
        except FileNotFoundError:
            return {}
        headers = {}
        for path in (path for path in paths if path.endswith(STATE)):
            with self._files.open(path, block_size=_HEADER_BYTES) as file:
                start = file.read(_HEADER_BYTES)
            with suppress(DamagedCheckpointError):
                headers[path.rpartition("/")[2].removesuffix(STATE)] = parse_header(start, path)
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
        for suffix in suffixes:
            self._commit(stem.name + suffix)
        return True

    def _get_checkpoint(self, store: CheckpointStore, name: str) -> bool:
        store.folder.mkdir(parents=True, exist_ok=True)
        for suffix in SUFFIXES:
            for ending in (suffix, suffix + PARTIAL_SUFFIX):
                self._get(file_of(store.folder / name, ending))
        finish_interrupted_write(store.folder / name)
        return store.read_if_whole(name) is not None

    def _put(self, file: BinaryIO, name: str) -> None:
        with self._files.open(f"{self._root}/{name}{PARTIAL_SUFFIX}", "wb") as copy:
            shutil.copyfileobj(file, copy, _CHUNK)

    def _commit(self, name: str) -> None:
        self._files.mv(f"{self._root}/{name}{PARTIAL_SUFFIX}", f"{self._root}/{name}")

    def _get(self, path: Path) -> None:
        if self._files.exists(source := f"{self._root}/{path.name}"):
            self._files.get_file(source, str(path))

    def _remove(self, name: str, suffixes: Sequence[str]) -> None:
        for suffix in suffixes:
            with suppress(FileNotFoundError):
                self._files.rm_file(f"{self._root}/{name}{suffix}")

    @contextmanager
    def _reaching(self) -> Iterator[None]:
        """Each of fsspec's back ends has exceptions of its own."""
        try:
            yield
        except CheckpointError:
            raise
        except Exception as error:
            reason = str(error).replace(self._url, str(self)).rstrip(".") or type(error).__name__
            raise CheckpointError(f"The mirror {self} failed: {reason}.") from None
