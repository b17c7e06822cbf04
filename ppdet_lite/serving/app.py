"""The routes of `ppdet-lite serve`."""

from __future__ import annotations

from importlib import resources
from typing import Annotated, Any

import numpy as np
import simplejpeg
from fastapi import FastAPI, Query, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse
from PIL import Image
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp

from ppdet_lite import __version__
from ppdet_lite.runtime import Predictor
from ppdet_lite.serving import kserve
from ppdet_lite.serving.batching import Batcher
from ppdet_lite.serving.label_studio import LabelStudioBackend
from ppdet_lite.serving.label_studio_files import LabelStudioFiles
from ppdet_lite.serving.limits import Admission, Limits
from ppdet_lite.serving.monitoring import Monitor
from ppdet_lite.serving.refusals import handle_refusal
from ppdet_lite.serving.replies import Reply, Score
from ppdet_lite.tasks import Result

HEALTH_PATHS = ("/health", "/v2/health/live", "/v2/health/ready")
_PICTURE_SIDE = 2048
_FILE = {"type": "string", "format": "binary"}
_IMAGE_BODY = {
    "requestBody": {
        "required": True,
        "content": {
            "application/octet-stream": {"schema": _FILE},
            "multipart/form-data": {"schema": {"type": "object", "properties": {"file": _FILE}}},
        },
    }
}
_ERRORS: dict[int | str, dict[str, Any]] = {
    "4XX": {"description": '`{"error": text}`. 413 if the body or the image is too large'},
    503: {"description": "The queue is full"},
}
Threshold = Annotated[Score | None, Query(description="The lowest score. By default the server's")]


def make_app(
    predictor: Predictor,
    name: str,
    default_threshold: float,
    limits: Limits,
    files: LabelStudioFiles,
) -> ASGIApp:
    predictor(np.zeros((64, 64, 3), np.uint8))  # a model that cannot run fails at the start
    monitor = Monitor()
    batcher = Batcher(predictor, limits, monitor.batch_sizes)
    label_studio = LabelStudioBackend(batcher, files, name)
    page = resources.files(__package__).joinpath("page.html").read_text("utf-8")
    # FastAPI's own pages would run scripts from another site.
    app = FastAPI(title="ppdet-lite", version=__version__, docs_url=None, redoc_url=None)
    for error in (HTTPException, RequestValidationError):
        app.add_exception_handler(error, handle_refusal)

    @app.post("/predict", response_model=Reply, responses=_ERRORS, openapi_extra=_IMAGE_BODY)
    async def predict(request: Request, threshold: Threshold = None) -> Response:
        """Find the objects in an image. A body of JSON is taken for Label Studio's tasks."""
        lowest = default_threshold if threshold is None else threshold
        if _media_type(request) == "application/json":
            return await label_studio.predict(await request.body(), lowest)
        [text] = await batcher.predict(
            [await _image_in(request)], lowest, lambda found: Reply.of(found).model_dump_json()
        )
        return Response(text, media_type="application/json")

    @app.post("/draw", response_class=_Jpeg, responses=_ERRORS, openapi_extra=_IMAGE_BODY)
    async def draw(request: Request, threshold: Threshold = None) -> Response:
        """The image with its detections drawn."""
        lowest = default_threshold if threshold is None else threshold
        [jpeg] = await batcher.predict([await _image_in(request)], lowest, _picture)
        return _Jpeg(jpeg)

    @app.get("/", include_in_schema=False)
    async def index() -> Response:
        return HTMLResponse(page, headers={"X-Frame-Options": "DENY"})

    @app.get("/info")
    async def info() -> dict[str, Any]:
        """The model's name and classes, the default threshold, and the limits."""
        classes = [one.name for one in predictor.classes]
        return {"name": name, "classes": classes, "threshold": default_threshold, **vars(limits)}

    @app.get("/health")
    async def health() -> dict[str, str]:
        return {"status": "UP"}

    @app.get("/metrics", response_class=Response)
    async def metrics() -> Response:
        """For Prometheus."""
        return Response(generate_latest(monitor.registry), media_type=CONTENT_TYPE_LATEST)

    app.include_router(label_studio.router(), tags=["Label Studio"])
    app.include_router(kserve.router(batcher, name, default_threshold), tags=["KServe v2"])
    admission = Admission(app, limits)
    monitor.in_flight.set_function(lambda: admission.in_flight)
    infer = [f"/v2/models/{name}{version}/infer" for version in ("", "/versions/1")]
    return monitor.watching(admission, {"/predict", "/draw", *infer})


class _Jpeg(Response):
    media_type = "image/jpeg"


def _media_type(request: Request) -> str:
    return request.headers.get("content-type", "").partition(";")[0].strip().lower()


async def _image_in(request: Request) -> bytes:
    """The body, or a form's one file under any name."""
    if _media_type(request) != "multipart/form-data":
        return await request.body()
    async with request.form(max_files=1, max_fields=16) as form:
        if "threshold" in form:
            raise HTTPException(400, "Give the threshold in the address, as ?threshold=0.3.")
        for _, value in form.multi_items():
            if not isinstance(value, str):
                return await value.read()
    raise HTTPException(400, "The form holds no file.")


def _picture(result: Result) -> bytes:
    picture = Image.fromarray(result.draw())
    picture.thumbnail((_PICTURE_SIDE, _PICTURE_SIDE))
    return simplejpeg.encode_jpeg(np.asarray(picture), quality=90)
