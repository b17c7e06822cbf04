"""What the README and the manual show must work."""

import argparse
import importlib
import re
import shlex

import pytest

from ppdet_lite.cli import COMMANDS
from ppdet_lite.config.settings import SETTING_KEYS
from tests.engine.project import ROOT
from tests.release import surface
from tests.release.manual import PAGES, blocks

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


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


def test_each_public_name_is_in_the_manual():
    assert set(" ".join(surface.NAMES.values()).split()) - surface.SHOWN == set()


def test_each_command_is_in_the_reference():
    listed = re.findall(r"^\| `([a-z][\w-]+)` \|", (ROOT / "docs/commands.md").read_text(), re.M)
    assert sorted(listed) == sorted(COMMANDS)


def test_each_file_that_the_architecture_names_exists():
    names = re.findall(r"`([\w/]+(?:\.py|/))`", (ROOT / "docs/architecture.md").read_text())
    assert len(names) > 10
    assert [
        one for one in names if not any((at / one).exists() for at in (ROOT, ROOT / "ppdet_lite"))
    ] == []
