import pickle

import numpy as np
import paddle
import pytest

from ppdet_lite.checkpoint import read_weights
from ppdet_lite.config import Config
from ppdet_lite.errors import WeightsError
from ppdet_lite.structures import Category
from ppdet_lite.weights import Weights, locate_weights, pdparams, write_weights

ARRAYS = {"b": np.ones((2, 3), np.float32), "a": np.arange(3)}
CLASSES = (Category(3, "红细胞"), Category(9, 'a "b"'))


def save(path, arrays=ARRAYS, classes=None, config=None):
    with path.open("wb") as file:
        write_weights(file, Weights(arrays, classes, config))
    return path


def dump(path, value):
    path.write_bytes(pickle.dumps(value, 2))
    return path


def test_classes_and_config_are_stored_as_one_array_that_paddle_reads(tmp_path):
    config = Config().override({"epoch": 3, "Head.sizes": [1, 2.5], "weights": None})
    path = save(tmp_path / "m.pdparams", ARRAYS, CLASSES, config)
    back = read_weights(path)
    np.testing.assert_equal(back.arrays, ARRAYS)
    assert (back.classes, back.config, back.source) == (CLASSES, config, str(path))
    theirs = paddle.load(str(path))
    [extra] = theirs.keys() - ARRAYS.keys()
    assert theirs[extra].dtype == paddle.uint8
    np.testing.assert_equal(theirs["b"].numpy(), ARRAYS["b"])


def test_equal_weights_give_equal_bytes(tmp_path):
    first = save(tmp_path / "1", ARRAYS, CLASSES, Config().override({"a": 1, "b": 2}))
    reordered = read_weights(first).arrays
    assert list(reordered) != list(ARRAYS)
    second = save(tmp_path / "2", reordered, CLASSES, Config().override({"b": 2, "a": 1}))
    assert first.read_bytes() == second.read_bytes()


def test_a_newer_format_is_refused(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(pdparams, "FORMAT_VERSION", 2)
        path = save(tmp_path / "m.pdparams")
    with pytest.raises(WeightsError, match=r"m\.pdparams has format version 2.*Upgrade"):
        read_weights(path)


@pytest.mark.parametrize("protocol", [2, 4])
def test_a_state_dict_saved_by_paddle_is_read(tmp_path, protocol):
    layer = paddle.nn.Linear(2, 3)
    paddle.save(layer.state_dict(), str(tmp_path / "m.pdparams"), protocol=protocol)
    back = read_weights(tmp_path / "m")
    np.testing.assert_equal(back.arrays, {"weight": layer.weight.numpy(), "bias": np.zeros(3)})
    assert back.generated_names == {"weight": layer.weight.name, "bias": layer.bias.name}
    assert back.classes is back.config is None


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_half_precision_becomes_float32(tmp_path, dtype):
    values = paddle.to_tensor([1.5, -2.0]).astype(dtype)
    paddle.save({"w": values, "scalar": values[0]}, str(tmp_path / "m.pdparams"))
    arrays = read_weights(tmp_path / "m").arrays
    assert (arrays["w"].dtype, arrays["w"].tolist()) == (np.float32, [1.5, -2])
    assert (arrays["scalar"].shape, arrays["scalar"]) == ((), 1.5)


def test_named_pairs_and_dense_tensors_are_read(tmp_path):
    tensor = paddle.ones([2])
    content = {"pair": tensor, "dense": tensor.value().get_tensor(), "array": np.zeros(1)}
    paddle.save(content, str(tmp_path / "m.pdparams"))
    back = read_weights(tmp_path / "m")
    np.testing.assert_equal(back.arrays, {"pair": [1, 1], "dense": [1, 1], "array": [0]})
    assert back.generated_names == {"pair": tensor.name}


def test_a_big_array_saved_in_slices_is_joined(tmp_path):
    layout = {"w": {"OriginShape": (2, 2), "slices": ["w@@.0", "w@@.1"]}}
    content = {"w@@.0": np.arange(3.0), "w@@.1": np.array([3.0]), "UnpackBigParamInfor@@": layout}
    np.testing.assert_equal(
        read_weights(dump(tmp_path / "m", content)).arrays, {"w": [[0, 1], [2, 3]]}
    )


@pytest.mark.parametrize(
    "content", [[1], {}, {"LR_Scheduler": {"last_epoch": 3}}, {"ppdet_lite@@": np.zeros(2, "u1")}]
)
def test_other_pickles_are_refused(tmp_path, content):
    with pytest.raises(WeightsError, match=r"m\.pdopt is (not a model's weights|damaged)"):
        read_weights(dump(tmp_path / "m.pdopt", content))


def test_the_suffix_is_optional_and_names_may_hold_dots(tmp_path):
    path = save(tmp_path / "lr0.01.pdparams")
    (tmp_path / "lr0.01").mkdir()
    assert locate_weights(tmp_path / "lr0.01") == locate_weights(str(path)) == path
    inside = save(tmp_path / "model.pdparams")
    assert locate_weights(tmp_path) == inside


def test_a_missing_file_gets_the_closest_name_as_a_hint(tmp_path):
    save(tmp_path / "model_final.pdparams")
    with pytest.raises(WeightsError, match=r"model_fnal.*Did you mean 'model_final\.pdparams'"):
        read_weights(tmp_path / "model_fnal")
    with pytest.raises(WeightsError, match="nowhere"):
        read_weights(tmp_path / "nowhere/model")
