"""Fetching weights from a URL into a cache, once and whole."""

from __future__ import annotations

import hashlib
import http.client
import logging
import os
import re
import sys
import time
import urllib.error
import urllib.parse
import urllib.request
from pathlib import Path, PurePosixPath
from typing import BinaryIO

from ppdet_lite.checkpoint.pickles import load_pickle
from ppdet_lite.errors import WeightsError
from ppdet_lite.files import PARTIAL_SUFFIX, write_whole

logger = logging.getLogger(__name__)

HUB_SCHEME = "hf://"
_PPDET_SCHEME, _PPDET_SITE = "ppdet://", "https://paddledet.bj.bcebos.com/"
_PADDLE_HOSTS = ".bcebos.com"
_TIMEOUT_SECONDS = 15
_PAUSES_SECONDS = (1, 2, 4)
_REMEDY = (
    "Get the file another way and name it instead of the URL, as in "
    "`-o pretrain_weights=FILE` or `-o weights=FILE`; `-o pretrain_weights=` trains from scratch."
)


class _InterruptedError(Exception):
    """The server was reached, and another try may succeed."""


def is_url(source: object) -> bool:
    schemes = ("http://", "https://", _PPDET_SCHEME, HUB_SCHEME)
    return isinstance(source, str) and source.startswith(schemes)


def public_form(url: str) -> str:
    """The URL without the password and the query, which may hold a token."""
    return re.sub(r"(?<=://)[^/]*@|[?#].*", "", url)


def fetch(url: str) -> Path:
    """The cached copy of the file at `url`, downloaded first if need be."""
    from filelock import FileLock

    if url.startswith(_PPDET_SCHEME):
        url = _PPDET_SITE + url.removeprefix(_PPDET_SCHEME)
    try:
        parts = urllib.parse.urlsplit(url)
    except ValueError as cause:
        raise WeightsError(f"{public_form(url)} is not a valid URL: {cause}.") from None
    name = re.sub(r"[^\w.+-]|^\.", "_", PurePosixPath(parts.path).name[-100:]) or "weights"
    target = _cache_folder() / hashlib.sha256(url.encode()).hexdigest()[:16] / name
    if target.is_file():
        return target
    # That cache knows files by name alone, which identifies only those that Paddle publishes.
    theirs = Path.home() / ".cache/paddle/weights" / name
    if (parts.hostname or "").endswith(_PADDLE_HOSTS) and theirs.is_file():
        logger.info("Using %s, which PaddleDetection downloaded.", theirs)
        return theirs
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(f"{target}.lock"):
            if not target.is_file():
                _download_with_retries(url, target)
    except OSError as cause:
        raise WeightsError(
            f"{target} cannot be written: {cause.strerror}. "
            "Set PPDET_LITE_CACHE to a writable folder with free space."
        ) from None
    return target


def _cache_folder() -> Path:
    if chosen := os.environ.get("PPDET_LITE_CACHE"):
        return Path(chosen).expanduser() / "weights"
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "ppdet_lite/weights"


def _download_with_retries(url: str, target: Path) -> None:
    shown = public_form(url)
    for left_by_a_kill in target.parent.glob(f"*{PARTIAL_SUFFIX}"):
        left_by_a_kill.unlink()
    logger.info("Downloading %s to %s", shown, target)
    for pause in (*_PAUSES_SECONDS, None):
        try:
            with write_whole(target) as file:
                _download(url, file, target.name)
                file.flush()
                with Path(file.name).open("rb") as written:
                    load_pickle(written, shown)  # keeps a proxy's login page out of the cache
            return
        except _InterruptedError as cause:
            if pause is None:
                raise WeightsError(f"{shown} failed on every try: {cause}. {_REMEDY}") from None
            logger.warning("The download failed (%s). Trying again in %s s.", cause, pause)
            time.sleep(pause)


def _download(url: str, file: BinaryIO, label: str) -> None:
    from rich import progress
    from rich.console import Console

    bar = progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.DownloadColumn(),
        progress.TransferSpeedColumn(),
        progress.TimeRemainingColumn(),
        console=Console(stderr=True),
        transient=True,
        disable=not sys.stderr.isatty(),
    )
    with _open(url) as response, bar:
        size = response.length
        task = bar.add_task(label, total=size)
        while chunk := _read(response):
            bar.advance(task, file.write(chunk))
    if size is not None and file.tell() != size:
        raise _InterruptedError(f"only {file.tell()} of {size} bytes arrived")


def _open(url: str) -> http.client.HTTPResponse:
    shown = public_form(url)
    try:
        escaped = urllib.parse.quote(url, safe="%/:=&?~#+!$,;'@()*[]")
        return urllib.request.urlopen(escaped, timeout=_TIMEOUT_SECONDS)
    except urllib.error.HTTPError as error:
        error.close()
        answer = f"the server answered {error.code} {error.reason}"
        if error.code >= 500 or error.code in (408, 429):
            raise _InterruptedError(answer) from None
        raise WeightsError(f"{shown}: {answer}. Check the URL. {_REMEDY}") from None
    except urllib.error.URLError as error:
        if isinstance(error.reason, ConnectionResetError):
            raise _InterruptedError(str(error.reason)) from None
        raise WeightsError(
            f"{shown} cannot be reached ({error.reason}). Is this machine offline? {_REMEDY}"
        ) from None
    except (http.client.InvalidURL, ValueError):
        raise WeightsError(f"{shown} is not a valid URL, or holds a password. {_REMEDY}") from None
    except (OSError, http.client.HTTPException) as cause:
        raise _InterruptedError(repr(cause)) from None


def _read(response: http.client.HTTPResponse) -> bytes:
    try:
        return response.read(1 << 18)
    except (OSError, http.client.HTTPException) as cause:
        raise _InterruptedError(repr(cause)) from None
