"""Our own configs, and the command that lists them."""

import argparse

import paddle
import pytest

import ppdet_lite.engine  # noqa: F401  Registers every component.
from benchmarks import zoo
from ppdet_lite.cli import models
from ppdet_lite.cli.catalog import BY_NEED, read_catalog
from ppdet_lite.config import Workspace, bundled_configs, load_config
from ppdet_lite.config.checks import check_config
from ppdet_lite.errors import UserError
from ppdet_lite.modeling.fusion import fused
from ppdet_lite.modeling.layers import ConvNorm
from ppdet_lite.modeling.transformers.layers import MultiHeadAttention
from tests.engine.project import ROOT


def listed(capsys, word=""):
    models.run(argparse.Namespace(word=word))
    tables = [one for one in capsys.readouterr().out.split("\n\n") if one.startswith("Config")]
    return dict(line.split(maxsplit=1) for table in tables for line in table.splitlines()[1:])


def test_every_config_is_listed_with_what_it_is(capsys):
    summaries = listed(capsys)
    assert summaries.keys() == bundled_configs().keys()
    assert summaries["yolov3_r34"].startswith("YOLOv3 on ResNet-34")
    assert all(file.read_text().startswith("# ") for file in bundled_configs().values())


def test_the_needs_come_first_and_a_detector_has_its_figures(capsys):
    models.run(argparse.Namespace(word=""))
    assert capsys.readouterr().out.startswith("Need")
    assert set().union(*BY_NEED.values()) <= bundled_configs().keys()
    cells = read_catalog().figures["ppyoloe_seg_s"].cells()
    assert listed(capsys, "seg")["ppyoloe_seg_s"].split()[-len(cells) :] == cells


def test_the_manual_shows_the_catalog_and_all_of_it_is_measured():
    catalog, page = read_catalog(), zoo.PAGE.read_text()
    assert zoo.with_tables(page, catalog) == page, "run benchmarks/zoo.py with a config's name"
    assert catalog.figures.keys() <= bundled_configs().keys()
    assert all(one.gflops and one.milliseconds for one in catalog.figures.values())


def test_each_multiplication_is_counted_once():
    conv, attention = ConvNorm(4, 6, 3, groups=2), MultiHeadAttention(8, 2, 0.0)
    image, tokens = paddle.ones([1, 4, 5, 5]), paddle.ones([1, 3, 8])
    conv.eval()
    with paddle.no_grad(), fused(conv):
        assert zoo.count_flops(lambda: conv(image)) == 2 * (6 * 5 * 5) * (2 * 3 * 3)
    projections, products = 4 * (3 * 8 * 8), 2 * (3 * 3 * 8)
    flops = zoo.count_flops(lambda: attention(tokens, tokens, tokens, None))
    assert flops == 2 * (projections + products)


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
