import re

import paddle
import pytest

from ppdet_lite.errors import DataError, TrainingError
from ppdet_lite.weights import model_arrays
from tests.engine import toy
from tests.engine.faults import SpoilImages
from tests.engine.project import At, same_weights


def test_a_nonfinite_step_changes_nothing_and_names_the_term_and_the_images(project):
    seen = {}

    def note(run, state):
        seen[state.step] = model_arrays(run.model), run.ema.weights(run.model), state

    state = project.train(callbacks=[SpoilImages(2), *(At(step, note) for step in (2, 3, 4))])
    assert (state.step, state.skipped_steps) == (12, 1)
    assert same_weights(seen[2][0], seen[3][0]) and same_weights(seen[2][1], seen[3][1])
    assert seen[3][2].learning_rate == seen[4][2].learning_rate
    warning = re.search(r"Skipped step 3: not finite: loss_box, .*Its images: (.*)", project.log())
    assert warning[1].split(", ") == [str(path) for path in seen[3][2].batches[0].paths]


def test_nonfinite_gradients_alone_skip_the_step(project):
    def poison(run, state):
        hook = run.model.box_head.weight.register_hook(lambda gradient: gradient * float("inf"))
        hooks.append(hook)

    hooks = []
    cure = At(3, lambda *_: hooks.pop().remove())
    assert project.train(callbacks=[At(2, poison), cure]).skipped_steps == 1
    assert "Skipped step 3: not finite: gradients" in project.log()


def test_a_divergence_stops_the_run_with_advice_and_replaces_no_good_checkpoint(project):
    def explode(run, state):
        run.model.box_head.weight.set_value(paddle.full_like(run.model.box_head.weight, 3e38))

    with pytest.raises(TrainingError, match=r"10 steps in a row.*Lower LearningRate.base_lr"):
        project.train("keep_last=1", "epoch=5", callbacks=[At(5, explode)])
    assert project.checkpoints() == ["0"]
    assert project.train("epoch=5", resume="auto").skipped_steps == 0


def test_nonfinite_weights_are_never_saved(project):
    def spoil(run, state):
        bias = run.model.box_head.bias
        bias.set_value(bias * float("nan"))

    with pytest.raises(TrainingError, match=r"box_head.bias' is no longer finite"):
        project.train(callbacks=[At(8, spoil)])
    assert project.checkpoints() == ["0"]


@pytest.mark.parametrize(
    ("batch", "advice"),
    [(4, "TrainReader.batch_size=2 accumulate_steps=2"), (1, "smaller images")],
)
def test_running_out_of_memory_says_what_to_try(project, monkeypatch, batch, advice):
    def exhaust(self, batch):
        raise MemoryError("ResourceExhaustedError: Out of memory error on GPU 0.")

    monkeypatch.setattr(toy.Toy, "loss", exhaust)
    with pytest.raises(TrainingError, match=f"Out of memory with a batch of {batch}.*{advice}"):
        project.train(f"TrainReader.batch_size={batch}")


def cut_short(path):
    path.write_bytes(path.read_bytes()[:1500])


@pytest.mark.parametrize("workers", [0, 2])
def test_a_bad_image_is_named_once_and_skipped(project, workers):
    cut_short(project.data / "train_3.png")
    assert project.train(f"worker_num={workers}").step == 12
    assert len(re.findall(r"Skipping an image: .*train_3\.png", project.log())) == 1


def test_too_many_bad_images_stop_the_run_which_then_resumes_with_no_gap(project):
    def damage(run, state):
        for number in (3, 4, 5):
            cut_short(project.data / f"train_{number}.png")

    with pytest.raises(DataError, match=r"of 16 training images.*max_bad_image_share"):
        project.train("log_iter=1", callbacks=[At(0, damage, "on_train_begin")])
    toy.write_split(project.data, "train", 16)
    project.train("log_iter=1", resume="auto")
    assert [row["step"] for row in project.rows()] == list(range(1, 13))


def test_a_bad_image_in_evaluation_is_an_error_that_loses_no_work(project):
    damage = At(1, lambda *_: cut_short(project.data / "val_2.png"))
    with pytest.raises(DataError, match=r"val_2\.png"):
        project.train(validate=True, callbacks=[damage])
    assert project.checkpoints() == ["step_4"]
    with pytest.raises(DataError, match=r"val_2\.png.*Evaluation would stop at it"):
        project.train(validate=True, run="later")
