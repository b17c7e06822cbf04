"""Turn a result into regions for the tools of a Label Studio project."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple
from xml.etree.ElementTree import Element, ParseError

import numpy as np
from defusedxml.ElementTree import fromstring
from numpy.typing import NDArray
from starlette.exceptions import HTTPException

from ppdet_lite.columns import MASKS, quads
from ppdet_lite.columns.corners import CORNERS
from ppdet_lite.columns.keypoints import KEYPOINTS, MIN_SCORE
from ppdet_lite.columns.masks import Rle
from ppdet_lite.columns.patches import Patch
from ppdet_lite.structures import Classes
from ppdet_lite.tasks import PoseEstimation, Result, Task
from ppdet_lite.tasks.shapes import outline_of, sides_and_angle, to_label

Region = dict[str, Any]
_MAX_CONFIG = 1 << 20  # characters
_MAX_RUN = 1 << 16


class _Tool(NamedTuple):
    kind: str  # its tag in lower case, which is also the type of its regions
    name: str
    image: str  # the name of its <Image>
    labels: dict[str, str]  # by the model's names: as they are, and in lower case

    @classmethod
    def of(cls, tag: Element) -> _Tool:
        labels = {}
        for label in tag:
            value = label.get("value", "")
            for name in (value, *filter(None, label.get("predicted_values", "").split(","))):
                labels[name.strip()] = label.get("alias") or value
        folded = {name.lower(): value for name, value in labels.items()}
        names = tag.get("name", ""), tag.get("toName", "")
        return cls(tag.tag.lower(), *names, folded | labels)

    def label(self, name: str) -> str | None:
        return self.labels.get(name) or self.labels.get(name.lower())


class Interface:
    """A project's labeling interface. A class goes to the most exact tool that has its name."""

    def __init__(self, xml: str, classes: Classes, task: Task) -> None:
        if len(xml) > _MAX_CONFIG:
            raise HTTPException(413, f"The labeling interface has over {_MAX_CONFIG} characters.")
        try:
            tags = list(fromstring(xml).iter())
        except (ParseError, ValueError) as cause:
            raise HTTPException(400, f"The labeling interface is not plain XML: {cause}") from None
        keys = {one.get("name"): one.get("value", "") for one in tags if one.tag.lower() == "image"}
        tools = [_Tool.of(tag) for tag in tags if tag.get("toName", "") in keys]
        kinds, names = _kinds_of_tools(task), [one.name for one in classes]
        tools.sort(key=lambda tool: [*kinds, tool.kind].index(tool.kind))
        fitting = [one for one in tools if one.kind in kinds and any(map(one.label, names))]
        if not fitting:
            raise HTTPException(
                400,
                f"The labeling interface needs an Image, and {' or '.join(kinds)} with some of "
                f"the model's classes: {', '.join(names)}.",
            )
        self._image = fitting[0].image
        self._key = keys[self._image].removeprefix("$")
        self._tools = [one for one in fitting if one.image == self._image]
        self._point_tools = [
            one for one in tools if (one.kind, one.image) == ("keypointlabels", self._image)
        ]

    def image_in(self, data: Mapping[str, Any]) -> str:
        """Label Studio stores a file that was uploaded before the interface as `$undefined$`."""
        address = data.get(self._key, data.get("$undefined$"))
        if not isinstance(address, str):
            raise HTTPException(400, f"A task's data has no image under '{self._key}'.")
        return address

    def regions(self, result: Result) -> list[Region]:
        result, regions = to_label(result), []
        for number, (one, name) in enumerate(zip(result, result.names, strict=True)):
            tool = next((tool for tool in self._tools if tool.label(name)), None)
            if tool and (value := _shape(tool.kind, one)) is not None:
                region = _region(tool, name, value, one) | {"id": f"object{number}"}
                regions += [region, *self._points(one, region["id"])]
        return regions

    def _points(self, one: Result, parent: str) -> Iterator[Region]:
        if not isinstance(one.task, PoseEstimation):
            return
        names = one.task.skeleton.names
        for number, (name, point) in enumerate(zip(names, one.extra[KEYPOINTS][0], strict=True)):
            tool = next((tool for tool in self._point_tools if tool.label(name)), None)
            if tool and point[2] >= MIN_SCORE:
                x, y = _percent(point[:2], one)
                region = _region(tool, name, {"x": x, "y": y, "width": 0.5}, one)
                yield region | {"id": f"{parent}_{number}", "parentID": parent}


def _kinds_of_tools(task: Task) -> list[str]:
    """Those that can show an object, the most exact first."""
    if not task.has_boxes:
        return ["choices"]
    if MASKS in task.columns:
        return ["brushlabels", "polygonlabels", "rectanglelabels"]
    return ["rectanglelabels", "polygonlabels"]


def _region(tool: _Tool, name: str, value: dict[str, Any], result: Result) -> Region:
    return {
        "type": tool.kind,
        "from_name": tool.name,
        "to_name": tool.image,
        "original_width": result.image.shape[1],
        "original_height": result.image.shape[0],
        "image_rotation": 0,
        "score": float(result.scores[0]),
        "value": value | {tool.kind: [tool.label(name)]},
    }


def _shape(kind: str, one: Result) -> dict[str, Any] | None:
    """The geometry of one detection for this kind of tool. None for an empty mask."""
    columns = one.detections.extra
    if kind == "choices":
        return {}
    if kind == "brushlabels":
        return {"format": "rle", "rle": _brush(columns[MASKS].values[0])}
    corners = one.extra[CORNERS][0] if CORNERS in columns else quads.of_boxes(one.boxes[0])
    if kind == "polygonlabels":
        points = outline_of(columns[MASKS].values[0]) if MASKS in columns else corners
        return {"points": _percent(points, one), "closed": True} if len(points) else None
    if CORNERS in columns:  # it turns about its first corner, which must be in the image
        outside = np.abs(corners - corners.clip(0, one.image.shape[1::-1])).sum(axis=1)
        corners = np.roll(corners, -outside.argmin(), axis=0)
    sides, angle = sides_and_angle(corners)
    (x, y), (width, height) = _percent(corners[0], one), _percent(sides, one)
    return {"x": x, "y": y, "width": width, "height": height, "rotation": angle}


def _percent(points: NDArray[Any], result: Result) -> list[Any]:
    return (100 * points.astype(float) / result.image.shape[1::-1]).clip(0, 100).tolist()


def _brush(rle: Rle) -> list[int]:
    """The runs of RGBA values along the rows, in the form that `decode_brush` reads."""
    (height, width), patch = rle["size"], Patch.of_rle(rle)
    rows, columns = np.nonzero(np.diff(patch.pixels, prepend=0, append=0))
    changes = 4 * ((rows + patch.y) * width + columns + patch.x)
    bits = [f"{4 * height * width:032b}{8 - 1:05b}", f"{16 - 1:04b}" * 4]
    for number, run in enumerate(np.diff(changes, prepend=0, append=4 * height * width).tolist()):
        for done in range(0, run, _MAX_RUN):
            bits.append(f"100{min(run - done, _MAX_RUN) - 1:016b}{255 * (number % 2):08b}")
    return np.packbits(np.frombuffer("".join(bits).encode(), np.uint8) - ord("0")).tolist()
