import numpy as np
import paddle
import pytest
from PIL import Image

from ppdet_lite.errors import DataError
from ppdet_lite.loader import EvalReader, device
from ppdet_lite.transforms import NormalizeImage
from tests.loader.scenes import ids


@pytest.fixture(params=["simulated", pytest.param("gpu", marks=pytest.mark.gpu)])
def accelerator(request, monkeypatch):
    """Either a GPU, or the code for one with its copies made on the CPU."""
    before = paddle.get_device()
    paddle.set_device("gpu" if request.param == "gpu" else "cpu")
    if request.param == "simulated":
        monkeypatch.setattr(device, "_is_on_cpu", lambda: False)
    yield
    paddle.set_device(before)


def test_the_device_normalises_and_pads_as_the_host_does(dataset, accelerator):
    Image.new("RGB", (140, 70), "teal").save(dataset[1].path)
    reader = EvalReader([NormalizeImage()], batch_size=4)
    for number, batch in enumerate(reader(dataset, 0)):
        host = reader.pipeline(list(dataset)[4 * number : 4 * number + 4])
        np.testing.assert_array_equal(batch.images.image.numpy(), host.image())
        np.testing.assert_array_equal(batch.targets.boxes.numpy(), host.boxes)
    assert number == 2


def test_pixels_cross_as_bytes_one_batch_ahead(dataset, accelerator, monkeypatch):
    copies, start_copy = [], device._start_copy
    monkeypatch.setattr(device, "_start_copy", lambda a: copies.append(a) or start_copy(a))
    next(iter(EvalReader([NormalizeImage()])(dataset, 0)))
    assert [array.dtype for array in copies if array.size > 1000] == [np.uint8] * 2


def test_an_error_waits_its_turn(dataset, accelerator):
    dataset[1].path.write_bytes(b"")
    batches = iter(EvalReader()(dataset, 0))
    assert ids([next(batches)]) == [(1,)]
    with pytest.raises(DataError, match=r"2\.jpg"):
        next(batches)
