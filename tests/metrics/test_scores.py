from ppdet_lite.metrics import Scores, VOCMetric
from ppdet_lite.structures import Category
from tests.metrics.scenes import Scenes, scene


def test_the_table_is_aligned_and_keeps_any_name_as_text():
    table = Scores({}, {"红细胞": 1, "[b]a": 0.25, "a\n\x1b[2J": 0}).class_table()
    assert table.splitlines() == [
        "class          AP",
        "红细胞      1.000",
        "[b]a        0.250",
        r"a\n\x1b[2J  0.000",
    ]


def test_classes_with_the_same_name_both_appear():
    dataset = Scenes([scene([[0, 0, 5, 5]] * 2, [0, 1])], (Category(1, "a"), Category(5, "a")))
    assert list(VOCMetric().score(dataset, []).per_class) == ["a (id 1)", "a (id 5)"]
