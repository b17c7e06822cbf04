import pytest

from tests.engine.conftest import project
from tests.keypoints.figures import write_figures

__all__ = ["project"]


@pytest.fixture
def figures(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return write_figures(tmp_path / "figures")
