import shlex
import sys

import pytest

from tests.engine.launching import namespace, run
from tests.engine.project import same_weights


@pytest.mark.slow
def test_kills_at_seeded_moments_lose_nothing(tmp_path):
    flags = ["--kills", "6", "--kinds", "boxes", "moco"]
    finished = run([sys.executable, "-m", "benchmarks.kills", *flags], tmp_path)
    assert (finished.status, finished.orphans) == (0, []), finished.ending
    assert "6 kills" in finished.output


@pytest.mark.slow
def test_a_full_disk_ends_the_run_plainly_and_it_resumes_exactly(project):
    options = ("Toy.width=64", "epoch=8", "use_vdl=true")
    train = shlex.join([*project.command("train", *options, run="small"), "--eval"])
    script = f"""
        mkdir small && mount -t tmpfs -o size=1m tmpfs small || exit 1
        {train}; status=$?
        cp -r small output; exit $status
    """
    finished = run([*namespace("-m"), "bash", "-c", script], project.root)
    assert finished.status == 2, finished.ending
    assert "No space left on device. Earlier checkpoints are" in finished.output
    assert "Traceback" not in finished.output
    assert "best_model" in project.checkpoints()

    project.train(*options, resume="auto", validate=True)
    project.train(*options, run="uninterrupted", validate=True)
    assert "Resuming from" in project.log() and "damaged" not in project.log()
    for name in ("model_final.pdparams", "best_model.pdparams"):
        assert same_weights(project.weights(name), project.weights(name, "uninterrupted"))
