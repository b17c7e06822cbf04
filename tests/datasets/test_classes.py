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


def test_classes_with_other_names_do_not_match_by_id(match):
    with pytest.raises(DataError, match=r"objects of 'bee' \(id 2\)"):
        match({1: "a", 2: "bee"}, {2: "b", 1: "a"})
    with pytest.raises(DataError, match="objects of '10'"):
        match({1: "10", 2: "50"}, {1: "a", 2: "b"})


def test_case_counts_only_where_it_tells_two_classes_apart(match):
    assert match({1: "CAT", 2: "Dog"}, {1: "dog", 2: "cat"})[0] == [1, 0]
    assert match({1: "a", 2: "A"}, {1: "A", 2: "a"})[0] == [1, 0]
    with pytest.raises(DataError, match="objects of 'A'"):
        match({1: "a", 2: "A"}, {1: "a", 2: "b"})


@pytest.mark.parametrize(
    "own, wanted, labels",
    [
        ({1: "a", 2: "b"}, {0: "0", 1: "1"}, [0, 1]),
        ({1: "class_0", 2: "class_1"}, {0: "a", 1: "b"}, [0, 1]),
        ({1: "1", 2: "2"}, {2: "b", 1: "a"}, [1, 0]),
        ({2: "2"}, {1: "a", 2: "b", 3: "c"}, [1]),
    ],
)
def test_classes_match_by_number_if_one_list_has_no_names(match, own, wanted, labels):
    assert match(own, wanted)[0] == labels


def test_a_class_that_the_data_lacks_gets_an_id_of_its_own(match):
    assert match({1: "b"}, {1: "a", 2: "b", 5: "c"}) == ([1], [(6, "a"), (1, "b"), (5, "c")])


def test_classes_with_one_name_match_by_id(match):
    assert match({0: "a", 3: "a"}, {3: "a", 0: "a"})[0] == [1, 0]


def test_an_unused_parent_category_is_dropped(match):
    assert match({0: "a", 1: "a", 2: "x"}, {9: "a"}, used=[1]) == ([0], [(1, "a")])


@pytest.mark.parametrize("wanted", [{1: "a"}, {2: "a"}, {1: "a", 8: "b", 9: "b"}])
def test_objects_without_a_class_are_refused(match, wanted):
    with pytest.raises(DataError, match=r"labels\.json has objects of 'b' \(id 2\)"):
        match({1: "a", 2: "b"}, wanted)
