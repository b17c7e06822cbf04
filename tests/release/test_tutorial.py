"""The tutorial's notebook runs, and says what its page says."""

import os
import re
import sys
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient
from selenium.webdriver import ActionChains
from selenium.webdriver.support.wait import WebDriverWait

from ppdet_lite.datasets.shapes import draw_split
from tests.engine.project import ROOT
from tests.images.commands import edit_labels
from tests.metrics.browser import chromium
from tests.release.manual import blocks

PAGE = ROOT / "docs" / "tutorial.md"


@pytest.fixture
def notebook():
    return nbformat.read(PAGE.with_suffix(".ipynb"), as_version=4)


def test_the_notebook_has_the_pages_commands_and_headings(notebook):
    text = "\n".join(cell.source for cell in notebook.cells)
    assert re.findall(r"^!(.*)", text, re.M) == "".join(blocks(PAGE, "sh")).splitlines()
    assert re.findall(r"^#.*", text, re.M) == re.findall(r"^#.*", PAGE.read_text(), re.M)


def accept_the_first_suspect(browser):
    downloads = {"behavior": "allow", "downloadPath": str(Path.cwd())}
    browser.execute_cdp_cmd("Browser.setDownloadBehavior", downloads)
    browser.get(Path("output/photos_labels.html").absolute().as_uri())
    ActionChains(browser).send_keys("a", "s").perform()
    WebDriverWait(browser, 60).until(lambda _: Path("photos_choices.json").exists())


@pytest.mark.slow
@pytest.mark.needs("browser")
def test_the_notebook_runs_from_photographs_to_an_export(notebook, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path / "ipython"))
    for split, count in (("train", 96), ("val", 12)):
        draw_split(Path("photos"), split, count)
    draw_split(Path(), "new", 1)
    edit_labels(Path("photos/val.json"), lambda labels: labels["annotations"].pop())

    client = NotebookClient(notebook, timeout=600)
    with client.setup_kernel():
        for index, cell in enumerate(notebook.cells):
            if "!ppdet-lite fix-labels" in cell.source:
                with chromium(tmp_path / "profile") as browser:
                    accept_the_first_suspect(browser)
            small = "-c shapes --epochs 8 --imgsz 64 -o worker_num=0 snapshot_epoch=8"
            cell.source = cell.source.replace("-c picodet_s_320", small)
            cell.source = re.sub(r"(?m)^!.*", r"\g<0>\nassert _exit_code == 0", cell.source)
            client.execute_cell(cell, index)

    named = re.findall(r"`(output\w*/[\w/.]+)`", PAGE.read_text())
    assert len(named) > 3 and [name for name in named if not Path(name).exists()] == []
    assert Path("found/001.jpg").is_file()
    assert "<img" in notebook.cells[-2].outputs[-1].data["text/html"]
