import gc
import json
import pickle
import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ppdet_lite.columns import Masks
from ppdet_lite.datasets import COCODataSet
from ppdet_lite.errors import DataError
from ppdet_lite.structures import Category
from tests.datasets.samples import annotation, coco, contents, touch, write_coco

CLEAN = [(f"{n}.jpg", (50, 100), [[1, 2, 11, 22]], [0]) for n in (1, 2)]


@pytest.fixture
def load(tmp_path):
    return lambda content, absent=(), **options: COCODataSet(
        **write_coco(tmp_path, content, absent), **options
    )


def test_a_clean_file_gives_no_warning(load, caplog):
    dataset = load(coco())
    assert contents(dataset) == CLEAN
    assert dataset.classes == ((3, "cat"), (7, "狗"))
    assert dataset() is dataset
    assert dataset[-1].image_id == 2
    assert not caplog.records


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-32"])
def test_encodings_and_line_ends(tmp_path, encoding):
    arguments = write_coco(tmp_path / "我的 data", coco())
    text = json.dumps(coco(), indent=1, ensure_ascii=False).replace("\n", "\r\n")
    (tmp_path / "我的 data/labels.json").write_bytes(text.encode(encoding))
    dataset = COCODataSet(**arguments)
    assert (contents(dataset), dataset.classes[1].name) == (CLEAN, "狗")


@pytest.mark.parametrize("spell", [str, float, lambda number: f"{number}.0"])
def test_numbers_as_text_or_decimals(load, spell):
    content = json.loads(json.dumps(coco()), parse_int=lambda text: spell(int(text)))
    content["annotations"][0]["iscrowd"] = spell(0)
    dataset = load(content)
    assert contents(dataset) == CLEAN
    assert [sample.image_id for sample in dataset] == [1, 2]


def test_the_order_of_records_does_not_matter(load):
    assert contents(load({key: rows[::-1] for key, rows in coco().items()})) == CLEAN


def test_ids_from_zero_and_classes_with_one_name(load):
    content = coco(1, [annotation(0, 0, id=0), annotation(0, 1, id=1)])
    content["images"][0]["id"] = 0
    content["categories"] = [{"id": 1, "name": "wall"}, {"id": 0, "name": "wall"}]
    dataset = load(content)
    assert dataset.classes == ((0, "wall"), (1, "wall"))
    assert dataset[0].objects.labels.tolist() == [0, 1]


def test_text_ids_get_numbers_and_are_remembered(load):
    ids = ["b-7", 5, "005", "6", 10**30]
    content = coco(5, [annotation(key, bbox=(n, 0, 9, 9)) for n, key in enumerate(ids)])
    for image, key in zip(content["images"], ids, strict=True):
        image["id"] = key
    dataset = load(content)
    assert [sample.image_id for sample in dataset] == [5, 6, 7, 8, 9]
    found = {dataset.stated_id(s.image_id): s.objects.boxes[0, 0] for s in dataset}
    assert found == {"b-7": 0, 5: 1, "005": 2, "6": 3, str(10**30): 4}


@pytest.mark.parametrize(
    ("stated", "actual"),
    [
        ("a\\猫 1.jpg", "a/猫 1.jpg"),
        ("one.jpg", "one.JPG"),
        ("C:\\Users\\me\\a\\one.jpg", "a/one.jpg"),
        ("one.jpg", "images/one.jpg"),
        ("caf\u00e9.jpg", "cafe\u0301.jpg"),
    ],
)
def test_file_names_from_other_systems(load, tmp_path, stated, actual):
    content = coco(1)
    content["images"][0]["file_name"] = stated
    touch(tmp_path / "pictures", actual)
    assert load(content, absent=[stated])[0].path.samefile(tmp_path / "pictures" / actual)


def test_an_image_is_not_taken_from_another_split(load, tmp_path):
    content = coco()
    content["images"][0]["file_name"] = "train/1.jpg"
    touch(tmp_path / "pictures", "val/1.jpg", "1.jpg")
    assert load(content, absent=["train/1.jpg"]).missing == (tmp_path / "pictures/train/1.jpg",)


def test_evaluation_gets_all_ground_truth_and_training_no_crowds(load):
    rows = [
        annotation(1, bbox=(-5, 0, 200, 20), area=33),
        annotation(1, 7, iscrowd=1),
        annotation(1, ignore=1),
    ]
    dataset = load(coco(1, rows))
    objects = dataset[0].objects
    assert objects.boxes[0].tolist() == [-5, 0, 195, 20]
    assert objects.areas.tolist() == [33, 200, 200]
    assert objects.crowd.tolist() == [False, True, False]
    assert dataset.training_sample(0).objects.labels.tolist() == [0]
    assert load(coco(1, rows), load_crowd=True).training_sample(0).objects.labels.tolist() == [0, 1]


def test_each_kind_of_problem_is_one_warning_that_names_files(load, caplog, tmp_path):
    rows = [annotation(n) for n in (1, 2, 3, 99)]
    rows += [annotation(1, bbox=(5, 5, 0, 3))] * 2 + [annotation(2, bbox=(90, 0, 30, 9))]
    dataset = load(coco(9, rows), absent=["3.jpg"])
    assert [len(sample.objects) for sample in dataset] == [1, 2]
    assert dataset.missing == (tmp_path / "pictures/3.jpg",)
    patterns = [
        r"not listed.*image_id 99",
        r"do not exist.*pictures.3\.jpg",
        r"allow_empty.*\(6\): 4\.jpg, 5\.jpg, 6\.jpg and 3 more",
        r"no width.*\(2\): 1\.jpg\.",
        r"outside.*2\.jpg",
    ]
    for pattern, message in zip(patterns, caplog.messages, strict=True):
        assert re.search(pattern, message)


def test_background_images_and_sample_num(load):
    content = coco(12, [annotation(n) for n in (2, 4, 6)])

    def ids(**options):
        return [sample.image_id for sample in load(content, **options)]

    assert ids() == [2, 4, 6]
    assert ids(sample_num=2) == [2, 4]
    assert ids(allow_empty=True) == list(range(1, 13))
    assert ids(allow_empty=True, empty_ratio=0) == [2, 4, 6]
    half = ids(allow_empty=True, empty_ratio=0.5)
    assert len(half) == 6 and {2, 4, 6} < set(half)
    assert half == ids(allow_empty=True, empty_ratio=0.5)


def test_masks_are_read_on_request(load):
    mask = {"size": [50, 100], "counts": [10, 20, 4970]}
    polygons = [[0, 0, 4, 0, 4, 4], [1, 1, 2, 2], [5, 5, 9, 5, 9, 9, 5, 9]]
    rows = [annotation(1, segmentation=one) for one in (polygons, mask, [])]
    plain = load(coco(1, rows)).with_classes((Category(0, "狗"), Category(1, "cat")))
    objects = plain.with_columns({"masks": Masks})[0].objects
    first, second, third = objects.extra["masks"].values
    assert [polygon.ravel().tolist() for polygon in first] == polygons[::2]
    assert second == mask
    assert third == []
    assert objects.labels.tolist() == [1, 1, 1]
    assert plain[0].objects.extra == {}
    assert len(load(coco(1, rows), data_fields=["gt_poly"])[0].objects.extra["masks"].values) == 3


def test_changing_a_sample_leaves_the_data_set_alone(load):
    rows = [annotation(1, segmentation=[[1, 1, 4, 1, 4, 4]])]
    dataset = load(coco(1, rows), data_fields=["gt_poly"])
    dataset[0].objects.boxes[:] = 0
    dataset[0].objects.extra["masks"].values[0][0][:] = 0
    assert dataset[0].objects.boxes.all() and dataset[0].objects.extra["masks"].values[0][0].all()


def test_the_table_has_no_python_object_for_each_image(load):
    def objects_in(dataset):
        seen, stack = set(), [dataset]
        while stack:
            if id(item := stack.pop()) not in seen and not isinstance(item, type):
                seen.add(id(item))
                assert getattr(item, "dtype", None) != np.dtype(object)
                stack += gc.get_referents(item)
        return len(seen)

    rows = [annotation(n, segmentation=[[1, 1, 4, 1, 4, 4]]) for n in range(1, 501)]
    dataset = load(coco(500, rows), data_fields=["gt_poly"])
    assert objects_in(dataset) < 200
    assert contents(pickle.loads(pickle.dumps(dataset))) == contents(dataset)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"bbox": [1, 2, 3]}, "'bbox' must be"),
        ({"bbox": [1, 2, 3, float("nan")]}, "must be a number"),
        ({"bbox": [1, 2, 3, "4,5"]}, "must be a number"),
        ({"category_id": 4}, "category_id 4 is not among"),
        ({"image_id": None}, "'image_id' is missing"),
        ({"iscrowd": "perhaps"}, "'iscrowd'"),
        ({"segmentation": [[1, 2, 3]]}, "'segmentation'"),
    ],
)
def test_a_bad_record_is_named(load, change, message):
    with pytest.raises(DataError, match=rf"labels\.json: annotations\[1\] \(id 8\).*{message}"):
        load(coco(1, [annotation(1), annotation(1, id=8) | change]), data_fields=["gt_poly"])


@pytest.mark.parametrize("key", ["images", "categories"])
def test_one_id_for_two_things_is_refused(load, key):
    content = coco()
    content[key][1]["id"] = content[key][0]["id"]
    with pytest.raises(DataError, match="has the same id as"):
        load(content)


@pytest.mark.parametrize("text", ["", '{"images": [', "[]", "[" * 100_000], ids=len)
def test_a_file_that_is_not_coco(tmp_path, text):
    arguments = write_coco(tmp_path, coco())
    (tmp_path / "labels.json").write_text(text)
    with pytest.raises(DataError, match=r"labels\.json .*anno_path"):
        COCODataSet(**arguments)


@pytest.mark.parametrize("key", ["anno_path", "image_dir"])
def test_a_wrong_path_is_named_in_full_with_its_key(tmp_path, monkeypatch, key):
    arguments = write_coco(tmp_path / "coco", coco()) | {"dataset_dir": "coco", key: "nowhere"}
    monkeypatch.chdir(tmp_path)
    with pytest.raises(DataError, match=f"{re.escape(str(tmp_path / 'coco/nowhere'))}.*{key}"):
        COCODataSet(**arguments)


def test_a_data_set_with_nothing_left_says_why(load):
    with pytest.raises(DataError, match=r"1\.jpg.*image_dir"):
        load(coco(1), absent=["1.jpg"])
    with pytest.raises(DataError, match=r"no objects.*allow_empty"):
        load(coco(1, []))


JSON_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=4),
    lambda inner: st.lists(inner, max_size=6) | st.dictionaries(st.sampled_from(["size"]), inner),
    max_leaves=6,
)


@pytest.mark.slow
@settings(derandomize=True, database=None, deadline=None, max_examples=100)
@given(data=st.data(), value=JSON_VALUES)
def test_any_value_anywhere_is_read_or_refused(tmp_path_factory, data, value):
    content = coco(1, [annotation(1, area=5, iscrowd=0, segmentation=[])])
    folder = tmp_path_factory.getbasetemp() / "any_value"
    arguments = write_coco(folder, content)
    record = content[data.draw(st.sampled_from(sorted(content)))][0]
    record[data.draw(st.sampled_from(sorted(record)))] = value
    (folder / "labels.json").write_text(json.dumps(content))
    try:
        dataset = COCODataSet(**arguments, data_fields=["gt_poly"])
    except DataError as error:
        assert "labels.json" in str(error)
    else:
        assert np.isfinite(dataset[0].objects.boxes).all()
