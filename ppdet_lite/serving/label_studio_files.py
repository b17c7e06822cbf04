"""Fetch a task's image from Label Studio, and from nowhere else."""

from __future__ import annotations

import json
import os
from typing import Any
from urllib.parse import SplitResult, urljoin, urlsplit, urlunsplit

import urllib3
from starlette.exceptions import HTTPException

from ppdet_lite.errors import UserError
from ppdet_lite.serving.limits import Limits

KEY_VARIABLE = "LABEL_STUDIO_API_KEY"
_MAX_REDIRECTS = 3
_FAILED_DEPENDENCY = 424  # Label Studio works, and refuses the address or the token
_PORTS = {"http": 80, "https": 443}


class LabelStudioFiles:
    def __init__(self, url: str | None, limits: Limits) -> None:
        self._base, self._limits = _split(url.rstrip("/") if url else ""), limits
        if url and not (self._base and self._base.hostname and "@" not in self._base.netloc):
            raise UserError(
                f"--label_studio_url is {url}, but must be like http://localhost:8080. "
                f"Put its token in {KEY_VARIABLE}."
            )
        self._own_key = os.environ.get(KEY_VARIABLE, "").strip()
        self.offered_key = ""  # the one that Label Studio sent when it connected
        # Unlike requests, urllib3 takes no proxy and no password from the environment.
        self._pool = urllib3.PoolManager(retries=False, timeout=30)

    def fetch(self, address: str) -> bytes:
        """`address` is a URL, or a path on Label Studio such as /data/upload/1/a.jpg."""
        if self._base is None:
            raise HTTPException(400, "Start the server with --label_studio_url, to read images.")
        if address.startswith(("/data/", "/storage-data/")):
            address = self._base.path + address
        url = self._resolve(urlunsplit(self._base) + "/", address)
        headers = self._authorization()
        for _ in range(_MAX_REDIRECTS + 1):
            content, location = self._request("GET", url, headers=headers)
            if not location:
                return content
            url = self._resolve(url, location)
        raise HTTPException(502, "Label Studio redirects without end.")

    def _resolve(self, base: str, address: str) -> str:
        """The host is always written from our own address, whatever a parser makes of theirs."""
        assert self._base
        try:
            parts = _split(urljoin(base, address))
        except ValueError:
            parts = None
        if parts is None or _origin(parts) != _origin(self._base):
            own = urlunsplit(self._base)
            raise HTTPException(403, f"Images are fetched only from {own} (--label_studio_url).")
        return urlunsplit(self._base._replace(path=parts.path, query=parts.query))

    def _authorization(self) -> dict[str, str]:
        """A personal access token is a JWT, which must be exchanged for a short-lived one."""
        assert self._base
        key = self._own_key or self.offered_key
        if key.count(".") != 2:
            return {"Authorization": f"Token {key}"} if key else {}
        url = f"{urlunsplit(self._base)}/api/token/refresh/"
        content, _ = self._request("POST", url, json={"refresh": key})
        try:
            return {"Authorization": f"Bearer {json.loads(content)['access']}"}
        except (ValueError, LookupError, TypeError):
            text = f"Label Studio does not accept {KEY_VARIABLE}."
            raise HTTPException(_FAILED_DEPENDENCY, text) from None

    def _request(self, method: str, url: str, **options: Any) -> tuple[bytes, str | None]:
        """The content, and the address that it redirects to, if any."""
        try:
            with self._pool.request(
                method, url, redirect=False, preload_content=False, **options
            ) as response:
                content = response.read(self._limits.max_bytes + 1, decode_content=False)
        except (urllib3.exceptions.HTTPError, ValueError) as cause:  # its text may hold the key
            text = f"Label Studio cannot be read ({type(cause).__name__}). Check its address."
            raise HTTPException(502, text) from None
        if response.status >= 400:
            raise HTTPException(
                _FAILED_DEPENDENCY if response.status < 500 else 502,
                f"Label Studio answers {response.status} for {urlsplit(url).path}. Check that "
                f"the file is there, and that {KEY_VARIABLE} holds a token of Label Studio's.",
            )
        self._limits.check_bytes(len(content))
        return content, response.get_redirect_location() or None


def _split(url: str) -> SplitResult | None:
    """None unless it is a well-formed address of HTTP or HTTPS."""
    try:
        _origin(parts := urlsplit(url))
    except (ValueError, KeyError):
        return None
    return parts


def _origin(url: SplitResult) -> tuple[str, str | None, int]:
    default_port = _PORTS[url.scheme]
    return url.scheme, url.hostname, url.port or default_port
