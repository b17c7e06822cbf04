"""AP, the report, NMS and slicing all go by the rotated IoU."""

import json
import re

import numpy as np
import pytest

from ppdet_lite.columns import CORNERS, Corners, quads
from ppdet_lite.config.settings import EvalSettings
from ppdet_lite.metrics import COCOMetric
from ppdet_lite.metrics.report import REPORT_JSON, REPORT_PAGE
from ppdet_lite.runtime import Slicing
from ppdet_lite.runtime.comparison import compare_detections
from ppdet_lite.tasks import RotatedDetection, Scorer
from ppdet_lite.tasks.stored import task_and_results
from tests.datasets.formats import picture
from tests.metrics.scenes import Scenes, scene
from tests.rotated.shapes import corners_of, detections, rectangles, shapely_ious

SHIPS = corners_of([(100, 100, 90, 8, np.pi / 4), (107, 93, 90, 8, np.pi / 4)])  # side by side
CROSSING = corners_of([(100, 100, 90, 8, -np.pi / 4)])  # in the first ship's upright box


def labelled(corners, labels, image_id=1, **more):
    extra = {CORNERS: Corners.of(corners)}
    return scene(quads.enclosing_boxes(corners), labels, image_id, extra=extra, **more)


def test_ap_is_hotcocos_on_rectangles():
    from hotcoco import COCO, COCOeval

    rng, samples, found, objects, results = np.random.default_rng(0), [], [], [], []
    for image in range(1, 6):
        rows, labels, scores = rectangles(12, image, 300), rng.integers(3, size=12), rng.random(12)
        guesses = rows + rng.normal(size=(12, 5)) * [1, 1, 0.5, 0.5, 0.15]
        samples.append(labelled(corners_of(rows), labels, image))
        found.append(detections(corners_of(guesses), scores, labels, image))
        for row, guess, label, score in zip(rows, guesses, labels, scores, strict=True):
            shared = {"image_id": image, "category_id": int(label), "bbox": [0, 0, 1, 1]}
            own = {"id": len(objects) + 1, "obb": row.tolist(), "area": row[2] * row[3]}
            objects.append(shared | own | {"iscrowd": 0})
            results.append(shared | {"obb": guess.tolist(), "score": float(score)})
    images = [{"id": n, "height": 300, "width": 400} for n in range(1, 6)]
    categories = [{"id": n, "name": str(n)} for n in range(3)]
    coco = COCO({"images": images, "categories": categories, "annotations": objects})
    reference = COCOeval(coco, coco.load_res(results), "obb")
    reference.evaluate()
    reference.accumulate()
    precision = np.asarray(reference.eval["precision"])[..., 0, -1]
    scores = RotatedDetection.coco_metric().score(Scenes(samples), found)
    assert 0.2 < scores.values["bbox_ap"] == pytest.approx(precision.mean())
    assert list(scores.per_class.values()) == pytest.approx(precision[0].mean(axis=0).tolist())


@pytest.mark.parametrize("metric", ["COCO", "VOC", "RBOX"])
def test_a_box_at_the_wrong_angle_is_wrong_everywhere(tmp_path, monkeypatch, metric):
    monkeypatch.chdir(tmp_path)
    for name in ("1.jpg", "2.jpg"):
        picture(tmp_path / name, (400, 300))
    data = Scenes([labelled(SHIPS[:1], [0]), labelled(SHIPS[:1], [1], 2)])
    found = [detections(CROSSING, 0.9), detections(SHIPS[:1], 0.8, 1, 2)]
    assert COCOMetric().score(data, found).per_class["cat"] == pytest.approx(1)
    scorer = Scorer(EvalSettings(metric), (), tmp_path, "model", RotatedDetection())
    assert scorer(data, found).per_class == pytest.approx({"cat": 0, "dog": 1})
    assert json.loads((tmp_path / REPORT_JSON).read_text())["metrics"][
        "bbox_ap50"
    ] == pytest.approx(0.5)
    task, read = task_and_results(tmp_path, data)
    assert isinstance(task, RotatedDetection)
    np.testing.assert_array_equal(read[0].extra[CORNERS].values, CROSSING)
    assert re.search(r'class="mark missed[^>]*rotate\(-45', (tmp_path / REPORT_PAGE).read_text())


def test_no_detections_and_upright_labels_can_be_scored():
    data, metric = Scenes([scene([[10, 20, 50, 40]], [0])]), RotatedDetection.coco_metric()
    assert metric.score(data, []).values["bbox_ap"] == 0
    found = detections(corners_of([(30, 30, 20, 40, np.pi / 2)]))
    assert metric.score(data, [found]).values["bbox_ap"] == pytest.approx(1)


@pytest.mark.parametrize("limit", [-1, 5])
def test_nms_is_greedy_within_each_class(limit):
    corners, labels = corners_of(rectangles(50)), np.arange(50) % 2
    ious, kept = shapely_ious(corners, corners) * (labels[:, None] == labels), []
    for row in range(50):
        kept += [row] * bool((ious[row, kept] <= 0.2).all())
    rows = np.column_stack([labels, np.linspace(1, 0.5, 50), quads.enclosing_boxes(corners)])
    outputs = [rows[::-1], np.array([50, 0]), corners[::-1]]
    found, empty = RotatedDetection(0.2, limit).decode(outputs, [1, 2], np.full((2, 2), 100))
    assert 10 < len(kept) < 40 and empty.extra[CORNERS].values.shape == (0, 4, 2)
    np.testing.assert_array_equal(found.extra[CORNERS].values, corners[kept[: limit % 100]])


def test_tiles_merge_a_ship_with_itself_and_not_with_its_neighbour():
    tiles = [(0, 0, 200, 200), (50, 0, 250, 200)]
    parts = [detections(SHIPS, [0.9, 0.8]), detections(SHIPS - (49.5, 0), [0.7, 0.85])]
    merged = Slicing().combine(tiles, parts, RotatedDetection())
    assert merged.scores.tolist() == [0.9, 0.85]
    np.testing.assert_allclose(merged.extra[CORNERS].values, SHIPS, atol=0.51)
    assert len(Slicing().combine(tiles, parts)) == 1


def test_tied_scores_do_not_fail_the_check_of_an_export():
    corners = corners_of([(100, 100, 90, 30, 0.5), (110, 100, 90, 30, 0.5), (300, 200, 9, 9, 0)])

    def difference(task):
        found = []
        for scores in ([1, 1 - 1e-7, 0.5], [1 - 1e-7, 1, 0.5]):
            rows = np.column_stack([[0, 0, 0], scores, quads.enclosing_boxes(corners)])
            found += task.decode([rows, np.array([3]), corners], [1], np.array([[300, 400]]))
        return compare_detections(*found)

    assert not difference(RotatedDetection()).is_small
    checked = difference(RotatedDetection().for_comparison())
    assert checked.compared == 3 and checked.is_small
