"""Label Studio's ML backend."""

from __future__ import annotations

import asyncio
import logging
from typing import Any

from fastapi import APIRouter, Request, Response
from fastapi.responses import JSONResponse
from pydantic import BaseModel, Field
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException

from ppdet_lite.serving.batching import Batcher
from ppdet_lite.serving.label_studio_files import LabelStudioFiles
from ppdet_lite.serving.label_studio_regions import Interface
from ppdet_lite.serving.refusals import parse
from ppdet_lite.tasks import Result

logger = logging.getLogger(__name__)


class _Task(BaseModel):
    data: dict[str, Any]


class _Tasks(BaseModel):
    tasks: list[_Task] = Field(fail_fast=True)
    label_config: str


class _Setup(BaseModel):
    label_config: str = Field(alias="schema")
    access_token: str | None = Field(None, max_length=4096, pattern="^[!-~]*$")  # for a header


class LabelStudioBackend:
    def __init__(self, batcher: Batcher, files: LabelStudioFiles, name: str) -> None:
        self._batcher, self._files = batcher, files
        # Label Studio asks again only for tasks that lack a prediction of this version.
        history = batcher.predictor.history
        self._version = f"{name}-{history.run_id[:8]}-{history.epoch}" if history.run_id else name

    def router(self) -> APIRouter:
        routes = APIRouter()

        @routes.post("/setup")
        async def setup(request: Request) -> dict[str, str]:
            """Check that a project's labeling interface fits the model."""
            stated = await run_in_threadpool(parse, _Setup, await request.body())
            await self._interface(stated.label_config)
            self._files.offered_key = stated.access_token or self._files.offered_key
            return {"model_version": self._version}

        @routes.post("/webhook")
        async def webhook() -> dict[str, str]:
            """Events are accepted and ignored: the server does not train."""
            return {"status": "ignored"}

        return routes

    async def predict(self, body: bytes, threshold: float) -> Response:
        """One failed task fails them all, since an empty prediction would say "no objects"."""
        asked = await run_in_threadpool(parse, _Tasks, body)
        interface = await self._interface(asked.label_config)

        def reply(result: Result) -> dict[str, Any]:
            regions = interface.regions(result)
            score = sum(one["score"] for one in regions) / max(len(regions), 1)
            return {"model_version": self._version, "score": score, "result": regions}

        results, step = [], self._batcher.predictor.batch_size
        try:
            for start in range(0, len(asked.tasks), step):
                addresses = [
                    interface.image_in(one.data) for one in asked.tasks[start : start + step]
                ]
                fetches = (run_in_threadpool(self._files.fetch, one) for one in addresses)
                images = await asyncio.gather(*fetches)
                results += await self._batcher.predict(images, threshold, reply)
        except HTTPException as error:  # Label Studio shows only the status
            logger.warning("A task of Label Studio's was refused: %r", error.detail)
            raise
        return JSONResponse({"results": results})

    async def _interface(self, xml: str) -> Interface:
        predictor = self._batcher.predictor
        return await run_in_threadpool(Interface, xml, predictor.classes, predictor.task)
