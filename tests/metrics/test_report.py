import json
import logging
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from ppdet_lite.config.settings import EvalSettings
from ppdet_lite.datasets import COCODataSet
from ppdet_lite.metrics import read_detections
from ppdet_lite.structures import Category
from ppdet_lite.tasks import InstanceSegmentation, Scorer, Task
from tests.metrics.browser import chromium
from tests.metrics.scenes import SIZE, Scenes, found, random_scenes, scene

ODD_NAMES = ('<b>&"猫', "</script><script>document.title='x'</script>", "{{ 7 * 7 }}<!--")


def box(column, shift=0):
    return [60 * column + shift, 10, 60 * column + shift + 40, 50]


def every_kind():
    """A correct detection and one error of each kind, with weak noise below them."""
    objects = scene([box(0), box(1), box(2), box(3)], [0, 0, 1, 2])
    boxes = [box(0), box(0, 1), box(1), box(2, 20), box(5), box(4)]
    return Scenes([objects]), [found(boxes, [0.61, 0.6, 0.6, 0.6, 0.6, 0.1], [0, 0, 1, 1, 2, 0])]


def with_correct_ones(dataset, detections, score=0.55):
    """Enough correct detections that the best threshold lies under `score`."""
    boxes = [box(column) for column in range(6)]
    more = Scenes([*dataset.samples, scene(boxes, [0] * 6, 2)], dataset.classes)
    return more, [*detections, found(boxes, [score] * 6, [0] * 6, 2)]


def report(folder, dataset, detections, task=Task, **settings):
    evaluation = Scorer(EvalSettings(**settings), (), folder, "model", task())(dataset, detections)
    assert evaluation.report == folder / "eval_report.html"
    return json.loads((folder / "eval_report.json").read_text())


def test_each_kind_of_error_is_counted(tmp_path):
    data = report(tmp_path, *with_correct_ones(*every_kind()))
    assert 0.1 < data["suggested"]["threshold"] <= 0.55
    kinds = ("class", "place", "duplicate", "background", "missed")
    # The object under the misplaced box is missed too.
    assert data["errors"] == dict.fromkeys(kinds, 1) | {"missed": 2}
    assert data["suggested"]["precision"] == pytest.approx(7 / 11, abs=1e-4)
    assert data["suggested"]["recall"] == pytest.approx(7 / 10)
    assert data["confusion"] == [[7, 1, 0, 0], [0, 0, 0, 1], [0, 0, 0, 1], [1, 1, 1, 0]]
    assert [image["image_id"] for image in data["worst_images"]] == [1]


@pytest.mark.parametrize("seed", range(4))
def test_the_curves_and_counts_agree_with_the_metric(tmp_path, seed):
    dataset, detections = random_scenes(seed)
    # COCO skips boxes with a negative width or height. The report counts them as errors.
    detections = [one.select((one.boxes[:, 2:] > one.boxes[:, :2]).all(1)) for one in detections]
    data = report(tmp_path, dataset, detections)
    classes, confusion = data["classes"], np.array(data["confusion"])
    for one in classes:
        area = np.mean(one["curves"]["precision_by_recall"])
        assert area == pytest.approx(one["ap50"], abs=1e-4)
    assert np.mean([one["ap"] for one in classes]) == pytest.approx(data["metrics"]["bbox_ap"])
    assert confusion.sum(axis=1)[:-1].tolist() == [one["objects"] for one in classes]
    wrong = sum(data["errors"].values()) - data["errors"]["missed"]
    assert confusion[:, :-1].sum() == data["suggested"]["correct"] + wrong
    assert confusion[:, -1].sum() == data["errors"]["missed"]
    assert np.trace(confusion) == data["suggested"]["correct"]
    assert data["suggested"]["f1"] == max(data["curves"]["f1"])


@pytest.mark.parametrize(("metric", "missed"), [("COCO", 1), ("VOC", 0)])
def test_crowds_and_vocs_difficult_objects_are_ignored(tmp_path, metric, missed):
    flags = {"crowd": np.array([0, 1, 0], bool), "difficult": np.array([0, 0, 1], bool)}
    dataset = Scenes([scene([box(0), [100, 100, 300, 300], box(2)], [0, 0, 0], **flags)])
    detections = [found([[110, 110, 130, 130], box(0)], [0.9, 0.8], [0, 0])]
    data = report(tmp_path, dataset, detections, metric=metric)
    assert sum(data["errors"].values()) == data["errors"]["missed"] == missed
    assert ("voc_map" in data["metrics"]) == (metric == "VOC")


@pytest.mark.parametrize("objects", [0, 1])
@pytest.mark.parametrize("detections", [[], [found([box(4)], [0.5], [1])]])
def test_a_report_is_written_without_any_correct_detection(tmp_path, objects, detections):
    data = report(tmp_path, Scenes([scene([box(0)] * objects, [0] * objects)]), detections)
    assert data["notes"][0].startswith("AP is zero")
    assert "no threshold can be suggested" in (tmp_path / "eval_report.html").read_text()


def test_the_page_stays_small_with_many_classes(tmp_path):
    data = report(tmp_path, *random_scenes(0, images=150, classes=130))
    assert len(data["confusion"]) == 131
    assert "30 rarest classes" in (page := (tmp_path / "eval_report.html").read_text())
    assert len(page) < 2e6


def test_eval_report_false_turns_the_report_off(tmp_path):
    assert Scorer(EvalSettings(eval_report=False), (), tmp_path, "m")(*every_kind()).report is None
    assert [file.name for file in tmp_path.glob("[!.]*")] == ["bbox.json"]


def test_a_failing_report_keeps_the_metrics_and_the_result_file(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr("ppdet_lite.metrics.analysis.render_page", None)
    with caplog.at_level(logging.WARNING):
        evaluation = Scorer(EvalSettings(), (), tmp_path, "model")(*every_kind())
    assert evaluation["bbox_ap"] > 0 and evaluation.report is None
    assert (tmp_path / "bbox.json").is_file() and "report" in caplog.text


def test_bbox_json_keeps_image_ids_that_are_text(tmp_path):
    dataset, detections = every_kind()
    dataset.stated_id = "frame-{}".format
    Scorer(EvalSettings(), (), tmp_path)(dataset, detections)
    assert json.loads((tmp_path / "bbox.json").read_text())[0]["image_id"] == "frame-1"


@pytest.mark.slow
def test_in_a_browser_names_stay_text_and_the_page_works(tmp_path):
    dataset, detections = with_correct_ones(*every_kind())
    image = tmp_path / "<i>'猫 \udcff.png"
    Image.new("RGB", SIZE[::-1]).save(image)
    dataset.samples[0] = replace(dataset.samples[0], path=image)
    dataset.classes = tuple(Category(*pair) for pair in enumerate(ODD_NAMES))
    data = report(tmp_path, dataset, detections)
    with chromium(tmp_path / "profile") as browser:
        browser.get((tmp_path / "eval_report.html").as_uri())

        def every(selector):
            return browser.find_elements("css selector", selector)

        def texts(selector):
            return [element.get_attribute("textContent") for element in every(selector)]

        assert browser.title == "Evaluation of model"
        assert not every("b, i") and len(every("script")) == 2
        assert texts("#classes tbody th") == list(ODD_NAMES)
        for place in (".matrix text", "#curves .legend span", ".mix-ups td"):
            assert ODD_NAMES[0] in texts(place)
        assert texts(".mark.missed") == list(ODD_NAMES[1:])
        assert texts("#bbox_ap") == [f"{data['metrics']['bbox_ap']:.3f}"]
        assert json.loads(*texts("#figures")) == data

        every("#classes th button")[1].click()  # by their objects, the fewest first
        assert texts("#classes tbody th")[-1] == ODD_NAMES[0]
        [picture], [_, missed] = every(".picture img"), every(".mark.missed")
        assert picture.get_property("naturalWidth") == SIZE[1]
        left = (missed.rect["x"] - picture.rect["x"]) / picture.rect["width"]
        assert left == pytest.approx(box(3)[0] / SIZE[1], abs=0.01)
        assert not browser.execute_script("return performance.getEntriesByType('resource')")
        assert not browser.get_log("browser")


def test_real_labels_with_masks(shared, tmp_path):
    folder = shared / "data" / "coco-eval-pair"
    labels = json.loads((folder / "instances_val2014_100.json").read_text())
    for image in labels["images"]:
        (tmp_path / image["file_name"]).touch()
    dataset = COCODataSet(str(tmp_path), "", str(folder / "instances_val2014_100.json"))
    detections = read_detections(folder / "instances_val2014_fakesegm100_results.json", dataset)
    data = report(tmp_path, dataset, detections, InstanceSegmentation)
    by_class = [one["mask_ap"] for one in data["classes"] if one["objects"]]
    assert len(by_class) == 70
    assert np.mean(by_class) == pytest.approx(0.3195, abs=1e-4)
    assert "cannot be read" in (tmp_path / "eval_report.html").read_text()
