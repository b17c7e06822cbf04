"""Download a weights file over HTTP, with retries and a progress bar."""

from __future__ import annotations

import json
import logging
import re
import sys
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

import requests
import tenacity
from rich import progress
from rich.console import Console
from urllib3.exceptions import InvalidHeader, MaxRetryError
from urllib3.util import Retry

from ppdet_lite.errors import WeightsError
from ppdet_lite.files import PARTIAL_SUFFIX, write_atomically
from ppdet_lite.redaction import redact_url_secrets, redacted
from ppdet_lite.weights.connections import exception_chain, restore_launcher_proxies
from ppdet_lite.weights.pickles import load_pickle

logger = logging.getLogger(__name__)

_TIMEOUT_SECONDS = 15
_MAX_ATTEMPTS = 4
_MAX_DELAY_SECONDS = 300
# Each header that identifies a version of a file, and the request header that tests it.
_VALIDATORS = {"ETag": "If-None-Match", "Last-Modified": "If-Modified-Since"}
_REMEDY = (
    "Get the file another way and name it instead of the URL, as in "
    "`-o pretrain_weights=FILE` or `-o weights=FILE`; `-o pretrain_weights=` trains from scratch."
)


class _RetryableError(Exception):
    """The server was reached, and a retry may succeed."""

    def __init__(self, reason: str, retry_after: float = 0) -> None:
        super().__init__(reason)
        self.retry_after = retry_after


def download_if_changed(url: str, target: Path) -> None:
    """Download `url` to `target`. An existing file is kept unless the server reports a change."""
    with restore_launcher_proxies():
        if target.is_file() and not _has_changed(url, target):
            return
        for leftover in target.parent.glob(f"*{PARTIAL_SUFFIX}"):
            leftover.unlink()
        logger.info("Downloading %s to %s", redacted(url), target)
        try:
            _download(url, target)
        except _RetryableError as error:
            raise WeightsError(f"{redacted(url)} failed on every try: {error}. {_REMEDY}") from None


def _has_changed(url: str, target: Path) -> bool:
    try:
        cached = json.loads(_validators_file(target).read_bytes())
    except (FileNotFoundError, ValueError):
        return False
    try:
        with _get(url, {_VALIDATORS[name]: value for name, value in cached.items()}) as response:
            return response.status_code != 304 and _validators(response) != cached
    except (requests.RequestException, _RetryableError, WeightsError):
        logger.info("%s cannot be checked for changes. Using %s.", redacted(url), target)
        return False


def _validators_file(target: Path) -> Path:
    return target.with_name(".version.json")


def _validators(response: requests.Response) -> dict[str, str]:
    return {name: response.headers[name] for name in _VALIDATORS if name in response.headers}


def _retry_delay(state: tenacity.RetryCallState) -> float:
    error = state.outcome and state.outcome.exception()
    assert isinstance(error, _RetryableError)
    return min(max(2 ** (state.attempt_number - 1), error.retry_after), _MAX_DELAY_SECONDS)


def _log_retry(state: tenacity.RetryCallState) -> None:
    error = state.outcome and state.outcome.exception()
    logger.warning("The download failed (%s). Trying again in %.0f s.", error, state.upcoming_sleep)


@tenacity.retry(
    retry=tenacity.retry_if_exception_type(_RetryableError),
    stop=tenacity.stop_after_attempt(_MAX_ATTEMPTS),
    wait=_retry_delay,
    before_sleep=_log_retry,
    reraise=True,
)
def _download(url: str, target: Path) -> None:
    try:
        with _get(url, {}) as response, write_atomically(target) as file:
            _copy_with_progress(response, file, target.name)
            file.seek(0)
            load_pickle(file, redacted(url))  # keeps a proxy's login page out of the cache
    except requests.RequestException as error:
        raise _translate_error(url, error) from None
    if validators := _validators(response):
        _validators_file(target).write_text(json.dumps(validators))
    else:
        _validators_file(target).unlink(missing_ok=True)


def _get(url: str, headers: dict[str, str]) -> requests.Response:
    try:
        response = requests.get(url, headers=headers, stream=True, timeout=_TIMEOUT_SECONDS)
    except ValueError:  # its message would quote the URL and its password
        raise WeightsError(
            f"{redacted(url)} is not a valid URL. Percent-encode any / ? or # in a password."
        ) from None
    if response.ok:
        return response
    with response:
        answer = redact_url_secrets(url, _describe_status(response))
    if response.status_code < 500 and response.status_code not in (408, 429):
        raise WeightsError(f"{redacted(url)}: {answer}. Check the URL. {_REMEDY}")
    delay = 0.0
    with suppress(InvalidHeader):
        delay = Retry().parse_retry_after(response.headers.get("Retry-After", "0"))
    raise _RetryableError(answer, delay)


def _describe_status(response: requests.Response) -> str:
    """The status, with the reason from a header (Hugging Face) or the body (object stores)."""
    body = next(response.iter_content(4096), b"").decode(errors="replace")
    in_body = re.search(r'(?:<Message>|"(?:message|error)":\s*")([^<"\n]{1,300})', body)
    reason = response.headers.get("X-Error-Message") or (in_body and in_body[1])
    answer = f"the server answered {response.status_code} {response.reason}"
    return f"{answer} ({reason})" if reason else answer


def _translate_error(url: str, error: requests.RequestException) -> Exception:
    """Reports only the root cause: outer messages quote the query of any redirect URL."""
    chain = exception_chain(error)
    reason = redact_url_secrets(url, str(chain[-1])).rstrip(".")
    if isinstance(error, requests.exceptions.SSLError) and "CERTIFICATE" in reason:
        return WeightsError(
            f"{redacted(url)} has a certificate that cannot be verified ({reason}). If your "
            "network has its own certificate authority, set REQUESTS_CA_BUNDLE to its file."
        )
    if isinstance(error, requests.TooManyRedirects):
        return WeightsError(f"{redacted(url)}: {reason}. Check the URL. {_REMEDY}")
    if any(isinstance(cause, MaxRetryError) for cause in chain):  # no connection was made
        return WeightsError(
            f"{redacted(url)} cannot be reached ({reason}). Is this machine offline? {_REMEDY}"
        )
    return _RetryableError(reason)


def _copy_with_progress(response: requests.Response, file: BinaryIO, label: str) -> None:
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
    with bar:
        task = bar.add_task(label, total=response.raw.length_remaining)
        for chunk in response.iter_content(1 << 18):
            file.write(chunk)
            bar.update(task, completed=response.raw.tell())
