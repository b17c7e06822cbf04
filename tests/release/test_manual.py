"""What the README and the manual show must work."""

import argparse
import importlib
import re
import shlex

import pytest

from ppdet_lite.cli import main
from ppdet_lite.cli.demo_shapes import draw_split
from ppdet_lite.config.settings import SETTING_KEYS
from tests.engine.project import ROOT

PAGES = [ROOT / "README.md", ROOT / "deploy" / "README.md", *sorted(ROOT.glob("docs/*.md"))]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


def blocks(page, language):
    return re.findall(rf"```(?:{language})\n(.*?)```", page.read_text(), re.DOTALL)


@each_page
def test_links_lead_to_files_and_headings(page):
    for target, heading in re.findall(r"]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        file = page.parent / target if target else page
        assert file.exists(), target
        if heading:
            titles = re.findall(r"^#+ (.*)", file.read_text().lower(), re.MULTILINE)
            assert heading in [re.sub(r"[^\w -]", "", title).replace(" ", "-") for title in titles]


def test_each_command_that_is_shown_parses():
    text = "".join(block for page in PAGES for block in blocks(page, "sh|bash")).replace(
        "\\\n", " "
    )
    commands = re.findall(r"^ppdet-lite (.*)", text, re.MULTILINE)
    assert len(commands) > 10
    for name, *words in (shlex.split(command, comments=True) for command in commands):
        parser = argparse.ArgumentParser(name)
        importlib.import_module(f"ppdet_lite.cli.{name.replace('-', '_')}").add_arguments(parser)
        parser.parse_args(words)


def test_each_top_level_key_is_in_the_manual():
    manual = "".join(page.read_text() for page in PAGES)
    assert [key for key in sorted(SETTING_KEYS) if not re.search(rf"`{key}\b", manual)] == []


def test_the_examples_of_parts_of_ones_own_train_together(tmp_path, monkeypatch, capsys):
    examples = blocks(ROOT / "docs/architecture.md", "python")
    (tmp_path / "my_parts.py").write_text(
        "\n".join([*examples, *blocks(ROOT / "docs/callbacks.md", "python")])
    )
    monkeypatch.chdir(tmp_path)
    for split in ("train", "val"):
        draw_split(tmp_path / "output/demo/data", split, 8)
    options = [
        *("PicoDet.backbone=Patches", "callbacks=[GoodEnough: {ap50: 0}]", "eval_epoch=1"),
        "TrainReader.sample_transforms=[Decode, Invert: {prob: 0.2}, Resize, NormalizeImage]",
        *("worker_num=0", "plot_results=false", "eval_report=false"),
    ]
    assert main(["train", "-c", "shapes", "--eval", "--import", "my_parts.py", "-o", *options]) == 0
    assert "Stopping early: good enough" in capsys.readouterr().out
