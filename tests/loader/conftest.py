import pytest

from ppdet_lite import machine
from tests.loader.scenes import write_dataset


@pytest.fixture
def dataset(tmp_path):
    return write_dataset(tmp_path)


@pytest.fixture(autouse=True)
def three_cores(monkeypatch):
    monkeypatch.setattr(machine, "usable_cores", lambda: 3)
