"""The assigners against reference implementations that loop over one image."""

from types import SimpleNamespace

import numpy as np
import paddle
import pytest

from ppdet_lite.modeling.assigners.atss import ATSSAssigner, OriginalATSS
from ppdet_lite.modeling.assigners.fcos import FCOSAssigner
from ppdet_lite.modeling.assigners.matching import padded_nonzero
from ppdet_lite.modeling.assigners.sim_ota import SimOTAAssigner
from ppdet_lite.modeling.assigners.task_aligned import TaskAlignedAssigner, TaskAlignedAssigner_CR
from ppdet_lite.modeling.boxes import generalized_iou
from ppdet_lite.modeling.grid import GridOutputs, make_grid
from tests.modeling.scenes import CLASSES, random_targets

SIDE, STRIDES, BINS = 64, (8, 16, 32), 4


@pytest.fixture
def outputs():
    paddle.seed(0)
    grid = make_grid([paddle.zeros([1, 1, SIDE // s, SIDE // s]) for s in STRIDES], STRIDES, 0.5, 3)
    indices = sum(grid.level_sizes)
    distances = paddle.arange(BINS, dtype="float32").reshape([-1, 1])
    return GridOutputs(
        paddle.rand([3, CLASSES, indices]), paddle.randn([3, indices, 4, BINS]), distances, grid
    )


def ious_of(box, others):
    sides = np.minimum(box[2:], others[:, 2:]) - np.maximum(box[:2], others[:, :2])
    intersection = sides.clip(0).prod(axis=1)
    return intersection / (
        (box[2:] - box[:2]).prod() + (others[:, 2:] - others[:, :2]).prod(1) - intersection
    )


def inside(box, points):
    return ((points > box[:2]) & (points < box[2:])).all(axis=1)


def distances_from(box, points):
    return np.linalg.norm(points - (box[:2] + box[2:]) / 2, axis=1)


def match_points(candidates, ious, among_selectors=False):
    matched = {}
    for point in set().union(*candidates):
        objects = [i for i, indices in enumerate(candidates) if point in indices]
        rivals = objects if among_selectors or len(objects) == 1 else range(len(candidates))
        matched[point] = max(rivals, key=ious[:, point].__getitem__)
    return matched


def reference_atss(assigner, grid, boxes, scores, predicted, _):
    points = grid.centers.numpy()[:, :2]
    levels = np.split(np.arange(len(points)), np.cumsum(grid.level_sizes)[:-1])
    ious = np.array([ious_of(box, grid.anchors.numpy()) for box in boxes])
    candidates = []
    for box, iou in zip(boxes, ious, strict=True):
        distance = distances_from(box, points)
        near = np.concatenate(
            [indices[distance[indices].argsort()[: assigner.topk]] for indices in levels]
        )
        threshold = iou[near].mean() + iou[near].std(
            ddof=0 if type(assigner) is OriginalATSS else 1
        )
        candidates.append({c for c in near if iou[c] > threshold and inside(box, points)[c]})
    matched = match_points(candidates, ious, type(assigner) is OriginalATSS)
    return {c: (i, ious_of(boxes[i], predicted)[c]) for c, i in matched.items()}


def reference_task_aligned(assigner, grid, boxes, scores, predicted, _):
    points, strides = grid.centers.numpy()[:, :2], grid.signed_strides.numpy()[:, 2]
    ious = np.array([ious_of(box, predicted) for box in boxes])
    alignment = scores**assigner.alpha * ious**assigner.beta
    candidates = []
    is_sod = type(assigner) is TaskAlignedAssigner_CR
    for box, aligned in zip(boxes, alignment, strict=True):
        if is_sod:
            close = np.abs(points - (box[:2] + box[2:]) / 2).max(axis=1) < strides
            best = (-aligned - close * ~inside(box, points).any()).argsort()[: assigner.topk]
            candidates.append(set(best[(close | inside(box, points))[best]]))
            continue
        close = distances_from(box, points) < 2 * strides
        eligible = np.flatnonzero(close if assigner.is_close_gt else inside(box, points))
        candidates.append(set(eligible[(-aligned[eligible]).argsort()[: assigner.topk]]))
    matched, result = match_points(candidates, ious, is_sod), {}
    for point, i in matched.items():
        own = [c for c in matched if matched[c] == i]
        scale = ious[i, own].max() / (alignment[i, own].max() + assigner.eps)
        result[point] = (i, alignment[i, point] * scale)
    return result


def reference_sim_ota(assigner, grid, boxes, scores, predicted, all_scores):
    points, strides = grid.centers.numpy()[:, :2], grid.signed_strides.numpy()[:, 2]
    ious = np.array([ious_of(box, predicted) for box in boxes]).astype(np.float64)
    in_box = np.array([inside(box, points) for box in boxes])
    offsets = np.abs(points - (boxes[:, None, :2] + boxes[:, None, 2:]) / 2).max(axis=2)
    in_center = offsets < assigner.center_radius * strides
    if assigner.use_vfl:
        background = -np.log(1 - all_scores) * all_scores**2 * 0.75
        own = -(ious * np.log(scores) + (1 - ious) * np.log(1 - scores)) * ious
        cost = background.sum(0) + own + (ious > 0) * np.log(1 - scores) * scores**2 * 0.75
        pairs = (paddle.to_tensor(one).unbind(-1) for one in (boxes[:, None], predicted[None]))
        cost += 3 * (1 - generalized_iou(*pairs).numpy())
    else:
        cost = -np.log(1 - all_scores).sum(0) + np.log(1 / scores - 1) - 3 * np.log(ious + 1e-7)
    cost += 1e5 * ~(in_box & in_center)
    eligible, candidates = np.flatnonzero((in_box | in_center).any(axis=0)), []
    for iou, costs in zip(ious[:, eligible], cost[:, eligible], strict=True):
        k = max(int(np.sort(iou)[-assigner.candidate_topk :].sum()), 1)
        candidates.append(set(eligible[costs.argsort()[:k]]))
    return {c: (i, ious[i, c]) for c, i in match_points(candidates, -cost).items()}


def reference_fcos(assigner, grid, boxes, *_):
    points, strides = grid.centers.numpy()[:, :2], grid.signed_strides.numpy()[:, 2]
    level = np.repeat(range(len(STRIDES)), grid.level_sizes)
    limits, result = np.array([0, *assigner.object_sizes_boundary, np.inf]), {}
    for i in np.argsort(-(boxes[:, 2:] - boxes[:, :2]).prod(axis=1)):
        start, end = boxes[i].reshape(2, 2)
        farthest = np.maximum(points - start, end - points).max(axis=1)
        fits = (
            inside(boxes[i], points) & (farthest > limits[level]) & (farthest < limits[level + 1])
        )
        radius = (assigner.center_sampling_radius or np.inf) * strides
        fits &= np.abs(points - (start + end) / 2).max(axis=1) < radius
        result |= dict.fromkeys(np.flatnonzero(fits), (i, 1))
    return result


@pytest.mark.parametrize("counts", [(5, 0, 2), (0, 1, 30), (0, 0, 0)])
@pytest.mark.parametrize(
    ("assigner", "reference"),
    [
        (ATSSAssigner(), reference_atss),
        (TaskAlignedAssigner(), reference_task_aligned),
        (TaskAlignedAssigner(topk=5, alpha=0.5, beta=2, is_close_gt=True), reference_task_aligned),
        (OriginalATSS(), reference_atss),
        (TaskAlignedAssigner_CR(topk=3, center_radius=1), reference_task_aligned),
        (FCOSAssigner((16, 24), 1), reference_fcos),
        (FCOSAssigner((16, 24), 0), reference_fcos),
        (SimOTAAssigner(center_radius=1), reference_sim_ota),
        (SimOTAAssigner(use_vfl=False), reference_sim_ota),
    ],
)
def test_assignment_equals_the_reference(assigner, reference, counts, outputs):
    targets, size = random_targets(counts, SIDE), sum(outputs.grid.level_sizes)
    expected, padded = {}, targets.valid.shape[1]
    for image in np.flatnonzero(counts):
        boxes = targets.boxes.numpy()[image, : counts[image]]
        labels = targets.labels.numpy()[image, : counts[image]]
        scores, predicted = outputs.scores.numpy()[image, labels], outputs.boxes().numpy()[image]
        for point, (i, quality) in reference(
            assigner, outputs.grid, boxes, scores, predicted, outputs.scores.numpy()[image]
        ).items():
            expected[image * size + point] = [*boxes[i], labels[i], quality, image * padded + i]

    # Only what the protocol names: a head without distance bins can use the assigners.
    names = ("scores", "grid", "boxes", "boxes_at")
    assignment = assigner(SimpleNamespace(**{n: getattr(outputs, n) for n in names}), targets)
    indices, gt_index, boxes, labels, quality, valid = (t.numpy() for t in assignment)

    assert bool(expected) == any(counts)
    assert indices[valid > 0].tolist() == sorted(expected)
    assert not quality[valid == 0].any()
    rows = np.reshape([expected[point] for point in sorted(expected)], (-1, 7))
    np.testing.assert_allclose(np.c_[boxes, labels, quality, gt_index][valid > 0], rows, atol=1e-4)
    np.testing.assert_array_equal(targets.boxes.numpy().reshape(-1, 4)[gt_index], boxes)


def test_nan_boxes_give_valid_indices_although_a_gpus_argmax_gives_none(outputs, monkeypatch):
    monkeypatch.setattr(paddle.Tensor, "argmax", lambda x, axis: paddle.full([len(x)], -1, "int64"))
    diverged = outputs._replace(distance_logits=outputs.distance_logits * np.nan)
    targets = random_targets((30, 1, 1), SIDE)
    assignment = TaskAlignedAssigner(topk=50)(diverged, targets)
    assert assignment.valid.sum() > 0
    assert assignment.gt_index.min() >= 0


def test_padded_nonzero_marks_its_padding():
    positions, valid = padded_nonzero(paddle.to_tensor([True, False, False, True, False]), 3)
    assert positions.tolist() == [0, 3, 0]
    assert valid.tolist() == [True, True, False]
