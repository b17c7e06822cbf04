"""The routes of a data server. `loader/protocol.py` describes them."""

from __future__ import annotations

import json
import logging
import uuid
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

import anyio
from pydantic import TypeAdapter, ValidationError
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request as HttpRequest
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import ASGIApp

from ppdet_lite.errors import UserError
from ppdet_lite.loader.protocol import BATCH_PATH, CHECKSUM_HEADER, DESCRIBE_PATH, Request, checksum
from ppdet_lite.serving.limits import Admission, Limits
from ppdet_lite.serving.refusals import handle_refusal, invalid

if TYPE_CHECKING:
    from ppdet_lite.loader.supplier import Supplier

logger = logging.getLogger(__name__)

_MAX_REQUEST_BYTES = 2**16
_REQUEST = TypeAdapter(Request)


class _Limits(Limits):
    def check_bytes(self, count: int) -> None:
        if count > _MAX_REQUEST_BYTES:
            raise HTTPException(413, f"The limit is {_MAX_REQUEST_BYTES} bytes.")


def make_app(supplier: Supplier, max_queue: int) -> ASGIApp:
    server_id, threads = uuid.uuid4().hex, anyio.CapacityLimiter(supplier.workers + 1)

    def describe(request: Request) -> bytes:
        own = {"id": server_id, "workers": supplier.workers, "fake_data": supplier.fake_data}
        return json.dumps(own | {"description": supplier.describe(request)}).encode()

    def batch(request: Request) -> bytes:
        if request.server_id != server_id:
            raise HTTPException(409, "This server has been restarted.")
        return supplier.batch(request)

    def reply(make: Callable[[Request], bytes], body: bytes) -> Response:
        request = _parse(body, supplier)
        try:
            data = make(request)
        except (UserError, RuntimeError) as error:
            logger.warning("A batch failed: %s", error)
            raise HTTPException(500, "The batch failed. The server's log says why.") from None
        return Response(data, headers={CHECKSUM_HEADER: checksum(body, data)})

    async def answer(make: Callable[[Request], bytes], request: HttpRequest) -> Response:
        return await anyio.to_thread.run_sync(reply, make, await request.body(), limiter=threads)

    paths = {DESCRIBE_PATH: describe, BATCH_PATH: batch}
    routes = [Route(path, partial(answer, make), methods=["POST"]) for path, make in paths.items()]
    app = Starlette(routes=routes, exception_handlers={HTTPException: handle_refusal})
    return Admission(app, _Limits(max_queue))


def _parse(body: bytes, supplier: Supplier) -> Request:
    try:
        request = _REQUEST.validate_json(body, strict=True)
        supplier.check(request)
    except ValidationError as error:
        raise invalid(error) from None
    except UserError as error:
        raise HTTPException(422, str(error)) from None
    return request
