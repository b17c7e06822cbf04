"""The kernels that decode and suppress boxes give what Paddle's operators give."""

import numpy as np
import paddle
import pytest

from ppdet_lite.batches import Candidates
from ppdet_lite.modeling.nms import MultiClassNMS, gather_kept
from ppdet_lite.modeling.ops.boxes import expected_values, has_nms_kernel
from ppdet_lite.modeling.ops.native import without_kernels

pytestmark = pytest.mark.needs("kernels")


@pytest.mark.parametrize("shape", [(3, 2), (2, 37, 4, 17), (16, 8)])
def test_expected_values(shape):
    logits = np.random.default_rng(0).normal(0, 30, shape).astype(np.float32)
    logits[0] += 1e4
    logits[1, ..., 0] = np.nan
    inputs = paddle.to_tensor(logits), paddle.arange(shape[-1], dtype="float32").unsqueeze(1)
    expected = expected_values(*inputs).numpy()
    with paddle.no_grad():
        actual = expected_values(*inputs).numpy()
    assert np.isnan(actual[1]).all()
    np.testing.assert_allclose(np.delete(actual, 1, 0), np.delete(expected, 1, 0), atol=1e-5)


def test_nms_has_the_same_rows_with_ties_and_broken_boxes():
    rng, kept = np.random.default_rng(0), 0
    for _ in range(200):
        size, classes = rng.integers(1, 60), rng.integers(1, 6)
        corners = rng.integers(0, 12, (2, size, 2))
        boxes = np.dstack([corners, corners + rng.integers(-1, 9, corners.shape)]).astype("f")
        scores = rng.integers(0, 9, (2, classes, size)).astype("f") / 8
        scores[0, 0, 0] = np.nan
        nms = MultiClassNMS(
            score_threshold=rng.choice([0, 0.5, 1]).item(),
            nms_top_k=rng.choice([-1, 0, 5, 99]).item(),
            keep_top_k=rng.choice([-1, 1, 7, 999]).item(),
            nms_threshold=rng.choice([0, 0.5, 0.9]).item(),
            normalized=bool(rng.integers(2)),
            nms_eta=rng.choice([0.9, 1]).item(),
        )
        candidates = Candidates(paddle.to_tensor(boxes), paddle.to_tensor(scores))
        assert has_nms_kernel(*candidates)
        (rows, counts, _), indices = nms.with_indices(candidates)
        assert gather_kept(candidates.boxes, indices).tolist() == rows.numpy()[:, 2:].tolist()
        with without_kernels():
            expected = nms.suppress(*candidates)
        assert counts.tolist() == expected.counts.tolist()
        assert rows.shape[1] == 6 and rows.tolist() == expected.rows.tolist()
        kept += len(rows)
    assert kept > 2000
