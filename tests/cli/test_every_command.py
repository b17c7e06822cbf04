"""Behaviour that all commands share."""

import io
import logging
import os
import signal
import sys

import pytest

from ppdet_lite.cli import _parse, main
from ppdet_lite.cli.options import config_from
from ppdet_lite.logs import package_log
from ppdet_lite.tables import format_table
from tests.runtime.commands import start


@pytest.mark.parametrize(
    "line",
    [
        "fix-labels --data first --data second",
        "train -c shapes --name=first --name=second",
        "config -c first --config second",
        "eval -c shapes --output_eval first --output_eval second",
        "infer -c shapes --infer_dir first --image_dir second",
    ],
)
def test_a_second_value_for_a_flag_is_refused(capsys, line):
    assert main(line.split()) == 2
    assert "'first' and 'second'" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("trian", "There is no command 'trian'. Did you mean 'train'?"),
        ("train --batch-size=4", "train has no flag --batch-size. Did you mean '--batch'?"),
        ("infer -c shapes photo.jpg", "'photo.jpg' follows no flag"),
        (
            "predict --image_file photo.jpg",
            "required: --model_dir. See `ppdet-lite predict --help`",
        ),
    ],
)
def test_a_wrong_command_line_gets_one_line(capsys, line, message):
    with pytest.raises(SystemExit, match="2"):
        main(line.split())
    [printed] = capsys.readouterr().err.splitlines()
    assert printed.startswith("Error: ") and message in printed


def test_no_command_lists_the_commands(capsys):
    with pytest.raises(SystemExit, match="0"):
        main([])
    assert "Prepare data:" in capsys.readouterr().out


@pytest.mark.parametrize("line", ["infer", "track", "serve --port 0", "check-data --data ."])
def test_an_export_and_weights_together_are_refused(capsys, line):
    assert main([*line.split(), "--model_dir", "export", "--weights", "other"]) == 2
    assert "--model_dir has weights of its own" in capsys.readouterr().err


@pytest.mark.parametrize("line", ["infer", "track", "serve", "check-data --data ."])
def test_batch_is_that_of_prediction_in_the_commands_that_predict(line):
    config = config_from(_parse([*line.split(), "-c", "shapes", "--batch", "7"]))
    assert config.TestReader.batch_size == 7 != config.TrainReader.batch_size


def test_only_a_terminal_gets_the_log_without_its_prefix(capsys, monkeypatch):
    for on_terminal in (False, True):
        monkeypatch.setattr(sys.stdout, "isatty", lambda: on_terminal)  # noqa: B023
        with package_log(command=True):
            logging.getLogger("ppdet_lite.x").warning("Careful.")
    piped, shown = capsys.readouterr().out.splitlines()
    assert piped.endswith("] ppdet_lite.x WARNING: Careful.") and shown == "Warning: Careful."


def test_overrides_and_the_same_value_may_be_repeated(capsys):
    assert (
        main(["config", "-c", "shapes", "-o", "epoch=771", "-c", "shapes", "-o", "seed=772"]) == 0
    )
    printed = capsys.readouterr().out
    assert "771" in printed and "772" in printed


@pytest.mark.slow
def test_check_data_into_a_closed_pipe_has_no_traceback(project, tmp_path):
    reader, writer = os.pipe()
    os.close(reader)
    with os.fdopen(writer) as stdout:
        process = start("check-data", "--data", project.data, stdout=stdout, cwd=tmp_path)
    assert (process.communicate()[1], process.returncode) == ("", 0)


def test_text_that_stdout_cannot_encode_is_escaped(monkeypatch):
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(printed := io.BytesIO(), "ascii"))
    assert main(["config", "-c", "shapes", "-o", "class_names=[猫]"]) == 0
    assert rb"\u732b" in printed.getvalue()


def test_a_table_shows_any_text_uncut_on_one_line(monkeypatch):
    monkeypatch.setenv("COLUMNS", "20")
    monkeypatch.setenv("FORCE_COLOR", "1")
    long = "[bold]:cat: " + "word " * 40 + "[/]"
    lines = format_table([(long, 1), ("猫\n猫", 200)]).splitlines()
    assert lines == [f"{long}    1", "猫 猫" + " " * (len(long) - 3) + "200"]


def test_a_printed_error_holds_no_secret(capsys):
    url = "https://user:hunter2@127.0.0.1/a.yml?token=hunter2"
    assert main(["config", "-c", url]) == 2
    with pytest.raises(SystemExit):
        main(["config", "--unknown", url])
    errors = capsys.readouterr().err
    assert "127.0.0.1" in errors and "hunter2" not in errors


def test_signal_handlers_streams_and_logging_are_restored():
    def state():
        logger = logging.getLogger("ppdet_lite")
        signals = [signal.getsignal(n) for n in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)]
        return signals, sys.stdout, sys.stderr, logger.level, logger.propagate, [*logger.handlers]

    before = state()
    assert main(["config", "-c", "shapes"]) == 0
    assert state() == before
