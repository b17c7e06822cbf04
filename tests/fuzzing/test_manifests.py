"""An export with any manifest predicts, or is refused."""

import json
import shutil
from contextlib import suppress
from dataclasses import replace

import numpy as np
import onnx
import pytest
import yaml

from ppdet_lite.errors import UserError
from ppdet_lite.history import History
from ppdet_lite.runtime import Predictor
from ppdet_lite.runtime.manifest import Manifest
from ppdet_lite.runtime.onnx_metadata import MANIFEST_KEY, read_metadata
from ppdet_lite.tasks import PoseEstimation
from tests.fuzzing.mutation import BINARY, JSON, YAML, fuzz
from tests.release.test_promises import FORMAT_1
from tests.runtime.patches import MANIFEST, picture, square, write_export

NMS = {"name": "MultiClassNMS", "keep_top_k": 9, "nms_top_k": 9, "score_threshold": 0.1}
NMS |= {"nms_threshold": 0.5, "nms_eta": 0.9}
MATRIX_NMS = {"name": "MatrixNMS", "post_threshold": 0.1, "use_gaussian": True, "gaussian_sigma": 2}
HISTORY = {"run_id": "abc", "epoch": 3, "threshold": 0.4}
PADDING = [{"type": "Pad", "size": [32, 32]}, {"type": "PadStride", "stride": 32}]
PADDLEDETECTION = {"format_version": None, "category_ids": None, "outputs": "detections"}
PADDLEDETECTION |= {"mask": False, "fpn_stride": [8], "Global": {"model_name": "PicoDet-S"}}


def use(export):
    predictor = Predictor.from_export(export).with_options(None, 5)
    result = predictor(picture(square(1))).above(predictor.resolve_threshold(None))
    result.draw(), result.to_csv(), json.dumps(result.to_coco(), allow_nan=False)
    predictor.history.hashes()


def fuzz_manifest(folder, *changes):
    file = folder / "infer_cfg.yml"
    keys = yaml.safe_load(file.read_text())
    keys["Preprocess"][1:1] = PADDING

    def read(text):
        file.write_bytes(text)
        use(folder)

    fuzz(read, [yaml.safe_dump(keys | change).encode() for change in changes], YAML)


def test_a_graph_that_ends_before_nms(tmp_path):
    ours = {"NMS": NMS, "history": HISTORY, "pixel_scale": [0, 4095], "sha256": {}}
    fuzz_manifest(write_export(tmp_path / "model"), ours, {"NMS": MATRIX_NMS})


def test_a_whole_graph_of_ours_or_of_paddledetection(tmp_path):
    folder = shutil.copytree(FORMAT_1 / "onnx", tmp_path / "model")
    ours = {"NMS": NMS | {"keep_top_k": 5}, "NMS_in_graph": NMS, "box_masks": False}
    fuzz_manifest(folder, ours, PADDLEDETECTION | {"NMS": NMS})


@pytest.mark.parametrize("graph", ["candidates", "detections"])
def test_a_manifest_of_another_kind_of_model(tmp_path, graph):
    folder = tmp_path / "model"
    write_export(folder) if graph == "candidates" else shutil.copytree(FORMAT_1 / "onnx", folder)
    keys = yaml.safe_load(MANIFEST) | {"fpn_stride": [8], "DETRPostProcess": {}}
    kinds = ("detections", "candidates", "input_candidates", "raw", "levels", "queries", "scores")
    tasks = ("Classification", "RotatedDetection", "PoseEstimation", "TopDownPoseEstimation")
    for change in ({}, {"mask": True}, {"box_masks": True}, *({"task": one} for one in tasks)):
        for kind in kinds:
            (folder / "infer_cfg.yml").write_text(yaml.safe_dump(keys | change | {"outputs": kind}))
            with suppress(UserError):
                use(folder)


def test_a_truncated_list_of_training_images_is_refused(tmp_path):
    folder = write_export(tmp_path / "model")
    (folder / "infer_cfg.yml").write_text(MANIFEST + "sha256: {}")
    (folder / "training_images.bin").write_bytes(bytes(7))
    with pytest.raises(UserError, match=r"training_images\.bin is damaged"):
        use(folder)


def test_a_skeleton_of_another_length_than_the_models_is_refused():
    outputs = [np.ones((2, 6)), np.array([2]), np.ones((2, 34, 3))]
    with pytest.raises(UserError, match="its skeleton names 17"):
        PoseEstimation().decode(outputs, [0], np.array([[9, 9]]))


@pytest.fixture
def graph(tmp_path):
    """An ONNX file that holds its manifest, and no checksum to stop a change early."""
    folder = write_export(tmp_path / "model")
    replace(Manifest.read(folder), history=History(**HISTORY, image_hashes=bytes(8))).write(folder)
    model = onnx.load(folder / "model.onnx")
    del model.metadata_props[0]
    onnx.save(model, tmp_path / "alone.onnx")
    return tmp_path / "alone.onnx"


def test_the_manifest_inside_an_onnx_file(graph):
    model, metadata = onnx.load(graph), read_metadata(graph)

    def read(text):
        onnx.helper.set_model_props(model, metadata | {MANIFEST_KEY: text.decode("latin-1")})
        onnx.save(model, graph)
        use(graph)

    fuzz(read, [metadata[MANIFEST_KEY].encode()], JSON)


def test_the_bytes_of_an_onnx_file(graph):
    def read(data):
        graph.write_bytes(data)
        Manifest.read(graph)

    fuzz(read, [graph.read_bytes()], BINARY)
