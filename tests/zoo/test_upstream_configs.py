"""PaddleDetection's configs of our families. benchmarks/upstream_configs.py trains on them all."""

import pytest

from benchmarks.upstream_configs import config_files, missing_component, try_config
from ppdet_lite.config import Workspace, load_config
from ppdet_lite.config.checks import check_config
from ppdet_lite.config.settings import Settings
from ppdet_lite.config.workspace import UnknownComponentError
from tests.engine.project import ROOT

UNSUPPORTED = {
    "rtdetr_swin_L_384_3x_coco": "SwinTransformer",
    "rtdetr_focalnet_L_384_3x_coco": "FocalNet",
    "faster_rcnn_swin_tiny_fpn_1x_coco": "SwinTransformer",
    "faster_rcnn_swin_tiny_fpn_2x_coco": "SwinTransformer",
    "faster_rcnn_r34_fpn_multiscaletest_1x_coco": "MultiscaleTestResize",
}


@pytest.mark.slow
def test_all_load_except_the_documented_ones_which_name_the_missing_component(shared):
    files, refused = config_files(shared / "upstream-configs"), {}
    for file in files:
        try:
            Settings.parse(check_config(Workspace(load_config(file))))
        except UnknownComponentError as error:
            refused[file.stem] = missing_component(error)
    assert len(files) == 96
    assert refused == UNSUPPORTED
    rows = (ROOT / "docs" / "paddledetection.md").read_text().splitlines()
    for name, component in refused.items():
        assert any(name in row and component in row for row in rows), name


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", ["picodet/picodet_s_416_coco_npu", "yolov3/yolov3_mobilenet_v1_roadsign"]
)
def test_a_config_trains_for_a_step_and_evaluates(name, shared, tmp_path):
    outcome, details = try_config(shared / "upstream-configs" / f"{name}.yml", tmp_path, True)
    assert outcome == "steps"
    assert "lacks" not in details


@pytest.mark.slow
@pytest.mark.parametrize("folder", ["ppyolo", "yolox", "ssd", "retinanet"])
def test_every_config_of_these_folders_loads(folder, shared):
    files = sorted((shared / "upstream-configs" / folder).glob("*.yml"))
    assert files
    for file in files:
        assert Settings.parse(check_config(Workspace(load_config(file)))).train.epoch
