"""Models that compute with their input's size, exported for images of any size."""

import pytest

from ppdet_lite.runtime import BackendOptions, Predictor
from ppdet_lite.runtime.comparison import Difference, compare_detections
from tests.export.small_models import detect, lively_trainer, write_dataset
from tests.needs import require

ANY_SIZE = [
    f"{reader}={{sample_transforms: [Resize: {{keep_ratio: true}}], "
    "batch_transforms: [PadBatch: {pad_to_stride: 32}]}"
    for reader in ("EvalReader", "TestReader")
]
DEFORMABLE = [
    "YOLOv3.backbone=ResNet",
    "ResNet={depth: 18, num_stages: 1, return_idx: [0], dcn_v2_stages: [0]}",
    "YOLOv3Head.anchor_masks=[[0]]",
    "YOLOv3Loss.downsample=[4]",
    "YOLOBox.downsample_ratio=4",
]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("family", "options", "format"),
    [("ssd", [], "paddle"), ("ppyolo", DEFORMABLE, "onnx")],
    ids=["ssd", "ppyolo"],
)
def test_the_export_predicts_what_the_live_model_does(family, options, format, tmp_path):
    if format == "onnx":
        require("paddle3")
    dataset = write_dataset(tmp_path / "data")
    trainer = lively_trainer(family, dataset, *ANY_SIZE, "eval_size=[64,128]", *options)
    folder = trainer.export(tmp_path / "export", format=format)
    found = detect(Predictor.from_export(folder, BackendOptions(cpu_threads=1)), dataset, 1)
    expected = detect(trainer.predictor(reader="EvalReader"), dataset, 1)
    difference = Difference.largest(map(compare_detections, expected, found))
    assert difference.compared >= 30 and difference.is_small
