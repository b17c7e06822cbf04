"""Fine-tuning on other classes: a class with the same name keeps its trained weights."""

from dataclasses import replace

import numpy as np
import pytest
from paddle import nn

from ppdet_lite.config import load_config
from ppdet_lite.datasets.classes import numbered
from ppdet_lite.engine import Trainer
from ppdet_lite.modeling.layers import per_class
from ppdet_lite.weights import Weights, load_pretrained, model_arrays, write_weights
from ppdet_lite.weights.class_remapping import ClassMapping
from tests.engine.toy import write_split
from tests.zoo.families import TINY_MODELS, tiny_model

OLD = ["cat", "dog", "eel"]


def distinct_weights(model, names=OLD):
    """Weights in which no two values of a tensor are equal."""
    arrays = {
        key: np.arange(1000, 1000 + array.size, dtype=array.dtype).reshape(array.shape)
        for key, array in model_arrays(model).items()
    }
    return Weights(arrays, numbered(names))


def head(classes, **layout):
    rows = layout.get("groups", 1) * (
        layout.get("before", 0) + classes * layout.get("each", 1) + layout.get("after", 0)
    )
    return per_class(nn.Linear(2, rows), **layout)


@pytest.mark.slow
@pytest.mark.parametrize("name", TINY_MODELS)
def test_every_tensor_that_depends_on_the_classes_is_declared(name):
    old, new = (tiny_model(name, f"num_classes={count}") for count in (3, 4))
    weights = distinct_weights(old)
    report = load_pretrained(new, weights, numbered(["eel", "fox", "cat", "dog"]))
    assert not (report.misshapen or report.absent or report.unused)
    assert (report.kept_classes, report.new_classes) == (("eel", "cat", "dog"), ("fox",))
    grown = Weights(model_arrays(new), numbered(["eel", "fox", "cat", "dog"]))
    load_pretrained(old, grown, numbered(OLD))
    np.testing.assert_equal(model_arrays(old), weights.arrays)


@pytest.mark.parametrize(
    ("layout", "rows"),
    [
        ({}, [2, None, 0]),
        ({"after": 1}, [2, None, 0, 3]),
        ({"each": 2}, [4, 5, None, None, 0, 1]),
        ({"groups": 2, "before": 1}, [0, 3, None, 1, 4, 7, None, 5]),
    ],
)
def test_rows_are_reordered_by_name_when_the_class_count_is_equal(layout, rows):
    model = head(3, **layout)
    weights, initial = distinct_weights(model), model_arrays(model)
    load_pretrained(model, weights, numbered(["eel", "fox", "cat"]))
    for key, array in model_arrays(model).items():
        for row, source in enumerate(rows):
            expected = (
                initial[key][..., row] if source is None else weights.arrays[key][..., source]
            )
            np.testing.assert_array_equal(array[..., row], expected)


@pytest.mark.parametrize(
    ("stated", "kept"), [(OLD, ("dog",)), ([*OLD, "fox"], ()), (None, ())], ids=str
)
def test_unnamed_weights_take_the_configs_class_names_if_the_count_fits(stated, kept):
    model, weights = head(1), replace(distinct_weights(head(3)), classes=None)
    weights.arrays["shared"] = np.zeros(1, np.float32)
    model.shared = model.create_parameter([1])
    assert load_pretrained(model, weights, numbered(["dog"]), stated).kept_classes == kept
    assert model.bias.numpy().tolist() == [1001 if kept else 0]


@pytest.mark.parametrize("name", ["picodet", "yolov3", "rtdetr", "mask_rcnn"])
def test_renaming_every_class_resets_the_class_tensors(name):
    model = tiny_model(name, "num_classes=3")
    weights, initial = distinct_weights(model), model_arrays(model)
    wider = model_arrays(tiny_model(name, "num_classes=4"))
    report = load_pretrained(model, weights, numbered(["bolt", "nut", "washer"]))
    for key, array in model_arrays(model).items():
        has_classes = array.shape != wider[key].shape
        np.testing.assert_array_equal(array, (initial if has_classes else weights.arrays)[key])
        assert (key in report.loaded) != has_classes
    assert "start afresh: bolt, nut, washer" in str(report)


@pytest.mark.parametrize(
    ("old", "stated", "new"),
    [
        (None, None, OLD),
        (None, ["person", "car"], OLD),
        (["0", "1", "2"], None, OLD),
        (OLD, None, ["0", "1", "2"]),
    ],
)
def test_classes_match_by_index_if_one_side_has_no_names(old, stated, new):
    model = head(3)
    weights = replace(distinct_weights(model), classes=old and numbered(old))
    load_pretrained(model, weights, numbered(new), stated)
    assert model.bias.numpy().tolist() == [1000, 1001, 1002]


def test_exact_names_match_before_case_insensitive_ones():
    mapping = ClassMapping(["a", "A", "Person", "x", "x"], ["A", "person", "a", "x", "x", "X"])
    assert mapping.kept() == {0: 1, 1: 2, 2: 0, 3: 3, 4: 4}


def test_data_with_some_of_cocos_names_keeps_their_rows_of_published_weights(tmp_path):
    write_split(tmp_path / "data", "train", 4)
    labels = tmp_path / "data" / "train.json"
    labels.write_text(labels.read_text().replace('"blue"', '"Bicycle"'))
    published = replace(distinct_weights(tiny_model("picodet", "num_classes=80")), classes=None)
    with (tmp_path / "coco.pdparams").open("wb") as file:
        write_weights(file, published)
    data = {"name": "COCODataSet", "dataset_dir": str(tmp_path / "data"), "anno_path": "train.json"}
    config = load_config("picodet_xs_320", [f"save_dir={tmp_path}", "compute_threads=1"])
    trainer = Trainer(
        config.without("TrainDataset", "num_classes").override({"TrainDataset": data})
    )
    trainer.load_weights(tmp_path / "coco.pdparams")
    biases = model_arrays(trainer.model)["head.head_cls0.bias"]
    bias_of = {name: bias for (_, name), bias in zip(trainer.classes, biases, strict=True)}
    assert bias_of["Bicycle"] == published.arrays["head.head_cls0.bias"][1]
    assert bias_of["red"] < 0
