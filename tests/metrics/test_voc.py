import pytest

from ppdet_lite.config import Config
from ppdet_lite.config.settings import Settings
from ppdet_lite.errors import ConfigError
from ppdet_lite.metrics import VOCMetric, voc
from tests.metrics.scenes import Scenes, found, random_scenes, scene

A, B, C, ELSEWHERE = ([x, 0, x + 9, 9] for x in (0, 20, 40, 60))


def mean_ap(samples, detections, **options):
    return VOCMetric(**options).score(Scenes(samples), detections).values["bbox_ap"]


@pytest.mark.parametrize(
    ("map_type", "expected"), [("integral", (1 + 2 / 4) / 3), ("11point", (4 + 3 * 2 / 4) / 11)]
)
def test_ap_of_two_true_positives_a_duplicate_and_a_false_positive(map_type, expected):
    detections = [found([B, A, A, ELSEWHERE], [0.6, 0.8, 0.9, 0.7], [0] * 4)]
    value = mean_ap([scene([A, B, C], [0] * 3)], detections, map_type=map_type)
    assert value == pytest.approx(expected)


def test_difficult_objects_are_ignored():
    samples = [scene([A, B, C], [0] * 3, difficult=[False, True, True])]
    detections = [found([B, A], [0.9, 0.8], [0, 0])]
    assert mean_ap(samples, detections, map_type="integral") == 1


def test_boxes_include_both_ends_and_the_threshold_is_exclusive():
    samples = [scene([A], [0])]
    assert mean_ap(samples, [found([[0, 0, 4, 9]], [1], [0])]) == 0
    assert mean_ap(samples, [found([[0, 0, 4.1, 9]], [1], [0])]) == 1


def test_classes_keep_their_names_when_others_have_no_objects_or_no_detections():
    scores = VOCMetric().score(Scenes([scene([A, B], [1, 2])]), [found([B, A], [1, 1], [2, 0])])
    assert scores.per_class == {"dog": 0, "eel": 1}
    assert scores.summary == "mAP(0.50, 11point) = 50.00%"


def test_nothing_found_or_nothing_labelled_gives_zero():
    assert mean_ap([scene([A], [0])], []) == 0
    assert mean_ap([scene([], [])], [found([A], [1], [0])]) == 0


def test_the_chunk_size_does_not_change_the_result(monkeypatch):
    expected = VOCMetric().score(*random_scenes(0))
    monkeypatch.setattr(voc, "_CHUNK_SIZE", 7)
    assert VOCMetric().score(*random_scenes(0)) == expected
    assert 0 < expected.values["bbox_ap"] < 1


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [("map_type", "11points", "11point"), ("max_dets", 0, "at least 1")],
)
def test_the_config_refuses_settings_that_no_metric_takes(key, value, message):
    with pytest.raises(ConfigError, match=f"{key}.*{message}"):
        Settings.parse(Config().override({key: value}, "-o"))
