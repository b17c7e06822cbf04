"""PaddleDetection's data set of a COCO file, and its other names."""

from __future__ import annotations

from collections.abc import Sequence

from ppdet_lite.config import Count, register
from ppdet_lite.datasets.dataset import DataField, LabelledDataset, columns_of
from ppdet_lite.datasets.findings import Findings
from ppdet_lite.datasets.misreading import refuse_misread
from ppdet_lite.datasets.paths import FileFinder, required_file, required_folder
from ppdet_lite.datasets.readers.coco import CocoFile
from ppdet_lite.datasets.readers.coco_boxes import BoxReader
from ppdet_lite.datasets.selection import Selection
from ppdet_lite.datasets.table import LabelTable
from ppdet_lite.structures import ColumnTypes


@register
class COCODataSet(LabelledDataset):
    """The images in `dataset_dir/image_dir`, labelled by the file `dataset_dir/anno_path`.

    An epoch passes over them `repeat` times. `gt_poly` in `data_fields` reads the masks at once.
    """

    def __init__(
        self,
        dataset_dir: str | None = None,
        image_dir: str | None = None,
        anno_path: str | None = None,
        data_fields: Sequence[DataField] = ("image",),
        sample_num: int = -1,
        load_crowd: bool = False,
        allow_empty: bool = False,
        empty_ratio: float = 1.0,
        repeat: Count = 1,
    ) -> None:
        source = required_file(dataset_dir, anno_path, "anno_path")
        self.image_folder = required_folder(dataset_dir, image_dir)
        selection = Selection(sample_num, load_crowd, allow_empty, empty_ratio)
        super().__init__(source, selection, columns_of(data_fields), repeat)

    def read(self, findings: Findings, columns: ColumnTypes) -> LabelTable:
        boxes, finder = BoxReader(), FileFinder(self.image_folder)
        table = CocoFile(self.source, columns).table(finder, boxes, findings)
        boxes.refuse_misread(self.source)
        refuse_misread(table, self.source, "coco")
        return table


@register
class COCODetDataset(COCODataSet):
    """PaddleX's name for a `COCODataSet` of boxes."""


@register
class COCOInstSegDataset(COCODataSet):
    """PaddleX's name for a `COCODataSet` of masks."""


@register
class KeypointTopDownCocoDataset(COCODataSet):
    """PaddleDetection's name for a `COCODataSet` whose objects a top-down pose model crops."""
