import logging

import numpy as np
import pytest

from ppdet_lite.config.settings import EvalSettings
from ppdet_lite.tasks.scorer import Scorer
from tests.metrics.scenes import Scenes, found, scene

BOXES = np.array([[200, 150, 300, 250], [310, 200, 390, 290]])
GRID = [[x, y, x + 9, y + 9] for x in range(0, 160, 10) for y in range(0, 160, 10)]


@pytest.fixture
def warnings(caplog):
    def of(objects, detections, **settings):
        with caplog.at_level(logging.WARNING):
            Scorer(EvalSettings(**settings))(Scenes([objects]), [detections])
        return [record.getMessage() for record in caplog.records if record.levelname == "WARNING"]

    return of


@pytest.mark.parametrize("metric", ["COCO", "VOC"])
@pytest.mark.parametrize(
    ("detections", "reason"),
    [
        (found([], [], []), "detects nothing"),
        (found([[0, 0, 9, 9]], [0.04], [0]), "its best score is 0.040. That is usual during warm"),
        (found(BOXES / 400, [0.9, 0.9], [0, 0]), "fractions of the image"),
        (found(BOXES, [0.9, 0.9], [1, 1]), "'cat' is mostly detected as 'dog'"),
        (found(BOXES * 2, [0.9, 0.9], [0, 0]), "outside their images"),
        (found(BOXES - 150, [0.9, 0.9], [0, 0]), "check-data"),
    ],
)
def test_an_ap_of_zero_is_explained(warnings, detections, reason, metric):
    [warning] = warnings(scene(BOXES, [0, 0]), detections, metric=metric)
    assert warning.startswith("AP is zero.") and reason in warning


def test_data_without_objects_is_named(warnings):
    [warning] = warnings(scene([], []), found(BOXES, [0.9, 0.9], [0, 0]))
    assert "labels.json has no objects" in warning


@pytest.mark.parametrize(
    ("kept", "settings", "expected"),
    [
        (100, {}, ["at most 100 detections an image, but 1 image(s) hold more objects, up to 256"]),
        (256, {"max_dets": 100}, ["max_dets is 100, but an image holds 256"]),
        (256, {}, []),
        (137, {}, []),  # a model that finds too few, with without reaching a limit
    ],
)
def test_a_detection_limit_below_the_object_count_is_reported(warnings, kept, settings, expected):
    detections = found(GRID[:kept], [0.9] * kept, [0] * kept)
    messages = warnings(scene(GRID, [0] * 256), detections, **settings)
    assert len(messages) == len(expected)
    assert all(part in warning for part, warning in zip(expected, messages, strict=True))
