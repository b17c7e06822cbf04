import pytest

from ppdet_lite.runtime import Predictor
from tests.engine.conftest import project
from tests.runtime.patches import write_export
from tests.serving.servers import serving

__all__ = ["project"]


@pytest.fixture(scope="package")
def model_dir(tmp_path_factory):
    return write_export(tmp_path_factory.mktemp("serving") / "cells")


@pytest.fixture
def predictor(model_dir):
    return Predictor.from_export(model_dir, batch_size=4)


@pytest.fixture(scope="package")
def url(model_dir):
    with serving(Predictor.from_export(model_dir, batch_size=4), max_body_mb=1) as address:
        yield address
