import json
import shlex
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.support.ui import Select, WebDriverWait

from ppdet_lite.cli import main
from ppdet_lite.datasets.corrections import fingerprint
from ppdet_lite.datasets.data_folder import DataFolder
from ppdet_lite.metrics.suspects import find_suspects
from ppdet_lite.structures import Objects
from tests.engine.project import Project
from tests.metrics.browser import chromium
from tests.metrics.scenes import found
from tests.review.squares import FAULTS, NAMES, ODD, squares_of, write_data, write_model


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def check(capsys):
    """Runs `check-data --json`, by default on the squares."""
    write_data(Path("squares"))
    write_model(Path("model"))

    def run(words="--data squares --model_dir model"):
        capsys.readouterr()
        assert main(["check-data", "--json", *shlex.split(words)]) == 0
        return json.loads(capsys.readouterr().out)

    return run


def faults_in(suspects):
    return {Path(one["image"]).name: one["kind"] for one in suspects}


def fix(suspects, *flags, data="squares", **changes):
    """Accept them all, as the page does."""
    choices = [
        one
        | {"image": Path(one["image"]).relative_to(Path.cwd()).as_posix().partition("/")[2]}
        | {"accepted": True}
        | changes
        for one in suspects
    ]
    Path("choices.json").write_text(json.dumps({"format": 1, "choices": choices}))
    return main(
        ["fix-labels", "--data", data, "--choices", "choices.json", "--output_dir", "fixed", *flags]
    )


def files_in(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


@pytest.mark.slow
def test_each_kind_is_found_and_nothing_else(check, capsys):
    suspects = check()["suspects"]
    assert len(suspects) == 4 and faults_in(suspects) == FAULTS
    assert [one["score"] for one in suspects] == sorted(
        (one["score"] for one in suspects), reverse=True
    )
    [overlooked] = (one for one in suspects if one["kind"] == "overlooked")
    assert (overlooked["class"], overlooked["box"]) == (ODD, squares_of(1)[0][1])
    assert faults_in(check("--data squares --model_dir model --split val")["suspects"]) == {
        "10.png": "badly_placed"
    }
    assert main(["check-data", "--data", "squares", "--model_dir", "model"]) == 0
    assert "squares_labels.html" in capsys.readouterr().out


def test_the_corrected_copy_keeps_splits_polygons_and_flags(check):
    before = files_in("squares")
    assert fix(check()["suspects"]) == 0
    assert files_in("squares") == before
    assert check("--data fixed --model_dir model")["suspects"] == []
    for split, count in {"train": 8, "val": 4}.items():
        content = json.loads(Path(f"fixed/annotations/instances_{split}.json").read_text())
        assert len(content["images"]) == count
        for image in content["images"]:
            number = int(Path(image["file_name"]).stem)
            own = [one for one in content["annotations"] if one["image_id"] == image["id"]]
            expected = [(label + 1, [x, y, 16, 16]) for label, (x, y, _, _) in squares_of(number)]
            assert sorted((one["category_id"], one["bbox"]) for one in own) == sorted(expected)
            for row, one in enumerate(own):
                (x, y, _, _), is_added = one["bbox"], (number, row) == (1, 2)
                assert one["segmentation"] == [[x, y, x + 16, y, x + 16, y + 16]] * (not is_added)
                assert one.get("difficult", 0) == (row == 2 and not is_added)


@pytest.mark.slow
def test_yolo_stays_yolo_also_without_class_names(check):
    assert main(["convert", "--data", "squares", "--to", "yolo", "--output_dir", "yolo"]) == 0
    Path("yolo/data.yaml").unlink()
    suspects = check("--data yolo --model_dir model")["suspects"]
    assert faults_in(suspects) == FAULTS
    assert fix(suspects, data="yolo") == 0
    result = check("--data fixed --model_dir model")
    assert (result["format"], result["suspects"]) == ("yolo", [])


def test_a_correction_is_scaled_and_turned_with_its_image():
    """The labels were made on the stored pixels at half the size, without the EXIF rotation."""
    Path("data").mkdir()
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.new("RGB", (80, 40)).save("data/a.jpg", exif=exif)
    content = {
        "images": [{"id": 1, "file_name": "a.jpg", "width": 40, "height": 20}],
        "annotations": [{"id": 1, "image_id": 1, "category_id": 1, "bbox": [22, 4, 16, 10]}],
        "categories": [{"id": 1, "name": "cat"}],
    }
    Path("data/labels.json").write_text(json.dumps(content))
    [sample] = dataset = DataFolder("data", "all")
    choice = {"image": str(sample.path), "fingerprint": fingerprint(sample, dataset.classes)}
    assert (
        fix([choice], data="data", row=None, suggested_class="cat", suggested_box=[22, 4, 38, 14])
        == 0
    )
    [sample] = DataFolder("fixed", "all")
    assert sample.objects.boxes.tolist() == [[12, 44, 32, 76]] * 2


@pytest.mark.slow
@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"fingerprint": "0"}, "made for other labels"),
        ({"image": "train/absent.png"}, "made for other labels"),
        ({"row": 9}, "one that it lacks"),
        ({"suggested_class": "dog"}, "no class 'dog'"),
        ({"suggested_box": [5, 5, 1, float("nan")]}, "not a file of choices"),
        ({"accepted": "false"}, "not a file of choices"),
        ({"accepted": False}, "accepts no correction"),
    ],
)
def test_unfit_choices_are_refused_and_nothing_is_written(check, capsys, changes, message):
    assert fix(check()["suspects"], **changes) == 2
    assert message in capsys.readouterr().err and not Path("fixed").exists()


def test_choices_are_refused_once_their_labels_have_changed(check, capsys):
    suspects = check()["suspects"]
    write_data(Path("squares"), FAULTS | {"2.png": None})
    assert fix(suspects) == 2
    assert "train/2.png is missing or has changed" in capsys.readouterr().err


def test_classes_that_only_one_side_has_are_not_suspected(check):
    write_model(Path("other"), ["red", "dog"])
    result = check("--data squares --model_dir other")
    assert {one["class"] for one in result["suspects"]} == {"red"}
    assert not any(one["suggested_class"] not in ("red", None) for one in result["suspects"])
    assert any(ODD in note for note in result["notes"])
    assert (
        faults_in(check(f"--data squares --model_dir other --rename '{ODD}=dog'")["suspects"])
        == FAULTS
    )


def test_each_source_has_its_page_and_its_own_classes(check):
    for file in write_data(Path("reds"), {}).glob("*.json"):
        content = json.loads(file.read_text())
        content["annotations"] = [one for one in content["annotations"] if one["category_id"] == 1]
        file.write_text(json.dumps(content))
    result = check("--data squares --data reds --model_dir model")
    assert len(result["suspects"]) == 4 and len(set(result["pages"])) == 2


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--split val", "Add --weights"),
        ("--model_dir model --output_dir squares/out", "inside the data's folder"),
        ("--model_dir cats", "no class of the model matches"),
    ],
)
def test_mistakes_are_refused(check, capsys, words, message):
    write_model(Path("cats"), ["cat", "dog"])
    assert main(["check-data", "--data", "squares", *words.split()]) == 2
    assert message in capsys.readouterr().err


def ranked(objects, detections):
    return find_suspects(objects, detections, np.ones(2, bool), np.zeros(len(objects), bool))


def test_a_habit_of_one_class_does_not_hide_the_faults_of_an_unsure_one():
    """A third of class 0 is unlabelled in every image, and class 1 never scores over 0.25."""
    rng, boxes = np.random.default_rng(0), np.arange(12)[:, None] * [50, 0, 50, 0] + [0, 0, 40, 40]
    labels, objects, detections = [0] * 9 + [1] * 3, [], []
    for image in range(60):
        is_labelled = np.append(rng.random(9) > 1 / 3, [image >= 8, True, False])
        objects.append(Objects.of(boxes, labels).select(is_labelled))
        scores = np.append(
            rng.uniform(0.7, 0.95, 9), rng.uniform([0.15, 0.15, 0.03], [0.25, 0.25, 0.06])
        )
        detections.append(found(boxes + rng.normal(0, 1, (12, 4)), scores, labels))
    first = ranked(objects, detections)[:20]
    assert {one.image for one in first if one.label == 1} == set(range(8))
    assert any(one.label == 0 for one in first)


def test_crowds_and_what_lies_in_them_are_not_suspected():
    boxes = [[0, 0, 20, 20], [50, 0, 70, 20]]
    complete, detections = Objects.of(boxes, [0, 0]), [found(boxes, [0.9, 0.9], [0, 0])] * 9
    crowded = Objects.of([boxes[0], [40, 0, 140, 90]], [0, 0])
    assert ranked([crowded, *[complete] * 8], detections)
    crowded = replace(crowded, crowd=np.array([False, True]))
    assert not ranked([crowded, *[complete] * 8], detections)
    assert not ranked([complete], [found([], [], [])])


@pytest.mark.slow
def test_it_says_which_images_the_weights_were_trained_on(check, tmp_path):
    project = Project(tmp_path)
    project.train("epoch=1")
    for flag in ("-o weights=", "--weights "):
        result = check(f"--data data {flag}{project.folder()}")
        assert result["trained_on"] == result["splits"]["train"]["images"] < result["checked"]
        note = f"trained on {result['trained_on']} of these"
        assert note in str(result["notes"]) and note in Path(*result["pages"]).read_text()


@pytest.mark.slow
def test_from_the_page_in_a_browser_to_the_corrected_copy(check, tmp_path):
    result = check()
    kinds = [one["kind"] for one in result["suspects"]]
    with chromium(tmp_path / "profile") as browser:
        downloads = {"behavior": "allow", "downloadPath": str(tmp_path)}
        browser.execute_cdp_cmd("Browser.setDownloadBehavior", downloads)
        browser.get(Path(*result["pages"]).as_uri())

        def every(selector):
            return browser.find_elements("css selector", selector)

        def shown():
            return [one.get_attribute("class").split() for one in every("article:not([hidden])")]

        def press(*keys):
            ActionChains(browser).send_keys(*keys).perform()

        assert (
            not every("b")
            and every("article.overlooked strong")[0].get_attribute("textContent") == ODD
        )
        press("a", "r", "r", "u", "a", Keys.LEFT, Keys.RIGHT, "a")
        choices = ["accepted", "rejected", "accepted", "accepted"]
        browser.refresh()
        assert shown() == [list(pair) for pair in zip(kinds, choices, strict=True)]

        Select(*every("#class")).select_by_value(NAMES[1])
        assert sorted(kind for kind, _ in shown()) == ["overlooked", "spurious", "swapped"]
        Select(*every("#kind")).select_by_value("swapped")
        assert [kind for kind, _ in shown()] == ["swapped"]
        every("#save")[0].click()
        WebDriverWait(browser, 60).until(lambda _: Path("squares_choices.json").exists())
        _, *words = shlex.split(every("#next code")[0].text)
        assert not browser.execute_script("return performance.getEntriesByType('resource')")
        assert not browser.get_log("browser")
    assert main(words) == 0
    left = check("--data squares_fixed --model_dir model")["suspects"]
    assert [one["kind"] for one in left] == [kinds[1]]
