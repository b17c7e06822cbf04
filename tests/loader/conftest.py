import paddle
import pytest

from ppdet_lite import machine
from ppdet_lite.loader import device
from tests.loader.scenes import write_dataset


@pytest.fixture
def dataset(tmp_path):
    return write_dataset(tmp_path)


@pytest.fixture(autouse=True)
def three_cores(monkeypatch):
    monkeypatch.setattr(machine, "usable_cores", lambda: 3)


@pytest.fixture(params=["simulated", pytest.param("gpu", marks=pytest.mark.gpu)])
def accelerator(request, monkeypatch):
    """Either a GPU, or the code for one with its copies made on the CPU."""
    before = paddle.get_device()
    paddle.set_device("gpu" if request.param == "gpu" else "cpu")
    if request.param == "simulated":
        monkeypatch.setattr(device, "_is_on_cpu", lambda: False)
    yield
    paddle.set_device(before)
