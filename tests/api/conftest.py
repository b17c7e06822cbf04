import pytest

import ppdet_lite
from tests.engine.conftest import project
from tests.engine.project import Project

__all__ = ["project"]


@pytest.fixture(scope="package")
def trained(tmp_path_factory):
    """The toy project, and the model that was trained on it with `data=`."""
    toy = Project(tmp_path_factory.mktemp("trained"))
    toy.model = ppdet_lite.load(toy.config_file)
    toy.best = toy.model.train(data=toy.data, epoch=6, eval_report=True)
    toy.images = sorted(toy.data.glob("val_*.png"))
    return toy


@pytest.fixture(autouse=True)
def _in_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
