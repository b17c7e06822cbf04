import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from ppdet_lite.cli import main
from ppdet_lite.config import dump_yaml
from ppdet_lite.config.settings import EvalSettings
from ppdet_lite.structures import Category
from ppdet_lite.tasks import Scorer
from tests.engine.project import Project
from tests.metrics.browser import chromium
from tests.metrics.scenes import Scenes, found, random_boxes, scene

ODD = '<b>&"猫'


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def labelled(images=40, first=0):
    rng = np.random.default_rng(0)
    samples = [scene(random_boxes(rng, 3), [0, 0, 1], first + n) for n in range(images)]
    return Scenes(samples, (Category(0, "cat"), Category(1, ODD)))


def write_run(name, jitter=1.0, seed=0, dataset=None, **config):
    """A run whose detections are its objects, moved by about `jitter` pixels."""
    rng, dataset = np.random.default_rng(seed), dataset or labelled()
    detections = [
        found(
            one.objects.boxes + rng.normal(0, jitter, (3, 4)),
            rng.random(3),
            [0, 0, 1],
            one.image_id,
        )
        for one in dataset.samples
    ]
    folder = Path(name)
    ap = Scorer(EvalSettings(), (), folder, name)(dataset, detections)["bbox_ap"]
    rows = [{"kind": "train", "step": 1 + 5 * n, "epoch": n, "loss": 1 / (1 + n)} for n in range(4)]
    rows += [{"kind": "eval", "step": 20, "epoch": 3, "bbox_ap": ap, "class_ap/cat": 0.25}]
    (folder / "metrics.jsonl").write_text("".join(f"{json.dumps(row)}\n" for row in rows))
    (folder / "config.yml").write_text(dump_yaml({"epoch": 4, "filename": name} | config), "utf-8")
    return folder


@pytest.fixture
def compare(capsys):
    def run(*words):
        capsys.readouterr()
        assert main(["compare", *map(str, words), "--json"]) == 0
        return json.loads(capsys.readouterr().out)

    return run


def verdicts(comparison):
    return [run["verdict"] for run in comparison["runs"]]


@pytest.mark.slow
def test_a_real_difference_is_told_from_noise(compare, capsys):
    runs = write_run("a"), write_run("b", seed=1), write_run("c", 0.3), write_run("d", 3)
    comparison = compare(*runs, runs[0])
    noise, *real = "within noise", "better, by more than noise", "worse, by more than noise"
    assert verdicts(comparison) == ["baseline", noise, *real, noise]
    baseline, *others = comparison["runs"]
    for run in others:
        for metric, one in run["difference"].items():
            expected = run["metrics"][metric] - baseline["metrics"][metric]
            assert one["low"] <= one["value"] == pytest.approx(expected, abs=1e-5)
            assert one["value"] <= one["high"]
    assert others[-1]["difference"]["bbox_ap"]["high"] == 0  # since the resamples are paired
    assert main(["compare", "a", "c"]) == 0
    assert real[0] in capsys.readouterr().out


def test_images_are_paired_by_content_and_classes_by_name(compare):
    dataset, first = labelled(), write_run("a")
    report = json.loads((first / "eval_report.json").read_text())
    samples = [replace(one, image_id=99 - one.image_id) for one in dataset.samples]
    second = write_run("b", dataset=Scenes(samples, dataset.classes))
    assert json.loads((second / "eval_report.json").read_text())["metrics"] == report["metrics"]
    difference = compare(first, second)["runs"][1]["difference"]["bbox_ap"]
    assert (difference["low"], difference["high"]) == (0, 0)


def test_two_images_decide_nothing(compare):
    runs = write_run("a", 5, dataset=labelled(2)), write_run("b", 0, dataset=labelled(2))
    assert verdicts(compare(*runs))[1] == "too few images to tell"


@pytest.mark.slow
def test_runs_that_cannot_be_paired_are_named_and_get_no_interval(compare):
    relabelled = labelled()
    relabelled.samples[7].objects.boxes[0] += 9
    runs = [write_run(name) for name in ("unscored", "a", "old", "unreported")]
    runs += [write_run("other", dataset=labelled(first=1)), write_run("fixed", dataset=relabelled)]
    Path("unscored/metrics.jsonl").write_text('{"kind": "train", "step": 1, "epoch": 0}\n{"ki')
    for name in ("unscored", "unreported"):
        Path(name, "eval_report.json").unlink()
    old = json.loads(Path("old/eval_report.json").read_text())
    Path("old/eval_report.json").write_text(
        json.dumps({key: old[key] for key in old.keys() - {"matches", "split", "epoch"}})
    )
    comparison = compare(*runs)
    assert verdicts(comparison) == [
        *("has no evaluation", "baseline", "no results by image are stored", "has no report"),
        *("scored on different images", "scored against different labels"),
    ]
    assert not any(run["difference"] for run in comparison["runs"])
    assert comparison["runs"][3]["class_ap"] == {"cat": 0.25}
    assert len(comparison["notes"]) == 5 and "other: scored on" in comparison["notes"][3]


def test_only_the_keys_that_differ_are_listed_and_no_private_path(compare):
    flip, mosaic = {"RandomFlip": {"prob": 0.5}}, {"Mosaic": {}}
    one = write_run("x/run", weights="/home/me/a/w", Reader={"size": 1, "steps": [flip]})
    steps = [mosaic, {"RandomFlip": {"prob": 0.1}}]
    other = write_run("y/run", weights="/home/me/b/w", Reader={"size": 1, "steps": steps}, seed_=3)
    comparison = compare(one, other)
    assert [run["name"] for run in comparison["runs"]] == ["x/run", "y/run"]
    assert comparison["keys"] == {
        "seed_": [None, 3],
        "weights": [".../a/w", ".../b/w"],
        "Reader.steps": [["RandomFlip"], ["Mosaic", "RandomFlip"]],
        "Reader.steps.RandomFlip.prob": [0.5, 0.1],
    }
    page = Path(comparison["page"]).read_text()
    assert "/home/me" not in page and str(Path.cwd()) not in page


def test_the_shell_may_name_files_beside_the_runs(compare):
    compare(write_run("output/a"))
    assert len(compare(*Path("output").iterdir())["runs"]) == 1


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("absent", "absent is not a folder"),
        ("output", "such as output/a"),
        ("output/damaged", "eval_report.json is damaged"),
        ("output/a --split test", "Add --data"),
        ("output/a --output_dir mine", "would replace"),
    ],
)
def test_mistakes_are_refused(capsys, words, message):
    shutil.copytree(write_run("output/a"), "output/damaged")
    Path("output/damaged/eval_report.json").write_text("[1")
    Path("mine").mkdir()
    Path("mine/compare.html").touch()
    assert main(["compare", *words.split()]) == 2
    assert message in capsys.readouterr().err


@pytest.mark.slow
def test_trained_runs_are_compared_and_can_be_scored_again(compare, tmp_path):
    project = Project(tmp_path)
    project.train("epoch=1", "eval_report=true", run="a", validate=True)
    project.train("epoch=2", run="b")
    runs = project.folder("a"), project.folder("b")
    stored = compare(*runs)
    assert verdicts(stored) == ["baseline", "has no evaluation"]
    assert stored["keys"] == {"epoch": [1, 2], "eval_report": [True, False]}
    files = sorted(tmp_path.glob("[ab]/**/*"))
    again = compare(*runs, "--data", project.data)
    assert again["runs"][1]["difference"] and not again["notes"]
    assert again["runs"][0]["metrics"] == pytest.approx(stored["runs"][0]["metrics"])
    assert sorted(tmp_path.glob("[ab]/**/*")) == files


@pytest.mark.slow
def test_the_page_in_a_browser(compare, tmp_path):
    comparison = compare(write_run("a", note="plain"), write_run(ODD, 3, note=ODD))
    with chromium(tmp_path / "profile") as browser:
        browser.get(Path(comparison["page"]).as_uri())

        def every(selector):
            return browser.find_elements("css selector", selector)

        def texts(selector):
            return [element.get_attribute("textContent") for element in every(selector)]

        assert not every("b")
        assert texts("#scores tbody th") == texts("#shown label") == ["a", ODD]
        assert texts("#classes tbody th") == ["cat", ODD]
        assert texts("#keys .changed") == [ODD]
        assert texts(".verdict") == verdicts(comparison)
        every("#scores th button")[1].click()  # by AP, the lowest first
        assert texts("#scores tbody th") == [ODD, "a"]
        lines = every("polyline.run1")
        assert len(lines) == 3 and all(line.is_displayed() for line in lines)
        every("#shown input")[1].send_keys(" ")
        assert not any(line.is_displayed() for line in lines)
        assert not browser.execute_script("return performance.getEntriesByType('resource')")
        assert not browser.get_log("browser")
