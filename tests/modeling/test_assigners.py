"""The assigners against their papers' rules, written as plain loops over one image."""

import numpy as np
import paddle
import pytest

from ppdet_lite.modeling.assigners import ATSSAssigner, TaskAlignedAssigner
from ppdet_lite.modeling.assigners.matching import true_positions
from ppdet_lite.modeling.grid import GridOutputs, grid_of
from tests.modeling.scenes import CLASSES, random_targets

SIDE, STRIDES, BINS = 64, (8, 16, 32), 4


@pytest.fixture
def outputs():
    paddle.seed(0)
    grid = grid_of([paddle.zeros([1, 1, SIDE // s, SIDE // s]) for s in STRIDES], STRIDES, 0.5, 3)
    cells = sum(grid.level_sizes)
    distances = paddle.arange(BINS, dtype="float32").reshape([-1, 1])
    return GridOutputs(
        paddle.rand([3, CLASSES, cells]), paddle.randn([3, cells, 4, BINS]), distances, grid
    )


def overlaps_of(box, others):
    sides = np.minimum(box[2:], others[:, 2:]) - np.maximum(box[:2], others[:, :2])
    shared = sides.clip(0).prod(axis=1)
    return shared / ((box[2:] - box[:2]).prod() + (others[:, 2:] - others[:, :2]).prod(1) - shared)


def inside(box, points):
    return ((points > box[:2]) & (points < box[2:])).all(axis=1)


def distances_from(box, points):
    return np.linalg.norm(points - (box[:2] + box[2:]) / 2, axis=1)


def owners_of(claims, overlaps):
    owners = {}
    for cell in set().union(*claims):
        claimants = [i for i, cells in enumerate(claims) if cell in cells]
        owners[cell] = claimants[0] if len(claimants) == 1 else overlaps[:, cell].argmax()
    return owners


def plain_atss(assigner, grid, boxes, scores, predicted):
    points = grid.centers.numpy()[:, :2]
    levels = np.split(np.arange(len(points)), np.cumsum(grid.level_sizes)[:-1])
    overlaps = np.array([overlaps_of(box, grid.anchors.numpy()) for box in boxes])
    claims = []
    for box, fit in zip(boxes, overlaps, strict=True):
        away = distances_from(box, points)
        near = np.concatenate([cells[away[cells].argsort()[: assigner.topk]] for cells in levels])
        threshold = fit[near].mean() + fit[near].std(ddof=1)
        claims.append({c for c in near if fit[c] > threshold and inside(box, points)[c]})
    owners = owners_of(claims, overlaps)
    return {c: (i, overlaps_of(boxes[i], predicted)[c]) for c, i in owners.items()}


def plain_task_aligned(assigner, grid, boxes, scores, predicted):
    points, strides = grid.centers.numpy()[:, :2], grid.steps.numpy()[:, 2]
    overlaps = np.array([overlaps_of(box, predicted) for box in boxes])
    alignment = scores**assigner.alpha * overlaps**assigner.beta
    claims = []
    for box, merit in zip(boxes, alignment, strict=True):
        close = distances_from(box, points) < 2 * strides
        eligible = np.flatnonzero(close if assigner.is_close_gt else inside(box, points))
        claims.append(set(eligible[(-merit[eligible]).argsort()[: assigner.topk]]))
    owners, result = owners_of(claims, overlaps), {}
    for cell, i in owners.items():
        own = [c for c in owners if owners[c] == i]
        scale = overlaps[i, own].max() / (alignment[i, own].max() + assigner.eps)
        result[cell] = (i, alignment[i, cell] * scale)
    return result


@pytest.mark.parametrize("counts", [(5, 0, 2), (0, 1, 30), (0, 0, 0)])
@pytest.mark.parametrize(
    ("assigner", "plain"),
    [
        (ATSSAssigner(), plain_atss),
        (TaskAlignedAssigner(), plain_task_aligned),
        (TaskAlignedAssigner(topk=5, alpha=0.5, beta=2, is_close_gt=True), plain_task_aligned),
    ],
)
def test_assignment_equals_the_plain_rule(assigner, plain, counts, outputs):
    targets, size = random_targets(counts, SIDE), sum(outputs.grid.level_sizes)
    expected = {}
    for image in np.flatnonzero(counts):
        boxes = targets.boxes.numpy()[image, : counts[image]]
        labels = targets.labels.numpy()[image, : counts[image]]
        scores, predicted = outputs.scores.numpy()[image, labels], outputs.boxes().numpy()[image]
        for cell, (i, quality) in plain(assigner, outputs.grid, boxes, scores, predicted).items():
            expected[image * size + cell] = [*boxes[i], labels[i], quality]

    cells, boxes, labels, quality, used = (t.numpy() for t in assigner(outputs, targets))

    assert bool(expected) == any(counts)
    assert cells[used > 0].tolist() == sorted(expected)
    assert not quality[used == 0].any()
    rows = np.reshape([expected[cell] for cell in sorted(expected)], (-1, 6))
    np.testing.assert_allclose(np.c_[boxes, labels, quality][used > 0], rows, atol=1e-4)


def test_true_positions_marks_the_spare_room():
    positions, used = true_positions(paddle.to_tensor([True, False, False, True, False]), 3)
    assert positions.tolist() == [0, 3, 0]
    assert used.tolist() == [True, True, False]
