"""KServe's Open Inference Protocol (v2) over HTTP, with Triton's binary tensors."""

from __future__ import annotations

import base64
import json
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from fastapi import APIRouter, Depends, Request, Response
from numpy.typing import NDArray
from pydantic import BaseModel, Field, NonNegativeInt
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException

from ppdet_lite import __version__
from ppdet_lite.serving.batching import Batcher, Image
from ppdet_lite.serving.refusals import parse
from ppdet_lite.serving.replies import Score
from ppdet_lite.tasks import Result

_JSON_LENGTH = "Inference-Header-Content-Length"
_VERSION = "1"
_DTYPES = {"FP32": "<f4", "INT32": "<i4", "INT64": "<i8"}
_OUTPUTS = {  # each column follows, as JSON in BYTES
    "boxes": ("FP32", [-1, 4]),
    "scores": ("FP32", [-1]),
    "labels": ("INT64", [-1]),
    "names": ("BYTES", [-1]),
    "counts": ("INT32", [-1]),
}


class _Parameters(BaseModel):
    """Those of a request, an input and an output."""

    threshold: Score | None = None
    binary_data_output: bool = False
    binary_data_size: NonNegativeInt | None = None
    binary_data: bool | None = None


class _Output(BaseModel):
    name: str
    parameters: _Parameters = _Parameters()


class _Input(_Output):
    datatype: str
    shape: list[NonNegativeInt] = Field(max_length=4, fail_fast=True)
    data: list[Any] = []


class _Inference(BaseModel):
    id: str | None = None
    parameters: _Parameters = _Parameters()
    inputs: list[_Input] = Field(min_length=1, max_length=1, fail_fast=True)
    outputs: list[_Output] = Field([], max_length=64, fail_fast=True)


def router(batcher: Batcher, name: str, default_threshold: float) -> APIRouter:
    outputs = _OUTPUTS | dict.fromkeys(batcher.predictor.task.columns, ("BYTES", [-1]))

    async def check_model(request: Request, model: str) -> None:
        if model != name or request.path_params.get("version", _VERSION) != _VERSION:
            raise HTTPException(404, f"The only model here is '{name}', version {_VERSION}.")

    routes, of_model = APIRouter(prefix="/v2"), APIRouter(dependencies=[Depends(check_model)])

    @routes.get("")
    async def server_metadata() -> dict[str, Any]:
        return {"name": "ppdet-lite", "version": __version__, "extensions": ["binary_tensor_data"]}

    @routes.get("/health/live")
    async def live() -> dict[str, bool]:
        return {"live": True}

    @routes.get("/health/ready")
    @of_model.get("/ready")
    async def ready() -> dict[str, bool]:
        return {"ready": True}

    @routes.post("/repository/index")
    async def models() -> list[dict[str, str]]:
        return [{"name": name, "version": _VERSION, "state": "READY"}]

    @of_model.get("")
    async def model_metadata() -> dict[str, Any]:
        return {
            "name": name,
            "versions": [_VERSION],
            "platform": "ppdet-lite",
            "inputs": [{"name": "image", "datatype": "BYTES", "shape": [-1]}],
            "outputs": [
                {"name": key, "datatype": datatype, "shape": shape}
                for key, (datatype, shape) in outputs.items()
            ],
        }

    @of_model.get("/config")
    async def triton_config() -> dict[str, Any]:
        metadata = await model_metadata()
        tensors = {
            side: list(map(_in_config, metadata[f"{side}s"])) for side in ("input", "output")
        }
        return {"name": name, "platform": metadata["platform"], "max_batch_size": 0, **tensors}

    @of_model.post("/infer")
    async def infer(request: Request) -> Response:
        """`image` is image files as BYTES, or RGB pixels as UINT8."""
        body = await request.body()
        length = request.headers.get(_JSON_LENGTH, str(len(body)))
        if not (length.isdecimal() and len(length) < 20 and int(length) <= len(body)):
            raise HTTPException(400, f"{_JSON_LENGTH} is not a length within the body.")
        asked = await run_in_threadpool(parse, _Inference, body[: int(length)])
        wanted = asked.outputs or [_Output(name=key) for key in outputs]
        if unknown := {one.name for one in wanted} - outputs.keys():
            raise HTTPException(400, f"'{min(unknown)}' is none of {', '.join(outputs)}.")
        images = await run_in_threadpool(
            _images, asked.inputs[0], body[int(length) :], batcher.limits.max_queue
        )
        stated = asked.parameters.threshold
        threshold = default_threshold if stated is None else stated
        tables = await batcher.predict(images, threshold, _table)
        tensors, binary = [], b""
        for one in wanted:
            values = [value for table in tables for value in table.get(one.name, ())]
            as_binary = one.parameters.binary_data
            as_binary = asked.parameters.binary_data_output if as_binary is None else as_binary
            tensor, data = _tensor(values, as_binary, *outputs[one.name])
            tensors.append({"name": one.name, **tensor})
            binary += data
        reply = {"model_name": name, "model_version": _VERSION, "outputs": tensors}
        text = json.dumps(reply if asked.id is None else reply | {"id": asked.id}).encode()
        if all("data" in one for one in tensors):
            return Response(text, media_type="application/json")
        headers = {_JSON_LENGTH: str(len(text))}
        return Response(text + binary, headers=headers, media_type="application/octet-stream")

    routes.include_router(of_model, prefix="/models/{model}")
    routes.include_router(
        of_model, prefix="/models/{model}/versions/{version}", include_in_schema=False
    )
    return routes


def _in_config(tensor: dict[str, Any]) -> dict[str, Any]:
    data_type = f"TYPE_{tensor['datatype'].replace('BYTES', 'STRING')}"
    return {"name": tensor["name"], "data_type": data_type, "dims": tensor["shape"]}


def _images(tensor: _Input, binary: bytes, max_images: int) -> Sequence[Image]:
    shape, size = tensor.shape, tensor.parameters.binary_data_size
    is_pixels = tensor.datatype == "UINT8" and len(shape) >= 3 and shape[-1] == 3
    if tensor.name != "image" or not (is_pixels or tensor.datatype == "BYTES"):
        raise HTTPException(
            400,
            "The input must be 'image': image files as BYTES [N], or RGB pixels as UINT8 "
            "[H, W, 3] or [N, H, W, 3].",
        )
    count = math.prod(shape[:-3] if is_pixels else shape)
    if count > max_images:
        raise HTTPException(413, f"A request may hold {max_images} images (--max_queue).")
    try:
        if len(binary) != (size or 0):
            raise ValueError("binary_data_size is not its size")
        if is_pixels:
            values = _bytes_in(tensor.data) if size is None else np.frombuffer(binary, np.uint8)
            return list(values.reshape(count, *shape[-3:]))
        if size is not None:
            return _split_files(binary, count)
        texts = np.array(tensor.data, object).reshape(count)
        return [base64.b64decode(text, validate=True) for text in texts]
    except (ValueError, TypeError, OverflowError) as cause:
        raise HTTPException(
            400, f"The data is not {tensor.datatype} {shape}: {cause}. In JSON a file is Base64."
        ) from None


def _bytes_in(data: list[Any]) -> NDArray[np.uint8]:
    return np.frombuffer(bytes(np.array(data, object).ravel().tolist()), np.uint8)


def _split_files(binary: bytes, count: int) -> list[bytes]:
    """Each file follows its length, which has four bytes."""
    files, end = [], 0
    for _ in range(count):
        start = end + 4
        end = start + int.from_bytes(binary[end:start], "little")
        files.append(binary[start:end])
    if end != len(binary):
        raise ValueError("the lengths of its elements do not add up")
    return files


def _table(result: Result) -> dict[str, list[Any]]:
    columns = result.detections.extra.items()
    return {name: list(map(json.dumps, column.to_json())) for name, column in columns} | {
        "boxes": result.boxes.tolist(),
        "scores": result.scores.tolist(),
        "labels": result.labels.tolist(),
        "names": result.names,
        "counts": [len(result)],
    }


def _tensor(
    values: list[Any], as_binary: bool, datatype: str, shape: list[int]
) -> tuple[dict[str, Any], bytes]:
    """An output's JSON, and its binary data if that is wanted."""
    tensor: dict[str, Any] = {"datatype": datatype, "shape": [len(values), *shape[1:]]}
    array = np.array(values, _DTYPES.get(datatype, object))
    if not as_binary:
        return tensor | {"data": array.ravel().tolist()}, b""
    if datatype == "BYTES":
        data = b"".join(len(one).to_bytes(4, "little") + one for one in map(str.encode, values))
    else:
        data = array.tobytes()
    return tensor | {"parameters": {"binary_data_size": len(data)}}, data
