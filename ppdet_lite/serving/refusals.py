"""Check the JSON that clients send, and answer a bad request with `{"error": text}`."""

from __future__ import annotations

from typing import Any, TypeVar

import anyio
from pydantic import BaseModel, ValidationError
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse
from starlette.types import Receive, Send

M = TypeVar("M", bound=BaseModel)

_SECONDS_TO_DISCARD = 5
# Parsed JSON can take 90 times the memory of its text. These allow the pixels of 1920x1080.
_MAX_VALUES, _MAX_LISTS = 7_000_000, 2_200_000


def parse(model: type[M], text: bytes) -> M:
    if text.count(b",") > _MAX_VALUES or text.count(b"[") + text.count(b"{") > _MAX_LISTS:
        raise HTTPException(
            413,
            f"JSON may hold {_MAX_VALUES:,} values and {_MAX_LISTS:,} lists or objects. Send "
            "pixels as binary data, or as an image file.",
        )
    try:
        return model.model_validate_json(text)
    except ValidationError as error:
        raise invalid(error) from None


def invalid(error: Any) -> HTTPException:
    """The first fault in a validation error of pydantic's or FastAPI's."""
    first = error.errors()[0]
    where = ".".join(map(str, first["loc"])) or "The request"
    return HTTPException(400, f"{where}: {first['msg']}.")


async def handle_refusal(_: Request, error: Exception) -> JSONResponse:
    """An application's handler of HTTPException, and of validation errors."""
    return _error_response(error if isinstance(error, HTTPException) else invalid(error))


def _error_response(error: HTTPException) -> JSONResponse:
    """An error's text may quote a request, and so hold what UTF-8 cannot encode."""
    text = error.detail.encode(errors="replace").decode()
    return JSONResponse({"error": text}, error.status_code, error.headers)


async def refuse(error: HTTPException, receive: Receive | None, send: Send) -> None:
    """Answer at once, and then discard what `receive` still brings of the request's body.

    If the connection closed on unread data, a client that is still sending would lose the answer.
    """
    response = _error_response(error)
    start = {"status": response.status_code, "headers": response.raw_headers}
    await send({"type": "http.response.start", **start})
    await send({"type": "http.response.body", "body": response.body, "more_body": True})
    with anyio.move_on_after(_SECONDS_TO_DISCARD):
        while receive and (await receive()).get("more_body"):
            pass
    await send({"type": "http.response.body"})
