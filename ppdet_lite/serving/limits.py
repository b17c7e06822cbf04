"""The limits on requests, which bound a server's memory."""

from __future__ import annotations

from dataclasses import dataclass

import anyio
from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from ppdet_lite.errors import UserError
from ppdet_lite.serving.refusals import refuse

SECONDS_FOR_BODY = 60


@dataclass(frozen=True)
class Limits:
    """The fields are named like the flags of `ppdet-lite serve`."""

    max_queue: int = 64  # requests in flight, from their first byte to their answer
    max_body_mb: float = 32
    max_pixels: int = 64_000_000

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if not 0 < value < float("inf"):
                raise UserError(f"--{name} is {value}, but must be a number above 0.")

    @property
    def max_bytes(self) -> int:
        return int(self.max_body_mb * (1 << 20))

    def check_bytes(self, count: int) -> None:
        if count > self.max_bytes:
            raise HTTPException(413, f"The limit is {self.max_body_mb:g} MB (--max_body_mb).")

    def check_pixels(self, height: int, width: int) -> None:
        if height * width > self.max_pixels:
            raise HTTPException(
                413,
                f"The image has {width} x {height} pixels, and the limit is {self.max_pixels:,} "
                "(--max_pixels).",
            )


@dataclass
class Admission:
    """Lets a POST through once its whole body has come, if the queue has room for it."""

    app: ASGIApp
    limits: Limits
    in_flight: int = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["method"] != "POST":
            return await self.app(scope, receive, send)
        body = _Body(receive)
        try:
            self._check(Headers(scope=scope))
            self.in_flight += 1
            try:
                if await body.read(self.limits):
                    await self.app(scope, body.replay, send)
            finally:
                self.in_flight -= 1
                body.chunks.clear()
        except HTTPException as error:
            await refuse(error, None if body.is_complete else receive, send)

    def _check(self, headers: Headers) -> None:
        self.limits.check_bytes(int(headers.get("content-length", 0)))
        if headers.get("content-encoding", "identity") != "identity":
            raise HTTPException(415, "Send the request without compression.")
        if self.in_flight >= self.limits.max_queue:
            text = f"{self.in_flight} requests are in flight (--max_queue). Try again shortly."
            raise HTTPException(503, text, {"Retry-After": "1"})


class _Body:
    def __init__(self, receive: Receive) -> None:
        self._receive = receive
        self.chunks: list[bytes] = []
        self.is_complete = False

    async def read(self, limits: Limits) -> bool:
        """False if the client has gone."""
        size = 0
        with anyio.move_on_after(SECONDS_FOR_BODY):
            while not self.is_complete:
                message = await self._receive()
                if message["type"] == "http.disconnect":
                    return False
                self.is_complete = not message.get("more_body")
                self.chunks.append(message["body"])
                limits.check_bytes(size := size + len(message["body"]))
            return True
        raise HTTPException(408, f"The request did not arrive within {SECONDS_FOR_BODY} seconds.")

    async def replay(self) -> Message:
        if not self.chunks:
            return await self._receive()
        body, self.chunks = b"".join(self.chunks), []
        return {"type": "http.request", "body": body}
