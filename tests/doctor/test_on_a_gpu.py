"""`make test-gpu`: one test for each row of `ppdet-lite doctor --gpu`."""

import sys

import pytest

from ppdet_lite.doctor.checks import all_checks
from tests.engine.launching import on_loopback, run
from tests.needs import require

NEEDS = {"export/onnx": ("paddle3", "onnx_gpu"), "ranks": ("gpus",)}
PROGRAM = """
import sys
from ppdet_lite.doctor.checks import select_checks
from ppdet_lite.doctor.runner import run_check
row = run_check(select_checks(sys.argv[1:])[-1], "gpu")
print(row.output, row.outcome)
sys.exit(row.outcome.status != "ok")
"""


@pytest.mark.gpu
@pytest.mark.parametrize("name", [check.name for check in all_checks()])
def test_a_check_of_the_doctor_passes(name, tmp_path):
    require(*NEEDS.get(name, ()))
    command = [sys.executable, "-c", PROGRAM, name]
    finished = run(on_loopback(command) if name == "ranks" else command, tmp_path)
    assert (finished.status, finished.orphans) == (0, []), finished.ending
