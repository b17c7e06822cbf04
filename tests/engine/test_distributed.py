import json
import pickle
import re

import numpy as np
import pytest

from tests.engine import toy
from tests.engine.launching import launcher, on_loopback, on_two_ranks, run
from tests.engine.project import PLAIN, Project, same_weights

OPTIONS = ("TrainReader.batch_size=2", "snapshot_steps=2", "epoch=4")


def train(project, *options, flags=(), name="output"):
    command = project.command("train", *OPTIONS, *options, run=name)
    return on_two_ranks([*command, "--eval", *flags], project.root)


def train_and_end_at_the_worst_moment(project, *options, flags=(), name):
    python, script, *arguments = project.command("train", *OPTIONS, *options, run=name)
    command = [python, script, "--import", "tests.engine.exit_order", *arguments]
    return on_two_ranks([*command, "--eval", *flags], project.root)


def raw_weights(project, rank, name):
    return pickle.loads((project.folder(name) / f"rank{rank}.pickle").read_bytes())


@pytest.fixture(scope="module")
def uninterrupted(tmp_path_factory):
    """A finished run on two ranks. So many images are empty that a rank often has no boxes."""
    project = Project(tmp_path_factory.mktemp("ranks"))
    toy.write_split(project.data, "train", 16, empty=range(4, 12))
    finished = train_and_end_at_the_worst_moment(
        project, "callbacks=[SaveEachRank]", name="uninterrupted"
    )
    assert (finished.status, finished.orphans) == (0, []), finished.ending
    return project


@pytest.mark.slow
def test_the_ranks_end_with_equal_weights(uninterrupted):
    assert same_weights(*(raw_weights(uninterrupted, rank, "uninterrupted") for rank in (0, 1)))
    assert "4 images a step, 2 ranks" in uninterrupted.log("uninterrupted")


@pytest.mark.slow
def test_fleet_trains_as_data_parallel_does_and_log_ranks_chooses_who_logs(uninterrupted):
    options = ("callbacks=[SaveEachRank]", "log_ranks=1")
    finished = train_and_end_at_the_worst_moment(
        uninterrupted, *options, flags=["--fleet"], name="fleet"
    )
    assert finished.status == 0, finished.ending
    assert "Epoch: [0]" in (uninterrupted.root / "log" / "workerlog.1").read_text()
    assert "Epoch: [0]" not in uninterrupted.log("fleet")
    assert same_weights(*(raw_weights(uninterrupted, rank, "fleet") for rank in (0, 1)))
    assert same_weights(
        uninterrupted.weights(run="fleet"), uninterrupted.weights(run="uninterrupted")
    )


@pytest.mark.slow
def test_two_ranks_give_the_ap_of_one_on_an_odd_number_of_images(uninterrupted):
    weights = uninterrupted.folder("uninterrupted") / "model_final"
    trainer = uninterrupted.trainer(f"output_eval={uninterrupted.root / 'one'}", mode="eval")
    trainer.load_weights(weights)
    alone = trainer.evaluate()
    in_training = uninterrupted.rows("eval", "uninterrupted")[-1]
    assert alone["bbox_ap50"] > 0
    assert {name: in_training[name] for name in ("bbox_ap", "bbox_ap50")} == {
        name: alone[name] for name in ("bbox_ap", "bbox_ap50")
    }

    command = uninterrupted.command("eval", f"weights={weights}", "output_eval=two")
    finished = on_two_ranks(command, uninterrupted.root)
    assert finished.status == 0, finished.ending
    one, two = (
        json.loads((uninterrupted.root / n / "bbox.json").read_text()) for n in ("one", "two")
    )
    assert [record["image_id"] for record in two] == list(range(1, 8))
    np.testing.assert_allclose([r["bbox"] for r in two], [r["bbox"] for r in one], atol=1e-4)


@pytest.mark.slow
def test_two_ranks_resume_exactly_after_sigterm_and_sigkill(uninterrupted):
    terminate = "callbacks=[SendSignal: {step: 4, launcher: true}]"
    stopped = train(uninterrupted, terminate, name="broken")
    assert stopped.status != 0 and not stopped.orphans
    log = (uninterrupted.root / "log/workerlog.0").read_text()
    command = re.search(r"To (?:go on|resume):\n(.*)", log)
    assert "paddle.distributed.launch" in command[1] and command[1].endswith("-r auto")

    kill = "callbacks=[SendSignal: {step: 13, rank: 1, which: SIGKILL}]"
    killed = train(uninterrupted, "worker_num=2", kill, flags=["-r", "auto"], name="broken")
    assert killed.status != 0 and not killed.orphans
    assert "model_final" not in uninterrupted.checkpoints("broken")

    finished = train(uninterrupted, "worker_num=1", flags=["-r", "auto"], name="broken")
    assert (finished.status, finished.orphans) == (0, []), finished.ending
    expected, actual = (
        uninterrupted.folder(n) / "model_final.pdparams" for n in ("uninterrupted", "broken")
    )
    assert actual.read_bytes() == expected.read_bytes()


@pytest.mark.slow
def test_one_ranks_nan_skips_the_step_on_both_and_its_error_ends_both(uninterrupted):
    faults = "[SpoilImages: {step: 1, rank: 1}, Fail: {step: 3, rank: 1}, SaveEachRank]"
    finished = train(uninterrupted, f"callbacks={faults}", name="failing")
    assert finished.status != 0 and not finished.orphans
    assert "the disk is on fire" in finished.output
    warning = re.search(
        r"Skipped step 2: not finite: .*Its images: (.*)", uninterrupted.log("failing")
    )
    assert len(warning[1].split(", ")) == 2
    assert "step_3" in uninterrupted.checkpoints("failing")
    for rank in (0, 1):
        assert all(
            np.isfinite(a).all() for a in raw_weights(uninterrupted, rank, "failing").values()
        )


@pytest.mark.slow
def test_callbacks_act_on_all_ranks_together(uninterrupted):
    uninterrupted.folder("steered").mkdir(parents=True)
    (uninterrupted.folder("steered") / "steer.yml").write_text("learning_rate: 0.02")
    options = ["use_vdl=true", "picture_iter=3", "watchdog_minutes=5", "print_flops=true"]
    options += ["patience=1", "min_delta=1", "pruning={sparsity: 0.5, end_epoch: 1}"]
    options += [f"mirror=file://{uninterrupted.root / 'copy'}", "callbacks=[SaveEachRank]"]
    finished = train_and_end_at_the_worst_moment(uninterrupted, *options, name="steered")
    assert finished.status == 0, finished.ending
    weights = [raw_weights(uninterrupted, rank, "steered") for rank in (0, 1)]
    assert same_weights(*weights) and (weights[1]["box_head.weight"] == 0).mean() == 0.5
    assert {row["learning_rate"] for row in uninterrupted.rows("train", "steered")} == {0.02}
    assert [row["step"] for row in uninterrupted.rows("eval", "copy")] == [4, 8]


@pytest.mark.slow
def test_one_rank_resumes_from_two_and_says_that_it_is_not_exact(uninterrupted, caplog):
    state = uninterrupted.train(
        *OPTIONS, run="alone", resume=uninterrupted.folder("uninterrupted") / "1"
    )
    assert (state.outcome, state.step) == ("finished", 8 + 2 * 8)
    assert "world_size from 2 to 1" in caplog.text and "no longer exact" in caplog.text


@pytest.mark.slow
def test_two_nodes_give_the_update_of_one_rank_with_the_whole_batch(project):
    command = project.command("train", *PLAIN, "TrainReader.batch_size=2", run="nodes")
    meeting = ["--master", "127.0.0.1:29611", "--nnodes", "2", "--nproc_per_node", "1"]
    nodes = [launcher(command, *meeting, "--rank", n, "--log_dir", f"log{n}") for n in "01"]
    finished = run(on_loopback(*nodes), project.root)
    assert finished.status == 0, finished.ending
    project.train(*PLAIN, run="alone")
    for name, array in project.weights(run="alone").items():
        np.testing.assert_allclose(project.weights(run="nodes")[name], array, atol=1e-6)
    for ours, theirs in zip(project.rows(run="nodes"), project.rows(run="alone"), strict=True):
        assert ours["loss"] == pytest.approx(theirs["loss"], rel=1e-4)
