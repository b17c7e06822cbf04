import pytest

from ppdet_lite.cli import main
from ppdet_lite.runtime import Predictor
from tests.runtime.patches import write_export


@pytest.fixture
def model_dir(tmp_path):
    return write_export(tmp_path / "model")


@pytest.fixture
def predictor(model_dir):
    return Predictor.from_export(model_dir)


@pytest.fixture
def predict(model_dir, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda flags: main(["predict", "--model_dir", str(model_dir), *flags.split()])
