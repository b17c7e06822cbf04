"""The cache of downloaded weights."""

from __future__ import annotations

import hashlib
import logging
import os
import re
from pathlib import Path, PurePosixPath
from urllib.parse import SplitResult, urlsplit

from filelock import FileLock

from ppdet_lite.errors import WeightsError
from ppdet_lite.machine import cache_folder
from ppdet_lite.redaction import is_redacted, redacted
from ppdet_lite.weights.download import download_if_changed
from ppdet_lite.weights.hub.download import HUB_SCHEME

logger = logging.getLogger(__name__)

_PPDET_SCHEME, _PPDET_SITE = "ppdet://", "https://paddledet.bj.bcebos.com/"
# PaddleDetection's cache is keyed by file name alone, which is unique only in these folders.
_PUBLISHED_URL = re.compile(
    r"https?://(?:(?:paddledet\.bj\.bcebos\.com|bj\.bcebos\.com/v1/paddledet)/models(?:/pretrained)?"
    r"|paddle-imagenet-models-name\.bj\.bcebos\.com/dygraph(?:/legendary_models)?)/[^/?#]+"
)
# Query keys that only authorize a request (S3, GCS, OSS, CloudFront, BOS, COS).
_SIGNING_KEY = re.compile(
    r"(?:x-(?:amz|goog|oss|bce|cos)-)?(?:sig|signature(?:-version)?|expires|security-token)"
    r"|x-(?:amz|goog|oss)-(?:algorithm|credential|date|signedheaders)"
    r"|(?:aws|oss)?accesskeyid|googleaccessid|key-pair-id|policy|authorization"
    r"|q-(?:ak|key-time|sign-algorithm|sign-time|signature)|(?:access|private)_token"
)
_AZURE_SIGNING_KEY = re.compile(r"s(?:e|t|p|pr|v|r|rt|s|i|ip|k\w+)")


def cached_download(url: str) -> Path:
    """Return the cached copy of `url`, after downloading it if it is missing or out of date."""
    if url.startswith(_PPDET_SCHEME):
        url = _PPDET_SITE + url.removeprefix(_PPDET_SCHEME)
    if not url.lower().startswith(("http://", "https://")):
        raise WeightsError(
            f"{redacted(url)} cannot be downloaded. Name a file, or a URL that begins with "
            f"http://, https://, {_PPDET_SCHEME} or {HUB_SCHEME}."
        )
    if is_redacted(url):
        raise WeightsError(
            f"{url} lacks its password or query, which are never stored. Pass the full URL with "
            "`-o pretrain_weights=URL` or `-o weights=URL`."
        )
    try:
        parts = urlsplit(url)
        name = PurePosixPath(urlsplit(redacted(url)).path).name[-60:]
    except ValueError:
        raise WeightsError(f"{redacted(url)} is not a valid URL.") from None
    name = re.sub(r"[^\w.+-]|^\.", "_", name) or "weights"
    target = cache_folder() / "weights" / _cache_key(parts) / name
    if _PUBLISHED_URL.fullmatch(url):  # published files never change
        if target.is_file():
            return target
        if (theirs := Path.home() / ".cache/paddle/weights" / url.rpartition("/")[2]).is_file():
            logger.info("Using %s, which PaddleDetection downloaded.", theirs)
            return theirs
    try:
        if target.is_file() and not os.access(target.parent, os.W_OK):
            return target
        target.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(f"{target}.lock"):
            download_if_changed(url, target)
    except OSError as cause:
        raise WeightsError(
            f"{target} cannot be written: {cause.strerror}. "
            "Set PPDET_LITE_CACHE to a writable folder with free space."
        ) from None
    return target


def _cache_key(url: SplitResult) -> str:
    """A hash of the URL without its credentials and signature."""
    fields = [(field.partition("=")[0].lower(), field) for field in url.query.split("&")]
    is_azure = {"sig", "sv"} <= {key for key, _ in fields}
    query = "&".join(
        field
        for key, field in fields
        if not (_SIGNING_KEY.fullmatch(key) or (is_azure and _AZURE_SIGNING_KEY.fullmatch(key)))
    )
    address = url._replace(netloc=url.netloc.rpartition("@")[2], query=query, fragment="")
    return hashlib.sha256(os.fsencode(address.geturl())).hexdigest()[:16]
