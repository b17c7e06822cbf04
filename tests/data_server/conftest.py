import pytest

from ppdet_lite.loader import client
from ppdet_lite.redaction import TOKEN_VARIABLE
from tests.loader.scenes import write_dataset


@pytest.fixture
def dataset(tmp_path):
    return write_dataset(tmp_path / "data")


@pytest.fixture(autouse=True)
def _no_token_and_no_pause(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv(TOKEN_VARIABLE, raising=False)
    monkeypatch.setattr(client, "MIN_PAUSE_SECONDS", 0.0)
