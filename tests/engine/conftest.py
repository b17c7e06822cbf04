import pytest

from tests.engine.project import Project


@pytest.fixture
def project(tmp_path, monkeypatch):
    """The toy detector's config and data, in the working folder."""
    monkeypatch.chdir(tmp_path)
    return Project(tmp_path)
