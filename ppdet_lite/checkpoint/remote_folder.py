"""File operations in a folder at an fsspec URL, with the same behaviour on every backend."""

from __future__ import annotations

import errno
import ftplib
import io
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from ppdet_lite.errors import CheckpointError, ConfigError, import_extra
from ppdet_lite.files import when_not_in_use
from ppdet_lite.outputs import is_address
from ppdet_lite.redaction import is_redacted, redact_url_secrets, redacted
from ppdet_lite.weights.connections import exception_chain

_CHUNK_BYTES = 8 << 20
_OUTAGES = (ConnectionError, TimeoutError, EOFError, ftplib.error_temp)
_OUTAGE_CODES = (errno.EBUSY, errno.EHOSTUNREACH, errno.ENETUNREACH)


class UnreachableError(CheckpointError):
    """The server is down or busy, so a retry may succeed."""


class RemoteFolder:
    """Call its methods inside `with folder.access():`. File names are never glob patterns."""

    def __init__(self, url: str) -> None:
        import fsspec

        self._url = url
        if is_redacted(url):
            raise ConfigError(
                f"The mirror {url} lacks its password, which is never stored. Pass the full URL "
                "with `-o mirror=URL`, or train without a mirror with `-o mirror=`."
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
        """Convert the backend's exceptions to `CheckpointError`, and reconnect after a failure."""
        try:
            yield
        except CheckpointError:
            raise
        except Exception as error:
            # FTP and SFTP never reopen their connection. The asynchronous backends do.
            if "_connection" in vars(self) and not self._files.async_impl:
                del self._connection
            reason = redact_url_secrets(self._url, str(error)).rstrip(".") or type(error).__name__
            kind = UnreachableError if _is_outage(error) else CheckpointError
            raise kind(f"The mirror {self} failed: {reason}.") from None

    def names(self) -> set[str]:
        """Empty if the folder does not exist. A bucket that does not exist is an error."""
        files, root = self._connection
        try:
            return {path.rstrip("/").rpartition("/")[2] for path in files.ls(root, detail=False)}
        except FileNotFoundError:
            if not self._has_folders and "://" not in root:
                self._require_bucket(root.partition("/")[0])
            return set()

    def check_parent_exists(self) -> None:
        """Refuse a local path whose parent is missing: it is probably misspelt or not mounted."""
        if self._protocols != ["file"]:
            return
        if not (above := Path(self._connection[1]).parent.parent).exists():
            raise CheckpointError(
                f"The mirror {self} is not there, and neither is {above}. Correct or mount it, or "
                "make that folder to start afresh."
            )

    def create(self, subfolder: str = "") -> None:
        # Object stores need no folders, and s3fs would send CreateBucket.
        if self._has_folders:
            self._files.makedirs(self._path(subfolder), exist_ok=True)

    def read(self, name: str, size: int) -> bytes:
        with self._files.open(self._path(name), block_size=size) as file:
            return file.read(size)

    def download(self, name: str, folder: Path) -> None:
        self._files.get_file(self._path(name), str(folder / name))

    def upload(self, content: bytes, name: str) -> None:
        with self._files.open(self._path(name), "wb") as copy:
            shutil.copyfileobj(io.BytesIO(content), copy, _CHUNK_BYTES)

    def move(self, name: str, new_name: str) -> None:
        from fsspec import AbstractFileSystem

        files = self._uncached_files
        if self._is_local:  # on Windows its mv replaces a file by copying, which is not atomic
            when_not_in_use(Path(self._path(name)).replace, self._path(new_name))
        elif files.async_impl or type(files).mv is AbstractFileSystem.mv:  # their mv expands globs
            files.cp_file(self._path(name), self._path(new_name))
            files.rm_file(self._path(name))
        else:
            files.mv(self._path(name), self._path(new_name))

    def remove(self, name: str) -> None:
        self._files.rm_file(self._path(name))

    @cached_property
    def _connection(self) -> tuple[Any, str]:
        import fsspec

        no_cache = {"skip_instance_cache": True, "use_listings_cache": False}
        return fsspec.url_to_fs(self._url, **{name: dict(no_cache) for name in self._protocols})

    @property
    def _files(self) -> Any:
        return self._connection[0]

    @property
    def _uncached_files(self) -> Any:
        return getattr(self._files, "fs", self._files)

    @property
    def _is_local(self) -> bool:
        return getattr(self._uncached_files, "local_file", False)

    @property
    def _has_folders(self) -> bool:
        """False for an object store. A local path may start with a drive, as `D:/runs` does."""
        return self._is_local or self._connection[1].startswith("/")

    def _path(self, name: str) -> str:
        return f"{self._connection[1]}/{name}".rstrip("/")

    def _require_bucket(self, bucket: str) -> None:
        try:
            with suppress(PermissionError):  # credentials may be valid for one prefix only
                self._files.info(bucket)
        except FileNotFoundError:
            raise CheckpointError(
                f"The mirror {self} failed: the bucket '{bucket}' does not exist."
            ) from None


def _is_outage(error: BaseException) -> bool:
    return any(
        isinstance(cause, _OUTAGES) or getattr(cause, "errno", None) in _OUTAGE_CODES
        for cause in exception_chain(error)
    )
