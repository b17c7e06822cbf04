import pytest

from ppdet_lite.structures import Column
from ppdet_lite.tasks import Task
from tests.runtime.patches import picture, square
from tests.serving import tasks


@pytest.mark.slow
def test_supervision_draws_and_measures_a_result(predictor):
    import supervision

    result = predictor(picture(square(5)))
    found = result.to_supervision()
    assert (found.class_id.tolist(), found.xyxy.tolist()) == ([1], [square(5)[1]])
    assert found["class_name"].tolist() == ["green"] and found.confidence == pytest.approx(0.9)
    assert supervision.LabelAnnotator().annotate(picture(), found).any()
    assert len(result.above(1).to_supervision()) == 0

    assert tasks.with_masks(predictor)(tasks.BLANK).to_supervision().area == [tasks.MASK.sum()]
    rotated = tasks.with_corners(predictor)(tasks.BLANK).to_supervision()
    drawn = supervision.OrientedBoxAnnotator().annotate(tasks.BLANK.copy(), rotated)
    assert all(drawn[y, x].any() for x, y in tasks.CORNERS)
    tracked = tasks.finding(predictor, Task(), track_id=Column.of([7]), kilos=Column.of([2.5]))
    found = tracked(tasks.BLANK).to_supervision()
    assert (found.tracker_id.tolist(), found["kilos"].tolist()) == ([7], [2.5])
