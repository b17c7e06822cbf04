import json

import numpy as np
import pytest
from pycocotools import mask as rle

from ppdet_lite.errors import DataError
from ppdet_lite.metrics import read_detections
from tests.metrics.scenes import SIZE, Scenes, box_records, found, mask_records, scene

DATASET = Scenes([scene([], [], 4)])
RECORD = {"image_id": 4, "category_id": 7, "bbox": [10, 20, 30, 40], "score": 0.5}


def read(tmp_path, content, dataset=DATASET):
    path = tmp_path / "bbox.json"
    path.write_text(content if isinstance(content, str) else json.dumps(content), "utf-8-sig")
    return read_detections(path, dataset)


def test_boxes_round_trip_with_the_data_sets_ids(tmp_path):
    records = box_records([found([[10, 20, 40, 60]], [0.5], [1], 4)], DATASET.classes)
    assert records == [RECORD]
    [back] = read(tmp_path, records)
    assert (back.image_id, back.labels.tolist(), back.extra) == (4, [1], {})
    assert back.boxes.tolist() == [[10, 20, 40, 60]]
    assert box_records([back], ())[0]["category_id"] == 1
    assert read(tmp_path, []) == []


def test_image_ids_that_are_text(tmp_path):
    dataset = Scenes(DATASET.samples)
    dataset.stated_id = {4: "frame-a"}.get
    records = box_records([found([[0, 0, 1, 1]], [1], [0], 4)], dataset.classes, dataset.stated_id)
    assert records[0]["image_id"] == "frame-a"
    assert read(tmp_path, records, dataset)[0].image_id == 4


def test_masks_round_trip(tmp_path):
    pixels = np.zeros(SIZE, np.uint8, order="F")
    pixels[20:60, 10:40] = 1
    detections = [found([[0, 0, 1, 1]], [0.5], [1], 4, masks=(rle.encode(pixels),))]
    [back] = read(tmp_path, mask_records(detections, DATASET.classes))
    assert back.boxes.tolist() == [[10, 20, 40, 60]]
    assert rle.area(back.extra["masks"].values[0]) == 30 * 40


def test_uncompressed_masks_are_read(tmp_path):
    mask = {"size": [2, 2], "counts": [1, 3]}
    [back] = read(tmp_path, [RECORD | {"segmentation": mask}])
    assert rle.area(back.extra["masks"].values[0]) == 3


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("[{", "not valid JSON"),
        ({"bbox": []}, "not a list"),
        ([RECORD, RECORD | {"category_id": 1}], "detection 2 has the category_id 1.*labels.json"),
        ([RECORD | {"image_id": 5}], "image_id 5.*labels.json"),
        ([RECORD | {"bbox": [1, 2]}], "detection 1 needs"),
        ([RECORD | {"bbox": None}], "detection 1 needs"),
        ([RECORD | {"score": None}], "detection 1 needs"),
        ([RECORD | {"segmentation": [[0, 0, 5, 0, 5, 5]]}], "detection 1 needs"),
        ([RECORD | {"segmentation": {"size": [2, 2], "counts": [4]}}, RECORD], "only some"),
        ([RECORD | {"score": 10**400}], "detection 1 needs"),
        ([RECORD | {"segmentation": {"size": [2, 2], "counts": [-1, 5]}}], "detection 1 needs"),
        ([3], "detection 1 needs"),
    ],
)
def test_an_invalid_file_is_refused_by_name(tmp_path, content, message):
    with pytest.raises(DataError, match=f"bbox.json.*{message}"):
        read(tmp_path, content)


def test_a_label_beyond_the_classes_is_refused():
    with pytest.raises(DataError, match="num_classes"):
        box_records([found([[0, 0, 1, 1]], [1], [3])], DATASET.classes)
