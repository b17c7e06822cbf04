import json
from dataclasses import replace

import numpy as np
import pytest
from pycocotools import mask as rle
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from ppdet_lite.columns import Masks
from ppdet_lite.datasets import COCODataSet
from ppdet_lite.errors import DataError
from ppdet_lite.metrics import COCOMaskMetric, COCOMetric, read_detections
from tests.metrics.scenes import (
    SIZE,
    Scenes,
    box_records,
    found,
    mask_records,
    masked,
    random_scenes,
    scene,
)

BOX = [10, 10, 60, 60]


def pycocotools_on(dataset, records, kind="bbox"):
    annotations = [
        {
            "image_id": sample.image_id,
            "category_id": dataset.classes[objects.labels[row]].id,
            "bbox": [x1, y1, x2 - x1, y2 - y1],
            "area": objects.areas[row],
            "iscrowd": int(objects.crowd[row]),
            "segmentation": [triangle([x1, y1, x2, y2]).ravel().tolist()],
        }
        for sample in dataset.samples
        for objects in [sample.objects]
        for row, (x1, y1, x2, y2) in enumerate(objects.boxes.tolist())
    ]
    ground_truth = COCO()
    ground_truth.dataset = {
        "images": [{"id": s.image_id, "height": SIZE[0], "width": SIZE[1]} for s in dataset],
        "categories": [category._asdict() for category in dataset.classes],
        "annotations": [{"id": i, **annotation} for i, annotation in enumerate(annotations, 1)],
    }
    ground_truth.createIndex()
    evaluation = COCOeval(ground_truth, ground_truth.loadRes(records), kind)
    evaluation.evaluate()
    evaluation.accumulate()
    evaluation.summarize()
    return evaluation


def triangle(box):
    x1, y1, x2, y2 = map(float, box)
    return np.array([[x1, y1], [x2, y1], [x1, y2]])


def mask_of(box, size=SIZE):
    return rle.frPyObjects([triangle(box).ravel().tolist()], *size)[0]


def values_of(scores, prefix):
    return [value for key, value in scores.values.items() if key.startswith(prefix)]


@pytest.mark.parametrize("seed", range(4))
def test_boxes_equal_pycocotools_and_nothing_is_printed(seed, capfd):
    dataset, detections = random_scenes(seed, detections=(20, 400)[seed == 3])
    scores = COCOMetric().score(dataset, detections)
    assert capfd.readouterr() == ("", "")
    reference = pycocotools_on(dataset, box_records(detections, dataset.classes))
    assert scores.values["bbox_ap"] > 0
    assert values_of(scores, "bbox") == pytest.approx(reference.stats, abs=1e-12)
    assert scores.summary.splitlines() == capfd.readouterr().out.splitlines()[-12:]
    per_class = reference.eval["precision"][..., 0, -1].mean(axis=(0, 1))
    assert list(scores.per_class.values()) == pytest.approx(per_class)


def test_masks_equal_pycocotools():
    dataset, detections = random_scenes(5)
    dataset.samples = [
        replace(s, objects=replace(s.objects, extra=masked([triangle(b)] for b in s.objects.boxes)))
        for s in dataset
    ]
    detections = [replace(d, extra=masked(map(mask_of, d.boxes))) for d in detections]
    scores = COCOMaskMetric().score(dataset, detections)
    reference = pycocotools_on(dataset, mask_records(detections, dataset.classes), "segm")
    assert values_of(scores, "mask") == pytest.approx(reference.stats, abs=1e-12)
    assert 0 < scores.values["mask_ap"] != scores.values["bbox_ap"]
    assert "mask AP" in scores.class_table()


@pytest.mark.needs("shared")
@pytest.mark.parametrize(("kind", "prefix"), [("bbox", "bbox"), ("segm", "mask")])
def test_cocos_own_example(shared, tmp_path, kind, prefix):
    folder = shared / "data/coco-eval-pair"
    labels = folder / "instances_val2014_100.json"
    for image in json.loads(labels.read_text())["images"]:
        (tmp_path / image["file_name"]).touch()
    dataset = COCODataSet(dataset_dir=str(tmp_path), anno_path=str(labels), allow_empty=True)
    detections = read_detections(folder / f"instances_val2014_fake{kind}100_results.json", dataset)
    expected = json.loads((folder / "expected.json").read_text())[kind]
    metric = COCOMaskMetric() if kind == "segm" else COCOMetric()
    dataset = dataset.with_columns({"masks": Masks})
    assert values_of(metric.score(dataset, detections), prefix) == pytest.approx(
        expected, abs=1e-12
    )


def test_the_first_object_counts_like_any_other():
    scores = COCOMetric().score(Scenes([scene([BOX], [0], 0)]), [found([BOX], [0.9], [0], 0)])
    assert scores.values["bbox_ap"] == pytest.approx(1)
    assert scores.values["bbox_ap_large"] == -1
    assert scores.per_class == pytest.approx({"cat": 1})


@pytest.mark.parametrize("nothing", [[], [found([], [], [])], [found([], [], [], masks=())]])
def test_no_detections_give_zeros(nothing):
    dataset = Scenes([scene([BOX], [1], extra=masked([[triangle(BOX)]]))])
    scores = COCOMaskMetric().score(dataset, nothing)
    assert set(scores.values.values()) == {0, -1}
    assert scores.values["bbox_ap"] == scores.values["bbox_ar"] == scores.per_class["dog"] == 0


def test_data_without_objects_has_no_ap():
    scores = COCOMetric().score(Scenes([scene([], [])]), [found([BOX], [0.5], [0])])
    assert (scores.values["bbox_ap"], scores.per_class) == (-1, {})


def test_max_dets_defaults_to_fit_the_data():
    boxes = [[x, y, x + 8, y + 8] for x in range(0, 200, 10) for y in range(0, 100, 10)]
    dataset = Scenes([scene(boxes, [0] * 200)])
    detections = [found(boxes, np.linspace(1, 0.1, 200), [0] * 200)]
    scores = COCOMetric().score(dataset, detections)
    assert scores.values["bbox_ap"] == pytest.approx(1)
    assert "maxDets=200 ] = 1.000" in scores.summary
    for limit in (100, 5):
        values = COCOMetric(limit).score(dataset, detections).values
        assert values["bbox_ar"] == pytest.approx(limit / 200)
        assert values["bbox_ap"] == pytest.approx(limit / 200, abs=0.011)


def test_non_finite_detections_are_left_out(caplog):
    detections = [found([[np.nan] * 4, BOX, BOX], [0.9, np.nan, 0.5], [0, 0, 0])]
    scores = COCOMetric().score(Scenes([scene([BOX], [0])]), detections)
    assert scores.values["bbox_ap"] == pytest.approx(1)
    assert "NaN" in caplog.text


@pytest.mark.parametrize(
    ("detections", "message"),
    [
        (found([BOX], [1], [3]), "label 3.*labels.json.*num_classes"),
        (found([BOX], [1], [0], image_id=8), "image id 8.*labels.json"),
        (found([BOX], [1], [0], masks=(mask_of(BOX, (400, 300)),)), "1.jpg.*height and width"),
    ],
)
def test_detections_that_do_not_belong_to_the_data_are_refused(detections, message):
    sample = scene([BOX], [0])
    sample = replace(sample, objects=replace(sample.objects, extra=masked([[triangle(BOX)]])))
    with pytest.raises(DataError, match=message):
        COCOMaskMetric().score(Scenes([sample]), [detections])


@pytest.mark.parametrize(
    ("on_the_box", "crowd", "mask_ap"),
    [(0, False, 1), (1, False, 1), (2, False, 0.5), (2, True, 1)],
)
def test_an_object_without_a_mask_is_no_miss_and_excuses_one_detection(on_the_box, crowd, mask_ap):
    plain = [100, 100, 160, 160]
    sample = scene([BOX, plain], [0, 0], crowd=[False, crowd])
    objects = replace(sample.objects, extra=masked([[triangle(BOX)], []]))
    boxes, scores = [BOX] + [plain] * on_the_box, [0.5] + [0.9] * on_the_box
    detections = [found(boxes, scores, [0] * len(boxes), masks=map(mask_of, boxes))]
    values = COCOMaskMetric().score(Scenes([replace(sample, objects=objects)]), detections).values
    assert (values["mask_ap"], values["mask_ar"]) == pytest.approx((mask_ap, 1))
    assert values["bbox_ar"] == (1 if on_the_box or crowd else 0.5)
