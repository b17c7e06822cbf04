import pytest

from ppdet_lite.cli import main
from tests.runtime.patches import write_export


@pytest.fixture
def track(tmp_path, monkeypatch):
    """Runs the command in an empty folder, with an export in `model`."""
    monkeypatch.chdir(tmp_path)
    write_export(tmp_path / "model")
    return lambda flags: main(["track", *flags.split()])
