"""The result files of `eval --json_eval` and the reports of `compare` are read or refused."""

import json
from dataclasses import replace

import numpy as np
import pytest

from ppdet_lite.columns import Corners, Masks
from ppdet_lite.columns.masks import encode_mask
from ppdet_lite.columns.skeleton import COCO_SKELETON
from ppdet_lite.config.settings import EvalSettings
from ppdet_lite.errors import DataError
from ppdet_lite.jobs.comparison import compare
from ppdet_lite.metrics.accuracy import Accuracy
from ppdet_lite.metrics.bootstrap import ImageMatches
from ppdet_lite.tasks import PoseEstimation, Scorer
from ppdet_lite.tasks.stored import task_and_results
from tests.fuzzing.mutation import fuzz, fuzz_files, mutate_tree
from tests.metrics.scenes import SIZE, Scenes, scene

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

BOX = [10, 10, 50, 50]
MASK = encode_mask(np.ones((40, 40)), *SIZE, 10, 10)
RUNS = {"size": list(SIZE), "counts": [100, 900, SIZE[0] * SIZE[1] - 1000]}
POINTS = [20, 20, 1] * len(COCO_SKELETON)
CORNERS = [10, 10, 50, 10, 50, 50, 10, 50]
KINDS = {  # the labels' columns, and the fields of the two records of each file
    "boxes": ({}, {"bbox.json": [{"bbox": BOX}] * 2}),
    "masks": (
        {"masks": Masks.of([MASK])},
        {"mask.json": [{"segmentation": MASK}, {"segmentation": RUNS}]},
    ),
    "keypoints": (
        {"keypoints": PoseEstimation().columns["keypoints"].of([POINTS])},
        {"bbox.json": [{"bbox": BOX}] * 2, "keypoints.json": [{"keypoints": POINTS}] * 2},
    ),
    "rotated": ({"corners": Corners.of([CORNERS])}, {"bbox.json": [{"corners": CORNERS}] * 2}),
    "classification": ({}, {"classes.json": [{}] * 2}),
}


def write_results(folder, kind):
    """Returns the data set that the results are for."""
    columns, files = KINDS[kind]
    for name, fields in files.items():
        records = [{"image_id": 1, "category_id": 7, "score": 0.9} | one for one in fields]
        (folder / name).write_text(json.dumps(records))
    (folder / "1.jpg").touch()
    sample = scene([BOX], [1])
    objects = replace(sample.objects, extra=columns)
    dataset = Scenes([replace(sample, path=folder / "1.jpg", objects=objects, label=1)])
    dataset.format = kind
    return dataset


@pytest.mark.parametrize("kind", KINDS)
def test_result_files(tmp_path, kind):
    dataset = write_results(tmp_path, kind)

    def read():
        task, found = task_and_results(tmp_path, dataset)
        assert kind == "classification" or task.columns.keys() <= KINDS[kind][0].keys()
        scores = task.metrics(settings := EvalSettings())[0].score(dataset, found)
        content = task.analysis(settings, dataset, found, scores).content(lambda _: np.zeros(1))
        json.dumps(content, allow_nan=False)

    fuzz_files(read, list(tmp_path.glob("*.json")), inputs=10)


@pytest.mark.parametrize("box", ["1234", {"1": 0, "2": 0, "3": 0, "4": 0}, [0, 0, 1e308, 1e308]])
def test_a_box_that_is_no_list_of_pixels_is_refused(tmp_path, box):
    dataset = write_results(tmp_path, "boxes")
    file = tmp_path / "bbox.json"
    file.write_text(file.read_text().replace(str(BOX), json.dumps(box)))
    with pytest.raises(DataError, match="detection 1 needs"):
        task_and_results(tmp_path, dataset)


def test_a_class_without_a_finite_score_is_no_prediction(tmp_path):
    dataset = write_results(tmp_path, "classification")
    file = tmp_path / "classes.json"
    file.write_text(file.read_text().replace("0.9", "NaN"))
    assert Accuracy().score(dataset, task_and_results(tmp_path, dataset)[1]).values["top1"] == 0


@pytest.fixture
def runs(tmp_path):
    dataset = write_results(tmp_path, "boxes")
    folders = [tmp_path / "a", tmp_path / "b"]
    for folder in folders:
        Scorer(EvalSettings(), (), folder, "model")(dataset, task_and_results(tmp_path, dataset)[1])
    return folders


@pytest.mark.slow
def test_reports(runs, tmp_path):
    fuzz_files(
        lambda: compare(runs, tmp_path), [one / "eval_report.json" for one in runs], inputs=5
    )


@pytest.mark.slow
def test_the_matches_in_a_report(runs, tmp_path):
    files = [one / "eval_report.json" for one in runs]
    report = json.loads(files[0].read_text())
    arrays = vars(ImageMatches.decode(report["matches"], 3))

    def read(lists):
        try:
            matches = ImageMatches(**{name: np.array(lists[name]) for name in arrays})
        except (LookupError, TypeError, ValueError):
            return
        for file in files:
            file.write_text(json.dumps(report | {"matches": matches.encode()}))
        compare(runs, tmp_path)

    fuzz(read, [{name: one.tolist() for name, one in arrays.items()}], [mutate_tree], inputs=5)
