"""Every command and call chooses the same weights: the user's own before any published ones."""

import json
import pickle
import shutil

import numpy as np
import pytest

import ppdet_lite
from ppdet_lite.checkpoint import read_weights
from tests.jobs.commands import command, rows, run

NO_UPDATES = ("LearningRate.base_lr=0", "epoch=1")


def add_to_config(project, line):
    project.config_file.write_text(f"{project.config_file.read_text()}{line}\n")


def box_weights(source):
    return read_weights(source).arrays["box_head.weight"]


def eval_scores(project, *options):
    assert run(project, "eval", options=options) == 0
    return [row["score"] for row in json.loads((project.root / "bbox.json").read_text())]


@pytest.mark.slow
@pytest.mark.parametrize("with_data", [False, True])
def test_the_run_comes_before_published_weights(project, with_data):
    add_to_config(project, "weights: http://127.0.0.1:9/published.pdparams")
    assert run(project, "train", "--eval", *["--data", project.data] * with_data) == 0
    best, image = project.folder() / "best_model", project.data / "val_0.png"
    expected = rows(best, image)

    assert run(project, "export") == 0
    np.testing.assert_allclose(rows("output_inference/toy", image), expected, atol=1e-3)
    flags = "--infer_img", image, "--output_dir", "seen", "--save_results"
    assert run(project, "infer", *flags) == 0
    [found] = json.loads((project.root / "seen/bbox.json").read_text())
    assert found["score"] == pytest.approx(expected[0, 4])
    np.testing.assert_array_equal(rows(project.config_file, image), expected)
    assert eval_scores(project) == eval_scores(project, f"weights={best}")


def test_a_run_that_was_stopped_uses_its_latest_weights(project):
    project.interrupt(6)
    assert eval_scores(project) == eval_scores(project, f"weights={project.folder()}/step_6")


@pytest.mark.slow
def test_a_runs_folder_resolves_to_its_weights(project):
    project.train(validate=True)
    image = project.data / "val_0.png"
    np.testing.assert_array_equal(
        rows(project.folder(), image), rows(project.folder() / "best_model", image)
    )


@pytest.mark.slow
@pytest.mark.parametrize("stated", ["", "weights: output/toy/best_model"])
def test_the_best_model_is_skipped_once_training_continues_without_validation(project, stated):
    add_to_config(project, stated)
    best, final = (f"weights={project.folder() / name}" for name in ("best_model", "model_final"))
    project.train("epoch=2", "best_metric=mine", scores=[9, 1])
    assert eval_scores(project) == eval_scores(project, best)
    project.interrupt(10, "epoch=4", resume="auto")
    assert eval_scores(project) == eval_scores(project, f"weights={project.folder()}/step_10")
    project.train("epoch=4", resume="auto")
    assert eval_scores(project) == eval_scores(project, final) != eval_scores(project, best)
    project.train("epoch=5", "best_metric=mine", resume="auto", scores=[2])
    assert eval_scores(project) == eval_scores(project, best)


@pytest.mark.slow
def test_training_starts_from_the_weights_that_the_user_names(project, capsys):
    project.train(run="first")
    first = project.folder("first") / "model_final"
    assert run(project, "train", options=[f"weights={first}", *NO_UPDATES]) == 0
    np.testing.assert_allclose(
        box_weights(project.folder() / "model_final"), box_weights(first), atol=1e-6
    )
    both = f"weights={first}", "pretrain_weights=other"
    assert run(project, "train", options=both, run="both") == 2
    assert "pretrain_weights" in capsys.readouterr().err


def test_training_ignores_the_weights_of_a_config_file(project):
    add_to_config(project, "weights: output/toy/model_final")
    assert run(project, "train", options=NO_UPDATES) == 0


@pytest.mark.slow
@pytest.mark.parametrize("name", ["eval", "export"])
@pytest.mark.parametrize("is_copy", [False, True])
def test_weights_with_a_flipped_bit_are_refused(project, capsys, name, is_copy):
    project.train("epoch=1", validate=True)
    file = project.folder() / "best_model.pdparams"
    file = shutil.copy(file, project.root) if is_copy else file
    with open(file, "r+b") as opened:  # noqa: PTH123
        content = opened.read()
        place = content.index(box_weights(file).tobytes())
        opened.seek(place)
        opened.write(bytes([content[place] ^ 1]))
    assert run(project, name, options=[f"weights={file}"]) == 2
    assert "best_model.pdparams is damaged" in capsys.readouterr().err


def test_weights_that_a_script_has_edited_and_saved_under_a_new_name_load(project):
    project.train("epoch=1")
    entries = pickle.loads((project.folder() / "model_final.pdparams").read_bytes())
    entries["box_head.bias"] = entries["box_head.bias"] + 1
    (project.root / "edited.pdparams").write_bytes(pickle.dumps(entries))
    assert ppdet_lite.load("edited.pdparams").names == ["red", "blue"]


def test_weights_hold_no_private_path_and_still_find_their_data_in_their_run(project, monkeypatch):
    private = project.root / "home" / "alice"
    data = shutil.copytree(project.data, private / "cones")
    (project.root / "work").mkdir()
    monkeypatch.chdir(project.root / "work")
    assert run(project, "train", "--data", data, options=["epoch=1"]) == 0
    for file in (*project.folder().glob("*.pdparams"), *project.folder().glob("*.pdema")):
        assert b"alice" not in file.read_bytes()
        assert str(project.root).encode() not in file.read_bytes()
    weights = f"weights={project.folder() / 'model_final'}"
    assert command("eval", "-o", weights, "worker_num=0") == 0
