"""Per-object data besides boxes: masks, and columns of the user's."""

import json
import pickle

import numpy as np
import pytest

from ppdet_lite.columns import Masks
from ppdet_lite.datasets import COCODataSet, DataFolder, VOCDataSet
from ppdet_lite.datasets.completeness import require_columns
from ppdet_lite.datasets.readers.coco import CocoFile
from ppdet_lite.errors import DataError
from ppdet_lite.structures import Column
from tests.datasets.formats import NAMES, coco_content, put, scenes, write, write_splits
from tests.datasets.samples import annotation, coco, write_coco

MASKS, RIPENESS = {"masks": Masks}, {"ripeness": Column}
TRIANGLE = [[1, 1, 4, 1, 4, 4]]


class Tags(Column):
    key = "attributes"

    @classmethod
    def parse(cls, stated):
        return set(stated["tags"])

    @classmethod
    def of(cls, values):
        return cls(np.fromiter(values, object))


def load(folder, *annotations, **options):
    return COCODataSet(**write_coco(folder, coco(2, annotations)), allow_empty=True, **options)


def forbid_reading(monkeypatch):
    for cls in (COCODataSet, DataFolder, VOCDataSet):
        monkeypatch.setattr(cls, "read", lambda *_: pytest.fail("The labels were read again."))


def write_ripeness(root, split, members, value=lambda record: record["bbox"][0]):
    content = coco_content(members)
    for record in content["annotations"]:
        record["ripeness"] = value(record)
    write("coco", members, root / split)
    put(root / split / "_annotations.coco.json", json.dumps(content))


def test_columns_are_added_by_name_or_key(tmp_path, monkeypatch):
    fields = {"attributes": {"tags": ["a"]}, "segmentation": TRIANGLE, "point": [[1, 2]]}
    rows = annotation(1, ripeness=0, **fields), annotation(1, ripeness="0.5", **fields)
    columns = {"tags": Tags, "point": Column, **RIPENESS}
    dataset = load(tmp_path, *rows, data_fields=["gt_poly"]).with_columns(columns)
    extra = pickle.loads(pickle.dumps(dataset)).training_sample(0).objects.extra
    assert extra["ripeness"].values.tolist() == [0, 0.5]
    assert extra["tags"].values.tolist() == [{"a"}, {"a"}]
    assert extra["masks"].to_json() == [TRIANGLE] * 2
    assert dataset[1].objects.extra["point"].values.shape == (0, 1, 2)
    forbid_reading(monkeypatch)
    assert dataset.with_columns(columns | MASKS) is dataset


def test_fields_that_are_not_asked_for_are_not_kept(tmp_path):
    outline = [[1, 2, 11, 2, 11, 22]]
    load(tmp_path, annotation(1, keypoints=[1, 2, 2], segmentation=outline, ripeness=1))
    [record] = CocoFile(tmp_path / "labels.json", RIPENESS).content["annotations"]
    assert record == annotation(1, ripeness=1)


@pytest.mark.parametrize(
    "value, message",
    [
        (None, " has no 'ripeness', but other objects do"),
        ("ripe", ": 'ripeness' must be a number"),
        ([1, 2], r": 'ripeness' has the shape \[2\]"),
    ],
)
@pytest.mark.parametrize("later", [[], [annotation(2, ripeness=1)]])
def test_a_missing_or_wrong_value_is_refused_with_its_record(tmp_path, value, message, later):
    dataset = load(tmp_path, annotation(1, ripeness=1), annotation(1, id=8, ripeness=value), *later)
    with pytest.raises(DataError, match=rf"labels\.json: annotations\[1\] \(id 8\){message}"):
        dataset.with_columns(RIPENESS)


@pytest.mark.parametrize(
    "nothing", [None, [], 0, [[1, 1, 2, 2]], *({"size": [0, 0], "counts": one} for one in ([], ""))]
)
def test_an_object_may_have_no_mask_with_one_warning(tmp_path, caplog, nothing):
    rows = annotation(1, segmentation=nothing), annotation(2, segmentation=TRIANGLE, area=1)
    dataset = load(tmp_path, *rows).with_columns(MASKS).with_columns(MASKS | {"id": Column})
    assert dataset[0].objects.extra["masks"].to_json() == [[]]
    [warning] = caplog.messages
    assert "without a segmentation" in warning and "1.jpg" in warning
    with pytest.raises(DataError, match="learns masks, but no object"):
        require_columns(dataset.subset(np.array([True, False])), MASKS)


@pytest.mark.parametrize("kind", ["coco", "voc", "yolo", "VOCDataSet"])
def test_labels_of_boxes_alone_give_no_columns_and_are_not_read_again(tmp_path, monkeypatch, kind):
    write_splits("voc" if kind == "VOCDataSet" else kind, tmp_path, all=scenes(2))
    if kind == "VOCDataSet":
        put(tmp_path / "list.txt", "p0.jpg p0.xml"), put(tmp_path / "names.txt", "\n".join(NAMES))
        dataset = VOCDataSet(str(tmp_path), anno_path="list.txt", label_list="names.txt")
    else:
        dataset = DataFolder(str(tmp_path), "all")
    forbid_reading(monkeypatch)
    assert dataset.with_columns(MASKS | RIPENESS)[0].objects.extra == {}
    with pytest.raises(DataError, match=r"learns masks, but no object .* has a 'segmentation'"):
        require_columns(dataset, MASKS)


@pytest.mark.parametrize("split", ["val", "all"])
def test_columns_follow_drawn_splits_joined_files_and_subsets(tmp_path, split):
    write_ripeness(tmp_path, "monday", scenes(10, "a"))
    write_ripeness(tmp_path, "tuesday", scenes(10, "b", 1))
    dataset = DataFolder(str(tmp_path), split)
    part = require_columns(dataset.subset(np.arange(len(dataset)) > 0), RIPENESS)
    assert len(part) == len(dataset) - 1 > 0
    for objects in (sample.objects for sample in part):
        assert objects.extra["ripeness"].values.tolist() == objects.boxes[:, 0].tolist()
    assert dataset[0].objects.extra == {}


def test_a_column_that_one_of_the_joined_splits_lacks_is_refused(tmp_path):
    write_ripeness(tmp_path, "train", scenes(2))
    write("coco", scenes(2, "v"), tmp_path / "val")
    assert DataFolder(str(tmp_path), "train").with_columns(RIPENESS)[0].objects.extra
    assert not DataFolder(str(tmp_path), "val").with_columns(RIPENESS)[0].objects.extra
    with pytest.raises(DataError, match=r"val/_annotations\.coco\.json: annotations\[0\].*has no"):
        DataFolder(str(tmp_path), "all").with_columns(RIPENESS)
