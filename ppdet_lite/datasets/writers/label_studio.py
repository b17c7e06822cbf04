"""Label Studio's JSON: a file of tasks for each split, whose images are served as local files."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from typing import Any
from urllib.parse import quote
from xml.etree.ElementTree import Element, SubElement

import numpy as np

from ppdet_lite.columns import quads
from ppdet_lite.datasets.labelled_image import Annotation, LabelledImage
from ppdet_lite.datasets.writers.writer import LabelWriter, Splits, xml_text
from ppdet_lite.structures.geometry import Size


class LabelStudioWriter(LabelWriter):
    suffix = ".json"
    file_per_image = False
    holds = frozenset({"polygons"})

    def data_set_files(self, splits: Splits) -> Iterator[tuple[str, str]]:
        yield from self.class_files()
        for split, images in splits.items():
            folder = self.image_folder(split)
            tasks = self.encode([image._replace(name=str(folder / image.name)) for image in images])
            yield f"{'tasks' if split == 'all' else split}.json", tasks

    def class_files(self) -> Iterator[tuple[str, str]]:
        yield from super().class_files()
        yield "labeling_config.xml", self._config()

    def encode(self, images: Sequence[LabelledImage]) -> str:
        return "[\n" + ",\n".join(json.dumps(_task(*one)) for one in enumerate(images, 1)) + "\n]\n"

    def _config(self) -> str:
        """The project's labeling interface, which names the tools that the tasks refer to."""
        view = Element("View")
        SubElement(view, "Image", name="image", value="$image")
        for tag, name in (("RectangleLabels", "label"), ("PolygonLabels", "outline")):
            tool = SubElement(view, tag, name=name, toName="image")
            tool.extend([Element("Label", value=value) for value in self.labels])
        return xml_text(view)


def _task(number: int, image: LabelledImage) -> dict[str, Any]:
    results = [_result(n, one, image.size) for n, one in enumerate(image.annotations, 1)]
    url = f"/data/local-files/?d={quote(image.name, errors='replace')}"
    return {"id": number, "data": {"image": url}, "annotations": [{"result": results}]}


def _rotated_box(one: Annotation, size: Size) -> dict[str, Any]:
    """It is turned about a corner, which should lie in the image."""
    *_, width, height, angle = rectangle = one.rectangle()
    corners = 100 * quads.of_rectangle(*rectangle) / size[::-1]
    first = int(((corners >= 0) & (corners <= 100)).all(axis=1).argmax())
    sides = 100 * np.roll([width, height], first) / size[::-1]
    values = [*corners[first], *sides, round(np.degrees(angle) + 90 * first, 4) % 360]
    return dict(zip(("x", "y", "width", "height", "rotation"), map(float, values), strict=True))


def _result(number: int, one: Annotation, size: Size) -> dict[str, Any]:
    pixels = np.reshape(one.polygons[0] if one.polygons else one.box, (-1, 2))
    percent = 100 * pixels / size[::-1]
    if one.is_rectangle:
        tool, kind, value = "label", "rectanglelabels", _rotated_box(one, size)
    elif one.polygons:
        tool, kind, value = "outline", "polygonlabels", {"points": percent.tolist(), "closed": True}
    else:
        (x, y), (width, height) = percent[0].tolist(), (percent[1] - percent[0]).tolist()
        tool, kind = "label", "rectanglelabels"
        value = {"x": x, "y": y, "width": width, "height": height, "rotation": 0}
    return {
        "id": f"region{number}",
        "type": kind,
        "from_name": tool,
        "to_name": "image",
        "origin": "manual" if one.score is None else "prediction",
        "original_width": size[1],
        "original_height": size[0],
        "image_rotation": 0,
        "value": value | {kind: [one.name]},
    }
