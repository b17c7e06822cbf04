"""What the README and the manual show must work."""

import argparse
import re
import shlex

import pytest

from ppdet_lite.cli import COMMANDS_BY_JOB, command_module, main
from tests.engine.project import ROOT
from tests.release import reference, surface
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
        command_module(name).add_arguments(parser)
        parser.parse_args(words)


def test_the_reference_is_current():
    for page, text in reference.pages().items():
        assert page.read_text() == text, f"{page.name} is outdated. Run: {reference.REGENERATE}"


def test_each_public_name_is_in_the_manual():
    assert set(" ".join(surface.NAMES.values()).split()) - surface.SHOWN == set()


def test_help_lists_each_command_once_under_its_job(capsys):
    with pytest.raises(SystemExit):
        main(["--help"])
    text = capsys.readouterr().out
    for job, commands in COMMANDS_BY_JOB.items():
        [section] = re.findall(rf"^{job}:\n((?:  .*\n)+)", text, re.MULTILINE)
        assert [line.split()[0] for line in section.splitlines()] == list(commands)
        assert {text.count(summary) for summary in commands.values()} == {1}


def test_each_file_that_the_architecture_names_exists():
    names = re.findall(r"`([\w/]+(?:\.py|/))`", (ROOT / "docs/architecture.md").read_text())
    assert len(names) > 10
    assert [
        one for one in names if not any((at / one).exists() for at in (ROOT, ROOT / "ppdet_lite"))
    ] == []
