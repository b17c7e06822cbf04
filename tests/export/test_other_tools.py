"""Exports for PaddleX, FastDeploy and PaddleDetection's deployment code."""

import pickle
import re
from pathlib import Path

import numpy as np
import pytest
import yaml

from ppdet_lite import paddle_api
from ppdet_lite.cli import main
from ppdet_lite.config import load_config
from ppdet_lite.config.settings import Settings
from ppdet_lite.errors import ExportError
from ppdet_lite.export import ExportOptions
from ppdet_lite.runtime import BackendOptions, Predictor
from ppdet_lite.runtime.comparison import synthetic_samples
from ppdet_lite.runtime.exported import ExportedNetwork, graph_inputs
from tests.export.small_models import lively_trainer, paddle
from tests.export.test_export import assert_same_boxes, graph_of


def manifest_of(folder):
    [path] = Path(folder).glob("*.yml")
    return yaml.safe_load(path.read_bytes())


def graph_outputs(folder):
    """The graph's outputs for two images, and their batch."""
    network = ExportedNetwork(folder, BackendOptions())
    batch = network.manifest.pipeline()(synthetic_samples()[:2])
    return network.run_graph(batch), batch


def last_output_under_onednn(folder, batch):
    """Runs the graph as PaddleX does on a CPU. Calls after the first use oneDNN's caches."""
    config = paddle.inference.Config(f"{folder}/inference.json", f"{folder}/inference.pdiparams")
    config.enable_mkldnn()
    config.set_optimization_level(3)
    predictor = paddle.inference.create_predictor(config)
    for _ in range(3):
        for name in predictor.get_input_names():
            predictor.get_input_handle(name).copy_from_cpu(graph_inputs(batch)[name])
        predictor.run()
        yield predictor.get_output_handle(predictor.get_output_names()[-1]).copy_to_cpu()


def test_for_fd_writes_what_paddlex_and_fastdeploy_read(build, dataset):
    steps = (
        "[Decode: {}, Resize: {target_size: 64, keep_ratio: true}, Pad: {size: 64, fill_value: 9}, "
        "NormalizeImage: {norm_type: none}, Permute: {}]"
    )
    readers = [f"{name}Reader.sample_transforms={steps}" for name in ("Eval", "Test")]
    trainer = build(*readers)
    weights = {name: value.numpy() for name, value in trainer.model.state_dict().items()}
    Path("cells.pdparams").write_bytes(pickle.dumps(weights))
    keys = ["weights=cells.pdparams", "num_classes=3", "pdx_model_name=PP-YOLOE_plus-S", *readers]
    assert main(["export", "--for_fd", "-c", "cells.yml", "--output_dir", "out", "-o", *keys]) == 0

    assert {file.name.partition(".")[0] for file in Path("out").iterdir()} == {"inference"}
    manifest = manifest_of("out")
    assert manifest["Global"] == {"model_name": "PP-YOLOE_plus-S"}
    required = {"mode", "arch", "min_subgraph_size", "draw_threshold", "use_dynamic_shape"}
    assert required <= manifest.keys()
    resize, pad, normalize, *_ = manifest["Preprocess"]
    assert resize == {"type": "Resize", "target_size": [64, 64], "keep_ratio": True, "interp": 1}
    assert pad == {"type": "Pad", "size": [64, 64], "fill_value": [9, 9, 9]}
    assert (normalize["mean"], normalize["std"]) == ([0, 0, 0], [1, 1, 1])
    assert b"nearest_interp" not in graph_of(Path("out"))  # oneDNN would fail on it
    assert_same_boxes(trainer, Predictor.from_export("out"), dataset)


@pytest.mark.slow
def test_for_fd_replaces_its_own_export_and_not_the_users_files(build):
    Path("out").mkdir()
    Path("out/inference.pdiparams").write_text("mine")
    with pytest.raises(ExportError, match=r"inference\.pdiparams is in the way"):
        build().export("out", for_fd=True)
    Path("out/inference.pdiparams").rename("out/model.json")
    for _ in range(2):
        build().export("out", for_fd=True)
    assert Path("out/model.json").read_text() == "mine"
    assert Predictor.from_export("out").classes


def test_export_with_pir_names_the_format_that_this_paddle_writes(build):
    pir = not paddle_api.is_paddle_2()
    folder = build(f"export_with_pir={pir}").export()
    assert (folder / ("model.json" if pir else "model.pdmodel")).is_file()
    with pytest.raises(ExportError, match=r"export_with_pir.*Paddle 3"):
        build(f"export_with_pir={not pir}").export()


def test_paddlex_gets_this_paddles_format_whatever_it_asks_for(build):
    pir = paddle_api.is_paddle_2()
    folder = build(f"export_with_pir={pir}", "pdx_model_name=PicoDet-S").export(for_fd=True)
    assert (folder / ("inference.pdmodel" if pir else "inference.json")).is_file()


def test_paddlexs_second_export_into_one_folder_keeps_the_first(build):
    folder = build().export(for_fd=True)
    with (folder / "inference.yml").open("a") as file:
        file.write("# mine\n")
    first = {file.name: file.read_bytes() for file in folder.iterdir()}
    build("uniform_output_enabled=true").export(for_fd=True)
    assert {file.name: file.read_bytes() for file in folder.glob("earlier_export/*")} == first
    assert Predictor.from_export(folder).classes


def test_paddle_3_with_its_old_graphs_is_refused(build, monkeypatch):
    monkeypatch.setattr(paddle_api, "is_paddle_2", lambda: False)
    monkeypatch.setenv("FLAGS_enable_pir_api", "0")
    with pytest.raises(ExportError, match="FLAGS_enable_pir_api"):
        build().export()


@pytest.mark.slow
def test_trt_selects_tensorrts_nms_and_keeps_the_boxes(build, dataset):
    trainer = build("trt=true")
    folder = trainer.export()
    graph = graph_of(folder)
    assert re.search(rb'"D":1\.1\d*},"N":"nms_eta"', graph) or np.float32(1.1).tobytes() in graph
    assert_same_boxes(trainer, Predictor.from_export(folder), dataset)
    assert build("trt=true", "Cells.least_score=1").export("finds_nothing").is_dir()


@pytest.fixture(scope="module")
def picodet(dataset):
    small = ["PicoDet.backbone=PatchBackbone", "LCPAN.out_channels=8"]
    head = "PicoHeadV2.feat_in_chan=8", "PicoFeat={feat_in: 8, feat_out: 8}"
    return lively_trainer("picodet", dataset, *small, *head)


@pytest.mark.parametrize(
    ("override", "outputs"),
    [
        ("export.benchmark=true", "levels"),
        ("export.post_process=false", "levels"),
        ("export.nms=false", "input_candidates"),
        ("exclude_nms=true", "candidates"),
        ("exclude_post_process=true", "raw"),
    ],
)
def test_each_key_gives_a_picodet_its_outputs(picodet, override, outputs):
    settings = Settings.parse(load_config("picodet_xs_320", [override]))
    assert ExportOptions.from_settings(settings.model).output_kind(picodet.model) == outputs


@pytest.mark.slow
def test_picodets_outputs_without_post_processing_are_paddledetections(picodet, dataset, tmp_path):
    levels = picodet.export(tmp_path / "levels", post_process=False, picodet_outputs=True)
    outputs, batch = graph_outputs(levels)
    assert [one.shape for one in outputs] == [
        (2, cells, width) for width in (3, 32) for cells in (256, 64, 16, 4)
    ]
    manifest = manifest_of(levels)
    assert (manifest["arch"], manifest["fpn_stride"]) == ("PicoDet", [8, 16, 32, 64])

    before_nms = picodet.export(tmp_path / "before_nms", nms=False, picodet_outputs=True)
    (boxes, scores), _ = graph_outputs(before_nms)
    assert scores == pytest.approx(np.concatenate(outputs[:4], 1).transpose(0, 2, 1), abs=1e-5)
    weights = np.exp(outputs[4][0, 1].reshape(4, 8))  # of the cell in row 0 and column 1
    distances = weights @ np.arange(8) / weights.sum(axis=1)
    expected = 8 * ((1.5, 0.5, 1.5, 0.5) + distances * (-1, -1, 1, 1))
    assert (batch.scale_factor != 1).all() and boxes[0, 1] == pytest.approx(expected, abs=1e-3)
    for folder in (levels, before_nms):
        assert_same_boxes(picodet, Predictor.from_export(folder), dataset)


@pytest.mark.slow
@pytest.mark.parametrize(("family", "logits"), [("rtdetr", 3), ("rtdetrv2", 3), ("detr", 4)])
def test_a_detr_without_post_processing_gives_its_queries(dataset, tmp_path, family, logits):
    trainer = lively_trainer(family, dataset, "exclude_post_process=true")
    folder = trainer.export(tmp_path, for_fd=True)
    outputs, batch = graph_outputs(folder)
    if not paddle_api.is_paddle_2():
        for logits_of_call in last_output_under_onednn(folder, batch):
            assert logits_of_call == pytest.approx(outputs[1], abs=1e-3)
    assert [one.shape for one in outputs] == [(2, 12, 4), (2, 12, logits)]
    assert 0 <= outputs[0].min() < outputs[0].max() <= 1
    assert manifest_of(folder)["outputs"] == "queries"
    assert_same_boxes(trainer, Predictor.from_export(folder), dataset)
