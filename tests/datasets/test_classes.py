import pytest

from ppdet_lite.datasets import COCODataSet
from ppdet_lite.errors import DataError
from ppdet_lite.structures import Category
from tests.datasets.samples import annotation, coco, write_coco


@pytest.fixture
def match(tmp_path):
    def labels_and_classes(own, wanted, used=None):
        content = coco(1, [annotation(1, key) for key in used or own])
        content["categories"] = [{"id": key, "name": name} for key, name in own.items()]
        dataset = COCODataSet(**write_coco(tmp_path, content))
        before = dataset[0].objects.labels.tolist()
        matched = dataset.with_classes(tuple(Category(*item) for item in wanted.items()))
        assert dataset[0].objects.labels.tolist() == before
        return matched[0].objects.labels.tolist(), list(matched.classes)

    return labels_and_classes


def test_names_win_over_ids_and_positions(match):
    assert match({1: "a", 2: "b"}, {1: "b", 2: "a"}) == ([1, 0], [(2, "b"), (1, "a")])


def test_ids_match_where_names_do_not_and_that_is_said(match, caplog):
    assert match({1: "a", 2: "bee"}, {2: "b", 1: "a"}) == ([1, 0], [(2, "b"), (1, "a")])
    assert "'bee' as 'b'" in caplog.text


def test_a_class_that_the_data_lacks_gets_an_id_of_its_own(match):
    assert match({1: "b"}, {1: "a", 2: "b", 5: "c"}) == ([1], [(6, "a"), (1, "b"), (5, "c")])


def test_namesakes_are_told_apart_by_id(match):
    assert match({0: "a", 3: "a"}, {3: "a", 0: "a"})[0] == [1, 0]


def test_an_unused_parent_category_gives_way(match):
    assert match({0: "a", 1: "a", 2: "x"}, {9: "a"}, used=[1]) == ([0], [(1, "a")])


@pytest.mark.parametrize("wanted", [{1: "a"}, {2: "a"}, {1: "a", 8: "b", 9: "b"}])
def test_objects_without_a_class_are_refused(match, wanted):
    with pytest.raises(DataError, match=r"labels\.json has objects of 'b' \(id 2\)"):
        match({1: "a", 2: "b"}, wanted)
