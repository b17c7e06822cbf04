"""A folder at an fsspec URL, with the same behaviour on every back end."""

from __future__ import annotations

import errno
import ftplib
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Any, BinaryIO

from ppdet_lite.errors import CheckpointError, ConfigError, import_extra
from ppdet_lite.outputs import is_address
from ppdet_lite.redaction import is_redacted, redacted, without_secrets_of
from ppdet_lite.weights.network import causes

_CHUNK = 8 << 20
_OUTAGES = (ConnectionError, TimeoutError, EOFError, ftplib.error_temp)
_OUTAGE_CODES = (errno.EBUSY, errno.EHOSTUNREACH, errno.ENETUNREACH)


class UnreachableError(CheckpointError):
    """The server is down or busy, so a later try may succeed."""


class RemoteFolder:
    """Names are literal, never patterns. Use it inside `with folder.access():`."""

    def __init__(self, url: str) -> None:
        import fsspec

        self._url = url
        if is_redacted(url):
            raise ConfigError(
                f"The mirror {url} lacks its password, which is never stored. Pass the whole URL "
                "with `-o mirror=URL`, or go on without a mirror with `-o mirror=`."
            )
        if "://" not in url and is_address(url.removeprefix("file:")):
            raise ConfigError(
                "mirror is neither a URL nor a folder on this machine. Write it as in "
                "s3://BUCKET/runs, sftp://USER@HOST/runs or /mnt/runs."
            )
        if url.startswith("s3://"):
            import_extra("s3fs", "s3")
        *wrappers, address = url.split("::") if url.partition("::")[0].isalnum() else [url]
        self._protocols = [*wrappers, address.partition("://")[0] if "://" in address else "file"]
        if "://***@" in redacted(address) and re.match(r"[^@]*://[^@]*[/?#]", address):
            raise ConfigError(
                f"The URL of the mirror {self} cannot hold a password with / ? or #. Leave it "
                f"out, and set FSSPEC_{self._protocols[-1].upper()}_PASSWORD to it."
            )
        try:
            for protocol in self._protocols:
                fsspec.get_filesystem_class(protocol)
        except (ImportError, ValueError) as error:
            raise ConfigError(f"{self} cannot be used: {error}.") from None

    def __str__(self) -> str:
        return redacted(self._url).replace("://***@", "://")

    @contextmanager
    def access(self) -> Iterator[None]:
        """Turn each back end's own exceptions into ours, and reconnect after a failure."""
        try:
            yield
        except CheckpointError:
            raise
        except Exception as error:
            # FTP and SFTP never reopen their one connection. The asynchronous back ends do.
            if "_opened" in vars(self) and not self._files.async_impl:
                del self._opened
            reason = without_secrets_of(self._url, str(error)).rstrip(".") or type(error).__name__
            kind = UnreachableError if any(map(_is_outage, causes(error))) else CheckpointError
            raise kind(f"The mirror {self} failed: {reason}.") from None

    def names(self) -> set[str]:
        """Empty if the folder does not exist. A bucket that does not exist is an error."""
        files, root = self._opened
        try:
            return {path.rstrip("/").rpartition("/")[2] for path in files.ls(root, detail=False)}
        except FileNotFoundError:
            if not root.startswith("/") and "://" not in root:
                self._require_bucket(root.partition("/")[0])
            return set()

    def require_place(self) -> None:
        """For a path, what the bucket is to a store: the folder above `mirror` must exist."""
        if (
            self._protocols == ["file"]
            and not (above := Path(self._opened[1]).parent.parent).exists()
        ):
            raise CheckpointError(
                f"The mirror {self} is not there, and neither is {above}. Correct or mount it, or "
                "make that folder to start afresh."
            )

    def create(self, subfolder: str = "") -> None:
        # Object stores need no folders, and s3fs would send CreateBucket.
        if (path := self._path(subfolder)).startswith("/"):
            self._files.makedirs(path, exist_ok=True)

    def read(self, name: str, size: int) -> bytes:
        with self._files.open(self._path(name), block_size=size) as file:
            return file.read(size)

    def download(self, name: str, folder: Path) -> None:
        self._files.get_file(self._path(name), str(folder / name))

    def upload(self, file: BinaryIO, name: str) -> None:
        with self._files.open(self._path(name), "wb") as copy:
            shutil.copyfileobj(file, copy, _CHUNK)

    def move(self, name: str, new_name: str) -> None:
        from fsspec import AbstractFileSystem

        files = getattr(self._files, "fs", self._files)  # what a cache wraps
        if files.async_impl or type(files).mv is AbstractFileSystem.mv:  # which expands patterns
            files.cp_file(self._path(name), self._path(new_name))
            files.rm_file(self._path(name))
        else:
            files.mv(self._path(name), self._path(new_name))

    def remove(self, name: str) -> None:
        self._files.rm_file(self._path(name))

    @cached_property
    def _opened(self) -> tuple[Any, str]:
        import fsspec

        fresh = {"skip_instance_cache": True, "use_listings_cache": False}
        return fsspec.url_to_fs(self._url, **{name: dict(fresh) for name in self._protocols})

    @property
    def _files(self) -> Any:
        return self._opened[0]

    def _path(self, name: str) -> str:
        return f"{self._opened[1]}/{name}".rstrip("/")

    def _require_bucket(self, bucket: str) -> None:
        try:
            with suppress(PermissionError):  # a key may be valid for one prefix only
                self._files.info(bucket)
        except FileNotFoundError:
            raise CheckpointError(
                f"The mirror {self} failed: the bucket '{bucket}' does not exist."
            ) from None


def _is_outage(error: BaseException) -> bool:
    return isinstance(error, _OUTAGES) or getattr(error, "errno", None) in _OUTAGE_CODES
