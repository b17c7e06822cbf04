"""PaddleDetection's configs of our families. benchmarks/upstream_configs.py steps them all."""

import pytest

from benchmarks.upstream_configs import config_files, lacking, try_config
from ppdet_lite.config import Workspace, load_config
from ppdet_lite.config.checks import check_config
from ppdet_lite.config.settings import Settings
from ppdet_lite.config.workspace import UnknownComponentError
from tests.engine.project import ROOT


@pytest.mark.slow
def test_each_is_understood_or_else_refused_by_a_name_and_documented(shared):
    files, refused = config_files(shared / "upstream-configs"), {}
    for file in files:
        try:
            Settings.parse(check_config(Workspace(load_config(file))))
        except UnknownComponentError as error:
            refused[file.stem] = lacking(error)
    assert len(files) == 96
    assert len(files) - len(refused) >= 88
    rows = (ROOT / "docs" / "models.md").read_text().splitlines()
    for name, component in refused.items():
        assert any(name in row and component in row for row in rows), name


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", ["picodet/picodet_s_416_coco_npu", "yolov3/yolov3_mobilenet_v1_roadsign"]
)
def test_some_take_a_step_and_evaluate(name, shared, tmp_path):
    outcome, details = try_config(shared / "upstream-configs" / f"{name}.yml", tmp_path, True)
    assert outcome == "steps"
    assert "lacks" not in details
