"""What `main` does for all commands alike."""

import logging
import os
import signal
import sys

import pytest

from ppdet_lite.cli import main
from tests.runtime.commands import start


@pytest.mark.parametrize(
    "line",
    [
        "check-data --data first --data second",
        "train -c shapes --data=first --data=second",
        "config -c first --config second",
        "eval -c shapes --output_eval first --output_eval second",
        "infer -c shapes --infer_dir first --image_dir second",
    ],
)
def test_a_second_value_for_a_flag_is_refused(capsys, line):
    assert main(line.split()) == 2
    assert "'first' and 'second'" in capsys.readouterr().err


def test_overrides_and_the_same_value_may_be_repeated(capsys):
    assert (
        main(["config", "-c", "shapes", "-o", "epoch=771", "-c", "shapes", "-o", "seed=772"]) == 0
    )
    printed = capsys.readouterr().out
    assert "771" in printed and "772" in printed


def test_check_data_into_a_closed_pipe_has_no_traceback(project, tmp_path):
    reader, writer = os.pipe()
    os.close(reader)
    with os.fdopen(writer) as stdout:
        process = start("check-data", "--data", project.data, stdout=stdout, cwd=tmp_path)
    assert (process.communicate()[1], process.returncode) == ("", 0)


def test_a_printed_error_holds_no_secret(capsys):
    url = "https://user:hunter2@127.0.0.1/a.yml?token=hunter2"
    assert main(["config", "-c", url]) == 2
    with pytest.raises(SystemExit):
        main(["config", "--unknown", url])
    complaints = capsys.readouterr().err
    assert "127.0.0.1" in complaints and "hunter2" not in complaints


def test_the_process_is_left_as_it_was_found():
    def state():
        logger = logging.getLogger("ppdet_lite")
        signals = [signal.getsignal(n) for n in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)]
        return signals, sys.stdout, sys.stderr, logger.level, logger.propagate, [*logger.handlers]

    before = state()
    assert main(["config", "-c", "shapes"]) == 0
    assert state() == before
