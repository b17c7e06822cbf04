"""`eval --model_dir` and `quantize`."""

import json
import re
from pathlib import Path

import onnx
import pytest

from ppdet_lite.cli import main
from ppdet_lite.runtime import Predictor
from tests.runtime.patches import picture, square, squares_in, write_pictures

CONFIG = """\
EvalDataset: &data {name: COCODataSet, dataset_dir: ., image_dir: images, anno_path: labels.json}
TrainDataset: *data
EvalReader: {batch_size: 3}
amp: true
eval_report: false
"""
QUANTIZE = "quantize --model_dir model"


@pytest.fixture
def run(model_dir, tmp_path, monkeypatch):
    """The labels list their classes in another order than the model, and under other ids."""
    monkeypatch.chdir(tmp_path)
    paths = write_pictures(Path("images"), 5)
    labels = {
        "categories": [{"id": 1, "name": "green"}, {"id": 2, "name": "red"}],
        "images": [
            {"id": 10 + n, "file_name": path.name, "height": 64, "width": 64}
            for n, path in enumerate(paths)
        ],
        "annotations": [
            {"id": n, "image_id": 10 + n, "category_id": 2 - label, "bbox": [*box[:2], 16, 16]}
            for n, (label, box) in enumerate(map(square, range(5)))
        ],
    }
    Path("labels.json").write_text(json.dumps(labels))
    Path("data.yml").write_text(CONFIG)
    return lambda command: main(command.split())


@pytest.mark.parametrize("flags", ["", "--slice_infer --slice_size 64 64", "--run_mode openvino"])
def test_an_export_is_scored_under_the_data_sets_ids(run, capsys, flags):
    assert run(f"eval -c data.yml --model_dir model {flags}") == 0
    assert re.search(
        r"IoU=0.50:0.95 \| area=\s+all \| maxDets=100 \] = 1.000", capsys.readouterr().out
    )
    first = json.loads(Path("bbox.json").read_text())[0]
    assert (first["image_id"], first["category_id"]) == (10, 2)


def test_further_data_sets_are_scored_too(run):
    Path("data.yml").write_text(CONFIG + "eval_datasets: {night: *data}\n")
    assert run("eval -c data.yml --model_dir model") == 0
    assert Path("night/bbox.json").read_text() == Path("bbox.json").read_text()


@pytest.mark.slow
@pytest.mark.parametrize("flags", ["", "--run_mode openvino"])
def test_quantize_reports_both_models_and_leaves_the_scores_unrounded(run, capfd, flags):
    assert run(f"{QUANTIZE} -c data.yml {flags}") == 0
    printed = capfd.readouterr()
    assert re.search(r"float32 +1.0000 .*\nINT8 +1.0000 ", printed.out) and not printed.err
    graph = onnx.load("model_int8/model.onnx").graph
    types = {tensor.name: tensor.data_type for tensor in graph.initializer}
    assert types["colours_quantized"] == onnx.TensorProto.INT8
    assert types["means_quantized"] == onnx.TensorProto.INT8
    rounded = [node.input[0] for node in graph.node if node.op_type == "QuantizeLinear"]
    assert rounded == ["image", "features"]
    assert squares_in(Predictor.from_export("model_int8")(picture(square(9)))) == [square(9)]
    assert run("quantize --model_dir model_int8 --image_dir images") == 2
    assert "quantised already" in capfd.readouterr().err


def test_quantize_needs_no_labels_and_skips_a_bad_image(run, capsys):
    Path("images/0.png").write_text("?")
    assert run(f"{QUANTIZE} --image_dir images --output_dir small") == 0
    printed = capsys.readouterr().out
    assert "0.png" in printed and "Calibrated on 4 images" in printed and "AP is unknown" in printed


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("", "Name images"),
        ("--image_dir labels.json", "No image could be read"),
        ("--image_dir images --split val", "--data PATH"),
        ("--image_dir images --output_dir model", "would replace"),
        ("-c data.yml -o EvalDataset.anno_path=none.json", "none.json"),
    ],
)
def test_a_refused_quantisation_leaves_nothing(run, capsys, flags, message):
    assert run(f"{QUANTIZE} {flags}") == 2
    assert message in capsys.readouterr().err
    assert not Path("model_int8").exists()


@pytest.mark.parametrize(
    ("name", "status"),
    [("model.json", 2), ("infer_cfg.yml", 2), ("inference.yml", 0), ("inference.json", 0)],
)
def test_a_users_file_with_an_exports_name_is_never_lost(run, name, status):
    Path("mine").mkdir()
    Path("mine", name).write_text("mine: 1")
    for _ in range(2):
        assert run(f"{QUANTIZE} --image_dir images --output_dir mine") == status
        assert Path("mine", name).read_text() == "mine: 1"
    assert Path("mine/model.onnx").exists() == (status == 0)


@pytest.mark.parametrize("command", ["eval --output_eval scored", "quantize"])
def test_an_export_needs_no_config_with_the_data_flag(run, capsys, command):
    Path("data").mkdir()
    for name in ("images", "labels.json"):
        Path(name).rename(Path("data", name))
    assert run(f"{command} --model_dir model --data data --split all -o eval_report=false") == 0
    assert "maxDets=100 ] = 1.000" in capsys.readouterr().out


def test_quantize_refuses_a_graph_without_a_convolution(run, capsys):
    model = onnx.load("model/model.onnx")
    for node in model.graph.node[:2]:
        node.op_type = "MaxPool"
        del node.input[1:]
        node.attribute.append(onnx.helper.make_attribute("kernel_shape", [1, 1]))
    model.graph.ClearField("value_info")
    onnx.save(model, "model/model.onnx")
    assert run(f"{QUANTIZE} --image_dir images") == 2
    assert "no convolution" in capsys.readouterr().err and not Path("model_int8").exists()
