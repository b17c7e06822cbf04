import pytest

from ppdet_lite import compat
from tests.data.scenes import write_dataset


@pytest.fixture
def dataset(tmp_path):
    return write_dataset(tmp_path)


@pytest.fixture(autouse=True)
def three_cores(monkeypatch):
    monkeypatch.setattr(compat, "usable_cores", lambda: 3)
