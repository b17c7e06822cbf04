"""A run's folder: the user's files and secrets are protected, and it may be moved."""

import logging
import shutil

import pytest

from ppdet_lite.cli import main
from ppdet_lite.config import load_config
from ppdet_lite.engine import Callback, Trainer
from ppdet_lite.errors import CheckpointError
from tests.engine.project import At, same_weights

REPORTS = ("plot_results=true", "eval_report=true")


def put(project, name, content=b"mine: 1\n"):
    project.folder().mkdir(parents=True, exist_ok=True)
    (project.folder() / name).write_bytes(content)
    return project.folder() / name


@pytest.mark.parametrize("overwrite", [False, True])
@pytest.mark.parametrize("name", ["config.yml", "results.png", "metrics.jsonl", "eval_report.json"])
def test_a_users_file_is_not_replaced(project, name, overwrite):
    file = put(project, name)
    with pytest.raises(CheckpointError, match=name):
        project.train(*REPORTS, "epoch=1", validate=True, overwrite=overwrite)
    assert file.read_bytes() == b"mine: 1\n" and not project.checkpoints()


def test_only_our_own_half_written_files_are_removed(project):
    kept = [put(project, name) for name in ("video.mp4.partial", "mine.pdparams.partial")]
    ours = [put(project, name) for name in ("config.yml.123.partial", "step_3.pdema.partial")]
    project.train("epoch=1")
    assert [file.exists() for file in kept + ours] == [True, True, False, False]


def test_overwrite_removes_the_earlier_run_but_not_the_users_files(project):
    project.train("epoch=1")
    put(project, "config.yml", b"edited: true\n")
    put(project, "results.png")
    put(project, "steer.yml", b"learning_rate: 0.5\n")
    project.train("epoch=1", overwrite=True)
    kept = {file.name for file in project.folder().glob("replaced_*/*")}
    assert kept == {"config.yml", "steer.yml"} and (project.folder() / "results.png").exists()
    assert "architecture" in (project.folder() / "config.yml").read_text()


def test_a_run_resumes_from_its_edited_config_which_stays_as_it_is(project):
    project.train("epoch=1")
    file = project.folder() / "config.yml"
    edited = "# longer\n" + file.read_text().replace("\nepoch: 1\n", "\nepoch: 2\n")
    file.write_text(edited)
    assert main(["train", "-c", str(file), "-r", "auto"]) == 0
    assert "Resuming from" in project.log() and project.rows()[-1]["step"] == 7
    assert file.read_text() == edited


@pytest.mark.slow
def test_a_run_copied_without_hidden_files_resumes_and_can_be_replaced(project):
    project.train("plot_results=true", "epoch=1", run="first")
    shutil.copytree(project.folder("first"), project.folder(), ignore=shutil.ignore_patterns(".*"))
    assert project.train("plot_results=true", "epoch=2", resume="auto").step == 8
    assert "\nepoch: 2\n" in (project.folder() / "config.yml").read_text()
    project.train("plot_results=true", "epoch=1", overwrite=True)
    assert not list(project.folder().glob("replaced_*"))


def test_weights_that_another_program_left_are_moved_not_replaced(project):
    project.interrupt(2)
    put(project, "model_final.pdparams")
    project.train(resume="auto")
    assert (project.folder() / "superseded_1/model_final.pdparams").read_bytes() == b"mine: 1\n"


@pytest.mark.slow
@pytest.mark.parametrize("hook", ["on_step_begin", "on_step_end", "on_eval_end", "on_epoch_end"])
def test_a_renamed_folder_is_made_again_with_its_best_model_and_records(project, hook):
    rename = At(8, lambda run, _: run.folder.rename(project.root / "renamed"), hook)
    project.train("best_metric=mine", scores=[0.9, 0.1, 0.2], callbacks=[rename])
    project.train(run="uninterrupted")
    assert same_weights(project.weights(), project.weights(run="uninterrupted"))
    best = project.weights("best_model.pdparams")
    assert same_weights(best, project.weights("0.pdparams", "uninterrupted"))
    assert [row["step"] for row in project.rows("train")] == [1, 3, 5, 7, 9, 11]
    assert f"was moved to {project.root / 'renamed'}" in project.log()
    assert (project.folder() / "config.yml").exists()


@pytest.mark.slow
def test_a_deleted_folder_is_made_again_and_locked_and_gets_a_checkpoint_at_once(project):
    def look(run, state):
        assert project.checkpoints() == ["step_6"]
        with pytest.raises(CheckpointError, match="Another run"):
            project.train(overwrite=True)

    delete = At(5, lambda run, _: shutil.rmtree(run.folder.parent))
    project.train("best_metric=mine", scores=[0.9, 0.1, 0.2], callbacks=[delete, At(7, look)])
    assert same_weights(project.weights("best_model.pdparams"), project.weights())


@pytest.mark.slow
def test_a_run_whose_folder_another_has_taken_saves_where_its_own_went(project):
    def displace(run, state):
        run.folder.rename(project.root / "renamed")
        project.train("epoch=1", "seed=1")

    with pytest.raises(CheckpointError, match=r"saved in \S+renamed"):
        project.train(callbacks=[At(2, displace, "on_step_begin")])
    assert project.checkpoints() == ["model_final"]
    assert project.train(resume=project.root / "renamed", run="again").step == 12
    assert "step 3" in project.log("again")


def test_no_record_and_no_log_line_holds_a_secret(project, capsys):
    url = "https://ann:hunter2@example.invalid/w.pdparams?X-Amz-Signature=s3cr3t"

    class Leaky(Callback):
        def on_train_begin(self, state):
            log = logging.getLogger("ppdet_lite.engine")
            log.warning("Cannot reach %s", url, exc_info=OSError(url))

    options = [f"pretrain_weights={url}", f"TestDataset={{name: ImageFolder, image_dir: '{url}'}}"]
    options += ["use_vdl=true", "use_tensorboard=true", "epoch=1"]
    trainer = Trainer(load_config(project.config_file, options))
    trainer.register_callbacks([Leaky()])
    trainer.train()
    texts = {file.name: file.read_bytes() for file in project.folder().iterdir()}
    texts["console"] = capsys.readouterr().out.encode()
    assert [name for name, text in texts.items() if b"hunter2" in text or b"s3cr3t" in text] == []
    assert all(b"example.invalid" in texts[name] for name in ("config.yml", "train.log"))
