"""The parsers of the label formats.

COCO, VOC, YOLO and LabelMe have layouts of their own. The others share one, and are in `READERS`.
A new format is a `LabelReader` in a file of its own, a name in `layouts.layout`, an entry there,
and a row in `tests/datasets/exports.py`.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

from ppdet_lite.datasets.readers.createml import CreateMlReader
from ppdet_lite.datasets.readers.cvat import CvatReader
from ppdet_lite.datasets.readers.dota import DotaReader
from ppdet_lite.datasets.readers.kitti import KittiReader
from ppdet_lite.datasets.readers.label_studio import LabelStudioReader
from ppdet_lite.datasets.readers.open_images import OpenImagesReader
from ppdet_lite.datasets.readers.reader import LabelReader
from ppdet_lite.datasets.readers.retinanet import RetinaNetReader
from ppdet_lite.datasets.readers.tensorflow import TensorFlowReader
from ppdet_lite.datasets.readers.via import ViaReader
from ppdet_lite.datasets.readers.visdrone import VisDroneReader

if TYPE_CHECKING:
    from ppdet_lite.datasets.layouts import Format

READERS: Mapping[Format, type[LabelReader]] = {
    "cvat": CvatReader,
    "label-studio": LabelStudioReader,
    "via": ViaReader,
    "createml": CreateMlReader,
    "open-images": OpenImagesReader,
    "tensorflow": TensorFlowReader,
    "retinanet": RetinaNetReader,
    "dota": DotaReader,
    "kitti": KittiReader,
    "visdrone": VisDroneReader,
}

__all__ = ["READERS", "LabelReader"]
