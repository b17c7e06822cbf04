"""What every server shares: where it listens, who may use it, and how it ends."""

from __future__ import annotations

import base64
import hmac
import ipaddress
import logging
import os
import signal
import socket
from collections.abc import Collection, Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from urllib.parse import urlsplit

import uvicorn
from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Receive, Scope, Send

from ppdet_lite.errors import UserError
from ppdet_lite.process import ENDING_SIGNALS
from ppdet_lite.redaction import TOKEN_VARIABLE
from ppdet_lite.serving.refusals import refuse

logger = logging.getLogger(__name__)

_SECONDS_TO_FINISH = 120


class Listener:
    """A port that is taken at once, so that a mistake shows before the slow part of a start.

    >>> with Listener("127.0.0.1", 8000) as listener:
    ...     listener.serve(make_app())
    """

    def __init__(self, host: str, port: int, token: str | None = None) -> None:
        self._token = token or os.environ.get(TOKEN_VARIABLE) or None
        if not (self._token or is_loopback(host)):
            raise UserError(
                f"With --host '{host}' other machines can reach the server, so it needs a token. "
                f"Set {TOKEN_VARIABLE} to a long random text, or pass --token."
            )
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        try:
            self._socket = socket.create_server((host, port), family=family)
        except (OSError, OverflowError) as cause:
            raise UserError(
                f"Cannot listen on {host}, port {port}: {cause}. Choose another --host or --port."
            ) from None
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        name = f"[{host}]" if ":" in host else host
        self.url = f"http://{name}:{self._socket.getsockname()[1]}"

    def __enter__(self) -> Listener:
        return self

    def __exit__(self, *_: object) -> None:
        self._socket.close()

    def server(self, app: ASGIApp, open_paths: Collection[str] = ()) -> uvicorn.Server:
        """The server of `app`, behind the `Guard`. `open_paths` need no token."""
        config = uvicorn.Config(
            Guard(app, self._token, open_paths),
            log_config=None,
            log_level="warning",  # Paddle gives the root logger a handler
            access_log=False,
            lifespan="off",
            ws="none",
            timeout_graceful_shutdown=_SECONDS_TO_FINISH,
        )
        return uvicorn.Server(config)

    def serve(self, app: ASGIApp, open_paths: Collection[str] = ()) -> None:
        """Serve until a signal such as SIGTERM. Then finish the open requests, and return."""
        server = self.server(app, open_paths)
        with ExitStack() as restore:
            for number in ENDING_SIGNALS:
                if signal.getsignal(number) != signal.SIG_IGN:
                    before = signal.signal(number, lambda *_: setattr(server, "should_exit", True))
                    restore.callback(signal.signal, number, before)
            logger.info("Listening on %s", self.url)
            server.run([self._socket])


@dataclass
class Guard:
    """Refuses a request that lacks the token, or that another site's page makes a browser send."""

    app: ASGIApp
    token: str | None = field(repr=False)
    open_paths: Collection[str] = ()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            self._check(scope, Headers(scope=scope))
        except HTTPException as error:
            await refuse(error, receive, send)
        else:
            await self.app(scope, receive, send)

    def _check(self, scope: Scope, headers: Headers) -> None:
        if _is_from_other_site(scope["method"], headers):
            raise HTTPException(403, "Pages of other sites may not use this server.")
        if self.token is None:
            # Another site can point its own name at 127.0.0.1, and so become the same origin.
            if not is_loopback(_host_name(headers.get("host", "localhost"))):
                raise HTTPException(403, "Address this server as localhost, or give it a token.")
        elif scope["path"] not in self.open_paths and not hmac.compare_digest(
            _stated_token(headers), os.fsencode(self.token)
        ):
            raise HTTPException(
                401,
                "Send the server's token, as 'Authorization: Bearer TOKEN' or as the password.",
                {"WWW-Authenticate": 'Basic realm="ppdet-lite", charset="UTF-8"'},
            )


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _is_from_other_site(method: str, headers: Mapping[str, str]) -> bool:
    """A link from elsewhere may be followed. Browsers state `Sec-Fetch-Site` only to some hosts."""
    if site := headers.get("sec-fetch-site"):
        is_link = method == "GET" and headers.get("sec-fetch-dest") == "document"
        return site not in ("same-origin", "none") and not is_link
    return "origin" in headers and headers["origin"].partition("://")[2] != headers.get("host")


def _host_name(host: str) -> str:
    with suppress(ValueError):
        return urlsplit(f"//{host}").hostname or ""
    return ""


def _stated_token(headers: Mapping[str, str]) -> bytes:
    """Browsers and Label Studio can send only a name and a password."""
    scheme, _, value = headers.get("authorization", "").partition(" ")
    if scheme.lower() == "basic":
        with suppress(ValueError):
            return base64.b64decode(value).partition(b":")[2]
    return value.encode("latin-1") if scheme.lower() == "bearer" else b""
