"""A one-stage detector that is small enough to export quickly."""

import numpy as np
import paddle
import paddle.nn.functional as F

from ppdet_lite.batches import Candidates
from ppdet_lite.config import register
from ppdet_lite.modeling.boxes import to_original_pixels
from ppdet_lite.modeling.detector import Detector, ExportTraits
from ppdet_lite.modeling.layers import ConvNorm
from ppdet_lite.modeling.nms import MultiClassNMS

CONFIG = """\
architecture: Cells
Cells: {{}}
compute_threads: 1
worker_num: 0
eval_report: false
EvalDataset: {{name: COCODataSet, dataset_dir: {data}, image_dir: images, anno_path: labels.json}}
EvalReader: &reader
  batch_size: 3
  sample_transforms:
    - Decode: {{}}
    - Resize: {{target_size: [64, 96], keep_ratio: true}}
    - NormalizeImage: {{}}
    - Permute: {{}}
  batch_transforms: [PadBatch: {{pad_to_stride: 32}}]
TestReader: *reader
"""


@register
class Cells(Detector):
    __shared__ = ("num_classes",)
    export_traits = ExportTraits("YOLO", inputs=("image", "scale_factor"))

    def __init__(self, num_classes: int = 3, least_score: float = 0.3):
        super().__init__()
        self.num_classes = num_classes
        self.body = ConvNorm(3, 4 + num_classes, 7, stride=16)
        self.body.bn._mean.set_value(np.full(4 + num_classes, 0.3, np.float32))
        self.nms = MultiClassNMS(least_score, 50, 20, 0.3)

    def candidates(self, images):
        maps = F.sigmoid(self.body(F.interpolate(images.image, scale_factor=2.0))).flatten(2)
        corner, size = paddle.split(maps[:, :4].transpose([0, 2, 1]), 2, axis=2)
        boxes = paddle.concat([corner * 48, corner * 48 + size * 32], axis=2)
        return Candidates(to_original_pixels(boxes, images.scale_factor), maps[:, 4:])

    def predict(self, images):
        return self.nms(self.candidates(images))
