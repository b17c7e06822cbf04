import numpy as np
import paddle
import pytest

from ppdet_lite.batches import Candidates
from ppdet_lite.modeling.boxes import to_original_pixels
from ppdet_lite.modeling.grid import make_grid
from ppdet_lite.modeling.nms import MultiClassNMS

BOXES = [[0.0, 0, 10, 10], [1, 0, 11, 10], [20, 20, 30, 30]]


def test_grid_runs_along_rows_and_then_through_levels():
    grid = make_grid([paddle.zeros([1, 1, 2, 2]), paddle.zeros([1, 1, 1, 2])], [8, 16], 0.5, 3)
    assert grid.level_sizes == (4, 2)
    assert grid.centers[:, :2].tolist() == [[4, 4], [12, 4], [4, 12], [12, 12], [8, 8], [24, 8]]
    assert grid.anchors[5].tolist() == [0, -16, 48, 32]


def test_each_axis_is_scaled_back_by_its_own_factor():
    boxes = to_original_pixels(paddle.full([2, 1, 4], 8.0), paddle.to_tensor([[2.0, 4], [1, 8]]))
    assert boxes.tolist() == [[[2, 4, 2, 4]], [[1, 8, 1, 8]]]


@pytest.mark.parametrize(
    ("settings", "kept"),
    [
        ({}, [0.9, 0.7, 0.6]),
        ({"nms_threshold": 0.9}, [0.9, 0.8, 0.7, 0.6]),
        ({"score_threshold": 0.65}, [0.9, 0.7]),
        ({"keep_top_k": 1}, [0.9]),
        ({"nms_top_k": 2}, [0.9, 0.6]),
    ],
)
def test_nms_suppresses_within_a_class(settings, kept):
    scores = paddle.to_tensor([[[0.9, 0.8, 0.7], [0, 0.6, 0]], [[0, 0, 0], [0, 0, 0]]])
    found = MultiClassNMS(**settings)(Candidates(paddle.to_tensor([BOXES] * 2), scores))
    assert found.counts.tolist() == [len(kept), 0]
    np.testing.assert_allclose(found.rows.numpy()[:, 1], kept)


def test_nms_over_rois_keeps_each_images_own():
    boxes = paddle.to_tensor([[box] for box in BOXES])
    scores = paddle.to_tensor([[0.5], [0.25], [0.125]])
    found = MultiClassNMS().suppress(boxes, scores, paddle.to_tensor([2, 1], "int32"))
    assert found.counts.tolist() == [1, 1]
    assert found.rows.tolist() == [[0, 0.5, *BOXES[0]], [0, 0.125, *BOXES[2]]]
