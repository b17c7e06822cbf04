"""Pascal VOC's format: a list of images, and an XML file for each."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from xml.etree.ElementTree import Element

from ppdet_lite.config import Count, register
from ppdet_lite.datasets.classes import clean_name, numbered, read_label_list
from ppdet_lite.datasets.dataset import DataField, LabelledDataset
from ppdet_lite.datasets.fields import FieldError, flag, image_size, number
from ppdet_lite.datasets.findings import Findings, some_of
from ppdet_lite.datasets.label_files import read_xml, text_lines
from ppdet_lite.datasets.misreading import refuse_misread
from ppdet_lite.datasets.paths import IMAGE_SUFFIXES, FileFinder, required_file, required_folder
from ppdet_lite.datasets.polygons import Points, bounds, rectangle, rotated
from ppdet_lite.datasets.selection import Selection
from ppdet_lite.datasets.table import LabelTable, TableBuilder
from ppdet_lite.errors import DataError, did_you_mean
from ppdet_lite.structures import ColumnTypes

VOC_CLASSES = numbered(
    "aeroplane bicycle bird boat bottle bus car cat chair cow diningtable dog horse motorbike "  # noqa: SIM905
    "person pottedplant sheep sofa train tvmonitor".split()
)
_ANY_SUFFIX = "|".join(map(re.escape, IMAGE_SUFFIXES))
# Paths may have spaces, so the image's suffix marks the end of the first one.
_PAIR = re.compile(rf'"?(.+?(?:{_ANY_SUFFIX}))"?[\s,;]+"?(.+?\.xml)"?(?:[\s,;].*)?', re.IGNORECASE)
_PLAIN_PAIR = re.compile(r"(\S+)\s+(\S+\.xml)(?:\s.*)?", re.IGNORECASE)
_SIDES = ("xmin", "ymin", "xmax", "ymax")
_MAX_RADIANS = 6.3
_IMAGE_TAGS = ("folder", "filename", "path", "source", "owner", "size", "imagesize")
_NUMBER = re.compile(r"(?<![\w.:/-])\d+(\.\d+)?(?![\w.:/-])")
_SHAPE_TAGS = ("object", "bndbox", "robndbox", "box", "bbox", "polygon", "xmin", "points")


@register
class VOCDataSet(LabelledDataset):
    """The images listed in `dataset_dir/anno_path`, under `dataset_dir/image_dir`.

    A line has the paths of an image and its XML file, or only their common stem in the folders
    JPEGImages and Annotations.
    """

    def __init__(
        self,
        dataset_dir: str | None = None,
        image_dir: str | None = None,
        anno_path: str | None = None,
        data_fields: Sequence[DataField] = ("image",),
        sample_num: int = -1,
        label_list: str | None = None,
        allow_empty: bool = False,
        empty_ratio: float = 1.0,
        repeat: Count = 1,
    ) -> None:
        source = required_file(dataset_dir, anno_path, "anno_path")
        self.image_folder = required_folder(dataset_dir, image_dir)
        self.label_list = label_list and required_file(dataset_dir, label_list, "label_list")
        selection = Selection(sample_num, allow_empty=allow_empty, empty_ratio=empty_ratio)
        if "gt_poly" in data_fields:
            raise DataError(
                f"{source}: VOC labels have no masks. Use a COCODataSet for masks, "
                "or remove gt_poly from data_fields."
            )
        super().__init__(source, selection, {}, repeat)

    def read(self, findings: Findings, columns: ColumnTypes) -> LabelTable:
        classes = read_label_list(self.label_list) if self.label_list else VOC_CLASSES
        labels = {category.name: category.id for category in classes}
        builder = TableBuilder(columns)

        def label(name: str) -> int:
            if name in labels:
                return labels[name]
            known = self.label_list or "Pascal VOC's 20 classes"
            fix = "Add it to that list" if self.label_list else "Set label_list to a file of names"
            hint = did_you_mean(name, labels)
            raise FieldError(f"the class '{name}' is not in {known}.{hint} {fix}")

        seen = set()
        for pair in self._pairs(findings):
            with findings.collecting():  # people repeat a line to train on its image more often
                _add_file(*pair, builder, label, copy=pair in seen)
            seen.add(pair)
        findings.raise_errors()
        table = builder.finish(classes)
        refuse_misread(table, self.source, "voc")
        return table

    def _pairs(self, findings: Findings) -> Iterator[tuple[str, Path]]:
        """The image and the XML file of each line."""
        finder = FileFinder(self.image_folder)
        for line_number, line in text_lines(self.source):
            if pair := _PAIR.fullmatch(line) or _PLAIN_PAIR.fullmatch(line):
                image, xml = pair.groups()
            else:
                image, xml = _image_of(f"JPEGImages/{line}", finder), f"Annotations/{line}.xml"
            if (found := finder.find(xml)) is None:
                raise DataError(
                    f"{self.source}:{line_number}: {finder.as_written(xml)} does not exist. Each "
                    "line names an image and its XML file, relative to dataset_dir and image_dir."
                )
            yield finder.image(image, findings), Path(found)


def _image_of(stem: str, finder: FileFinder) -> str:
    """The name with the first suffix under which an image exists."""
    for suffix in IMAGE_SUFFIXES:
        if (finder.find(stem + suffix) or "").lower().endswith(suffix):
            return stem + suffix
    return stem + IMAGE_SUFFIXES[0]


def image_name(xml: Path) -> str:
    return _text(read_xml(xml), "filename") or ""


def add_image(image: Path, xml: Path | None, builder: TableBuilder, findings: Findings) -> None:
    assert xml is not None
    _add_file(str(image), xml, builder, builder.label)


def _add_file(
    image: str, xml: Path, builder: TableBuilder, label: Callable[[str], int], *, copy: bool = False
) -> None:
    root = read_xml(xml)
    try:
        if root.find("object") is None:
            _refuse_other_format(root)
        size = image_size(_text(root, "size/height"), _text(root, "size/width"))
        row = builder.add_image(image, size, copy=copy)
        for element in root.iterfind("object"):
            if not (boxes := list(_boxes(element))):
                tags = some_of([f"<{child.tag}>" for child in element], 10) or "nothing"
                raise FieldError(f"this is not Pascal VOC: an object has {tags}, and no <bndbox>")
            if not (name := clean_name(_text(element, "name") or "")):
                raise FieldError("an object has no <name>")
            difficult = flag(_text(element, "difficult"), "difficult")
            for box, corners in boxes:
                fields = {} if corners is None else {"segmentation": [corners.ravel().tolist()]}
                builder.fields.update(fields)
                builder.add_object(row, box, label(name), difficult=difficult, fields=fields)
    except FieldError as error:
        raise DataError(f"{xml}: {error}.") from None


def _refuse_other_format(root: Element) -> None:
    """Another tool's file would pass for one without objects, and its image for background."""
    if root.tag != "annotation" and root.find("size") is None:
        raise FieldError(f"this is not Pascal VOC: expected VOC's <annotation>, not <{root.tag}>")
    shapes = [element for element in root.iter() if element.tag.lower() in _SHAPE_TAGS]
    shapes += (child for child in root if child.tag not in _IMAGE_TAGS and _has_coordinates(child))
    if shapes:
        raise FieldError(
            f"this is not Pascal VOC: it has <{shapes[0].tag}>, but no <object> directly "
            "inside <annotation>"
        )


def _has_coordinates(element: Element) -> bool:
    values = (value for one in element.iter() for value in (one.text or "", *one.attrib.values()))
    return len(_NUMBER.findall(" ".join(values))) >= len(_SIDES)


def _boxes(element: Element) -> Iterator[tuple[Sequence[float], Points | None]]:
    """Each upright box of an <object>, and the corners of any rotated box in it."""
    turned = [_rotated_box(box) for box in element.iterfind("robndbox")]
    degrees = 0.0
    for attribute in element.iterfind("attributes/attribute"):  # CVAT's
        if _text(attribute, "name") == "rotation":
            degrees = number(_text(attribute, "value") or 0, "rotation")
    for box in element.iterfind("bndbox"):
        if len(box) and all(child.tag not in _SIDES for child in box):
            raise FieldError(f"this is not Pascal VOC: a <bndbox> has <{box[0].tag}>, not <xmin>")
        sides = _numbers(box, _SIDES)
        if degrees:
            yield bounds(corners := rotated(rectangle(*sides), degrees)), corners
        else:
            yield sides, turned[0] if turned else None  # if both are there, they are one object
    if element.find("bndbox") is None:
        yield from ((bounds(corners), corners) for corners in turned)


def _rotated_box(box: Element) -> Points:
    """roLabelImg's."""
    x, y, width, height, angle = _numbers(box, ("cx", "cy", "w", "h", "angle"))
    if abs(angle) > _MAX_RADIANS:
        raise FieldError(f"the <angle> {angle:g} is over a full turn. Write it in radians")
    upright = rectangle(x - width / 2, y - height / 2, x + width / 2, y + height / 2)
    return rotated(upright, math.degrees(angle))


def _numbers(element: Element, tags: Sequence[str]) -> list[float]:
    return [number(_text(element, tag), tag) for tag in tags]


def _text(element: Element, path: str) -> str | None:
    return (element.findtext(path) or "").strip() or None
