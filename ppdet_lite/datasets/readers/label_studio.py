"""Label Studio's JSON and JSON-MIN: a task for each image, with regions in percent."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from urllib.parse import unquote

import numpy as np

from ppdet_lite.datasets import polygons
from ppdet_lite.datasets.classes import class_name
from ppdet_lite.datasets.fields import FieldError, flag, image_size, number, point_pairs
from ppdet_lite.datasets.findings import some_of
from ppdet_lite.datasets.label_files import Record, located, read_json
from ppdet_lite.datasets.labelled_image import Annotation, LabelledImage
from ppdet_lite.datasets.paths import IMAGE_SUFFIXES, name_key
from ppdet_lite.datasets.readers.brush import decode_brush
from ppdet_lite.datasets.readers.reader import (
    ONLY_CLASS,
    LabelReader,
    as_file_name,
    as_record,
    as_records,
    numbers,
    without_repeated_boxes,
)
from ppdet_lite.structures.geometry import Size

_TASK_KEYS = re.compile(r'"data"\s*:\s*\{'), re.compile(r'"(annotations|completions)"\s*:\s*\[')
_ANNOTATED = re.compile(r'"(annotations|completions|completed_by)"')
_UPLOAD_PREFIX = re.compile(r"[0-9a-f]{8}-")
_NOT_IN_UPLOADS = re.compile(r"[^\w.-]")
_ASSUMED_SIZE = (1000, 1000)  # if none is stated; the fractions do not depend on it
_SHAPE_KEYS = ("x", "points", "rle", "vertices")


class LabelStudioReader(LabelReader):
    suffixes = (".json",)
    in_fractions = True

    @staticmethod
    def recognises(start: str) -> bool:
        if '"predictions"' in start and not _ANNOTATED.search(start):
            return False
        if '"from_name"' in start and '"to_name"' in start:
            return True
        has_regions = '"original_width"' in start and '"value"' in start
        is_short = '"original_width"' in start and '"annotation_id"' in start
        is_task = all(key.search(start) for key in _TASK_KEYS)
        return start.startswith("[") and (has_regions or is_short or is_task)

    def read(self, file: Path) -> Iterator[LabelledImage]:
        content = read_json(file)
        with located(file):
            records = as_records([content] if isinstance(content, dict) else content, "the file")
            tasks = _as_tasks(records)
        has_class: set[bool] = set()
        for position, task in enumerate(tasks):
            with located(file, f": task {task.get('id', position + 1)}"):
                name = self._image_name(as_record(task.get("data"), "data"))
                if (results := self._results(task, name)) is None:
                    self.findings.add("unfinished", Path(name).name)
                    continue
                regions = _regions(results)
                sizes = (
                    image_size(r.get("original_height"), r.get("original_width")) for r in regions
                )
                size = next(filter(all, sizes), (0, 0))
                found = [self._annotation(region, size, file) for region in regions]
                has_class.update(map(_has_class, itertools.compress(regions, found)))
                if len(has_class) > 1:
                    raise FieldError("some regions have no label. Give each one, or delete it")
            height, width = size if all(size) else _ASSUMED_SIZE
            kept = without_repeated_boxes([one for one in found if one])
            yield LabelledImage(name, [one.scaled(1 / width, 1 / height) for one in kept], size)

    def _image_name(self, data: Record) -> str:
        """The path in the task's URL. An upload's prefix is dropped if no file here has it."""
        paths = [_url_path(value) for value in data.values() if isinstance(value, str)]
        images = [path for path in paths if path.lower().endswith(IMAGE_SUFFIXES)]
        if isinstance(data.get("image"), str) or not images:
            images = [_url_path(as_file_name(data.get("image"), "image"))]
        if len(images) > 1:
            raise FieldError(f"the regions could be of any of {some_of(images)}. Keep one")
        name = images[0].rpartition("/")[2]
        if _UPLOAD_PREFIX.match(name) and name_key(name) not in self.tree.images_by_name.files:
            return self._original_names.get(name_key(name[9:]), images[0])
        return images[0]

    @cached_property
    def _original_names(self) -> dict[str, str]:
        """Each image's name, by what an upload makes of it: `a_1.jpg` of `a (1).jpg`."""
        names = self.tree.images_by_name.files.keys()
        uploaded = {_NOT_IN_UPLOADS.sub("", name.replace(" ", "_")): name for name in names}
        return uploaded | {name: name for name in names}

    def _results(self, task: Record, name: str) -> list[Record] | None:
        """Of the ground truth, or else of the latest annotation. Predictions are no labels."""
        stated = as_records(task.get("annotations") or task.get("completions") or [], "annotations")
        done = [one for one in stated if not flag(one.get("was_cancelled"), "was_cancelled")]
        if len(done) > 1:
            self.findings.add("several_annotations", Path(name).name)

        def rank(one: Record) -> tuple[bool, str]:
            time = one.get("updated_at") or one.get("created_at")
            return bool(one.get("ground_truth")), str(time)

        return as_records(sorted(done, key=rank)[-1].get("result"), "result") if done else None

    def _annotation(self, region: Record, size: Size, file: Path) -> Annotation | None:
        """In pixels, since a rotation depends on the proportions of the image."""
        degrees = number(region.get("rotation") or 0, "rotation")
        if (degrees or "rle" in region) and not all(size):
            raise FieldError("a rotated region or a mask needs original_width and original_height")
        height, width = size if all(size) else _ASSUMED_SIZE
        percent = np.array([width, height]) / 100
        if region.keys().isdisjoint(("rle", "points", "radiusX", "height")):  # a keypoint or a line
            self.findings.add("not_a_region", file)
            return None
        name = _class_name(region)
        if "rle" in region:
            annotation = Annotation.of_mask(name, decode_brush(region["rle"], size))
        elif "points" in region:
            annotation = Annotation.of_polygons(name, point_pairs(region["points"]) * percent)
        elif "radiusX" in region:
            x, y, rx, ry = numbers(region, "x", "y", "radiusX", "radiusY") * np.tile(percent, 2)
            annotation = Annotation.of_polygons(name, polygons.ellipse(x, y, rx, ry, degrees))
        else:
            x, y, across, down = numbers(region, "x", "y", "width", "height") * np.tile(percent, 2)
            annotation = Annotation(name, (x, y, x + across, y + down))
            if degrees:
                outline = polygons.rotated(polygons.rectangle(*annotation.box), degrees, (x, y))
                annotation = Annotation.of_polygons(name, outline)
        return annotation


def _as_tasks(records: Sequence[Record]) -> list[Record]:
    """JSON-MIN and cloud storage have a record for each annotation. These are gathered by task."""
    tasks: dict[object, Record] = {}
    for position, record in enumerate(records):
        if isinstance(record.get("data"), dict):
            tasks[position] = record
            continue
        task = record.get("task")
        if not isinstance(task, dict):
            lists = (value for value in record.values() if isinstance(value, list))
            regions = [one for values in lists for one in values if isinstance(one, dict)]
            task = {"id": record.get("id"), "data": record}
            is_done = bool(regions or record.get("annotation_id"))
            record = record | {"result": [{"value": one} for one in regions]} if is_done else {}
        key = str(task["id"]) if task.get("id") is not None else position
        annotations = tasks.setdefault(key, task | {"annotations": []})["annotations"]
        annotations.extend([record] if record else [])
    return list(tasks.values())


def _url_path(url: str) -> str:
    """Local files are served as `/data/local-files/?d=PATH`."""
    path, _, query = url.strip().partition("?")
    return unquote(query[2:] if query.startswith("d=") else path)


def _regions(results: Sequence[Record]) -> list[Record]:
    """Each region's fields. Its shape and its labels may be separate results with one id."""
    regions: dict[object, Record] = {}
    for position, result in enumerate(results):
        value = as_record(result.get("value", {}), "value")
        shape = [value.get(key) for key in _SHAPE_KEYS]
        if any(one is not None for one in shape):  # the others classify the image, or are relations
            key: object = (str(result.get("id")), str(shape))
            if not result.get("id") and _has_class(value) and _has_class(regions.get(key, {})):
                key = position  # JSON-MIN has no ids, so this is a second object
            regions.setdefault(key, {}).update(result | value)
    return list(regions.values())


def _has_class(region: Record) -> bool:
    return any(key.endswith("labels") or key == "choices" for key in region)


def _class_name(region: Record) -> str:
    """A plain rectangle or polygon has no key for labels."""
    lists = [value for key, value in region.items() if key.endswith("labels")]
    if not lists:
        lists = [region.get("choices", [ONLY_CLASS])]
    names = [name for value in lists for name in (value if isinstance(value, list) else [value])]
    if len(set(map(str, names))) != 1:
        problem = f"the labels {some_of(names)}" if names else "no label"
        raise FieldError(f"a region has {problem}. Give it exactly one, or delete it")
    return class_name(names[0], "labels")
