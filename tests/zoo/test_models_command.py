"""Our own configs, and the command that lists them."""

import argparse

import pytest

import ppdet_lite.engine  # noqa: F401  Registers every component.
from ppdet_lite.cli import models
from ppdet_lite.config import Workspace, bundled_configs, load_config
from ppdet_lite.config.checks import check_config
from ppdet_lite.errors import UserError
from tests.engine.project import ROOT


def listed(capsys, word=""):
    models.run(argparse.Namespace(word=word))
    lines = capsys.readouterr().out.splitlines()[:-1]
    return dict(line.split(maxsplit=1) for line in lines if line)


def test_every_config_is_listed_with_what_it_is(capsys):
    summaries = listed(capsys)
    assert summaries.keys() == bundled_configs().keys()
    assert summaries["yolov3_r34"].startswith("YOLOv3 on ResNet-34")
    assert all(file.read_text().startswith("# ") for file in bundled_configs().values())


def test_a_word_narrows_the_list_and_numbers_sort_by_size(capsys):
    assert list(listed(capsys, "3_MOBILENET")) == ["yolov3_mobilenet_v1", "yolov3_mobilenet_v3"]
    names = list(listed(capsys, "faster"))
    assert names.index("faster_rcnn_r34") < names.index("faster_rcnn_r101")
    with pytest.raises(UserError, match="Did you mean 'picodet'"):
        listed(capsys, "picodett")


@pytest.mark.slow
def test_our_configs_and_recipes_have_no_unused_keys(caplog):
    for name in bundled_configs():
        check_config(Workspace(load_config(name)))
    assert caplog.messages == []
    for file in (ROOT / "benchmarks" / "overfit").glob("[!_]*.yml"):
        check_config(Workspace(load_config(file)))
