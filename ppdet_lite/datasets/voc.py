"""PaddleDetection's data set of Pascal VOC labels: a list of images and their XML files."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from ppdet_lite.config import Count, register
from ppdet_lite.datasets.classes import numbered, read_label_list
from ppdet_lite.datasets.dataset import DataField, LabelledDataset
from ppdet_lite.datasets.fields import FieldError
from ppdet_lite.datasets.findings import Findings
from ppdet_lite.datasets.label_files import text_lines
from ppdet_lite.datasets.misreading import refuse_misread
from ppdet_lite.datasets.paths import IMAGE_SUFFIXES, FileFinder, required_file, required_folder
from ppdet_lite.datasets.readers.voc import add_file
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
                add_file(*pair, builder, label, copy=pair in seen)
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
