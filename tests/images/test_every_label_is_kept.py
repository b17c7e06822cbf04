import json

import pytest
from PIL import Image

from ppdet_lite.config import Workspace, load_config
from ppdet_lite.datasets import COCODataSet


@pytest.mark.parametrize(
    "steps", ["PadBox: {num_max_boxes: 50}", "NormalizeBox: {}, PadBox: {}, PadGT: {}"]
)
def test_a_crowded_image_keeps_all_its_objects(tmp_path, steps):
    Image.new("RGB", (100, 20)).save(tmp_path / "a.png")
    labels = {
        "images": [{"id": 1, "file_name": "a.png"}],
        "categories": [{"id": 1, "name": "a"}],
        "annotations": [{"image_id": 1, "category_id": 1, "bbox": [x, 0, 5, 5]} for x in range(80)],
    }
    (tmp_path / "labels.json").write_text(json.dumps(labels))
    (tmp_path / "a.yml").write_text(
        f"TrainReader:\n  inputs_def: {{num_max_boxes: 50}}\n  batch_transforms: [{steps}]"
    )
    reader = Workspace(load_config(tmp_path / "a.yml")).create("TrainReader")
    [batch] = reader(COCODataSet(str(tmp_path), "", "labels.json"), 0)
    assert batch.targets.boxes[0, :, 0].tolist() == list(range(80))
