import pytest

from tests.classification.colours import write_classes


@pytest.fixture(scope="session")
def colours(tmp_path_factory):
    root = tmp_path_factory.mktemp("colours")
    write_classes(root / "train", 8)
    write_classes(root / "val", 2)
    return root


@pytest.fixture(autouse=True)
def _in_own_folder(tmp_path, monkeypatch):
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
