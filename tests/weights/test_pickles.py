import io
import pickle
from collections import OrderedDict

import numpy as np
import pytest

from ppdet_lite.errors import WeightsError
from ppdet_lite.weights import read_pickle, write_pickle
from ppdet_lite.weights.pickles import load_pickle

VALUES = {
    "matrix": np.arange(6, dtype=np.float32).reshape(2, 3),
    "transposed": np.arange(6).reshape(2, 3).T,
    "big_endian": np.arange(3, dtype=">f4"),
    "empty": np.zeros((0, 4), bool),
    "zero_d": np.array(2.5),
    "nested": OrderedDict(a=[np.float32(0.5), np.int64(3), np.bool_(True)], b=("é", None, b"x")),
}


class Call:
    def __init__(self, function, *arguments):
        self.call = function, arguments

    def __reduce__(self):
        return self.call


def written(value):
    file = io.BytesIO()
    write_pickle(file, value)
    return file.getvalue()


def loaded(data):
    return load_pickle(io.BytesIO(data), "x.pdparams")


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
def test_every_protocol_is_read(protocol):
    back = loaded(pickle.dumps(VALUES, protocol))
    np.testing.assert_equal(back, VALUES)
    assert back["matrix"].flags.writeable
    assert back["big_endian"].dtype == np.float32


@pytest.mark.parametrize("package", [b"numpy.core", b"numpy._core"])
def test_files_of_numpy_1_and_2_are_read(package):
    data = pickle.dumps(VALUES, 2).replace(b"numpy._core", b"numpy.core")
    np.testing.assert_equal(loaded(data.replace(b"numpy.core", package)), VALUES)


def test_what_we_write_is_a_plain_pickle_that_names_no_private_module():
    data = written(VALUES)
    assert data[:2] == b"\x80\x04"
    assert b"core" not in data
    np.testing.assert_equal(pickle.loads(data), VALUES)
    np.testing.assert_equal(loaded(data), VALUES)


def test_bytes_depend_on_neither_sharing_nor_memory_order():
    array = VALUES["matrix"]
    assert written([array, array]) == written([array.copy(), np.asfortranarray(array)])


def test_reading_starts_at_the_current_position():
    file = io.BytesIO(b"header\n" + written([1]))
    file.readline()
    assert load_pickle(file, "state") == [1]


def test_no_code_runs(tmp_path):
    marker = tmp_path / "marker"
    for call in (Call(open, str(marker), "w"), Call(eval, f"open({str(marker)!r}, 'w')", {})):
        with pytest.raises(WeightsError, match=r"x\.pdparams holds .* not plain data"):
            loaded(pickle.dumps({"weight": call}))
    assert not marker.exists()


def test_arrays_of_objects_are_refused():
    with pytest.raises(WeightsError, match="array of type 'object'"):
        loaded(pickle.dumps(np.array([None, 1])))


def test_a_file_truncated_anywhere_is_reported():
    data = written(VALUES)
    for length in range(len(data)):
        with pytest.raises(WeightsError, match=r"x\.pdparams is (empty|cut short)"):
            loaded(data[:length])


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"PK\x03\x04abc", "PyTorch"),
        (b"\n<!DOCTYPE html>", "web page"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (b"epoch: 3\n", "not a file that Paddle saved"),
    ],
)
def test_another_file_format_is_recognised(data, message):
    with pytest.raises(WeightsError, match=message):
        loaded(data)


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(WeightsError, match=r"gone\.pdopt"):
        read_pickle(tmp_path / "gone.pdopt")


def doubled(kind, times):
    value = kind()
    for _ in range(times):
        value = kind([value, value])
    return value


@pytest.mark.parametrize(
    "data",
    [
        pickle.dumps({"a": doubled(list, 60)}),
        b"\x80\x04})" + b"2\x86" * 60 + b"Ns.",  # such a tuple as a key, which is hashed
        b"\x80\x04})" + b"\x85" * 500_000 + b"Ns.",  # a key whose depth overflows the C stack
        pickle.dumps([bytes(100_000)] * 100),
        b"\x80\x04}r\x00\x00\x00\x08.",  # a memo of 2 GB
    ],
    ids=["shared", "shared key", "deep key", "repeated bytes", "memo"],
)
def test_a_small_file_cannot_take_much_time_or_memory(data):
    with pytest.raises(WeightsError, match=r"repeats|nested|wrong number"):
        loaded(data)


def test_a_shared_array_is_read():
    array = np.ones(500_000, np.float32)
    np.testing.assert_equal(loaded(pickle.dumps([array, array])), [array, array])
