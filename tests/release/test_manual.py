"""What the README and the manual show must work."""

import argparse
import re
import shlex

import pytest

from ppdet_lite.cli import COMMANDS, COMMANDS_BY_JOB, command_module, main
from ppdet_lite.config import Workspace, load_config
from ppdet_lite.config.checks import check_config
from tests.engine.project import ROOT
from tests.release import not_run, reference, surface
from tests.release.manual import PAGES, examples, name_of, write_files


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=name_of)
def test_links_lead_to_files_and_headings(page):
    for target, heading in re.findall(r"]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        file = page.parent / target if target else page
        assert file.exists(), target
        if heading:
            titles = re.findall(r"^#+ (.*)", file.read_text().lower(), re.MULTILINE)
            assert heading in [re.sub(r"[^\w -]", "", title).replace(" ", "-") for title in titles]


def parser_of(command):
    parser = argparse.ArgumentParser(command, allow_abbrev=False)
    command_module(command).add_arguments(parser)
    return parser


def parse_command(line):
    """Our command in a line must take its flags, and a script or a target must exist."""
    words = shlex.split(line.removesuffix("&"))
    if scripts := [word for word in words if re.fullmatch(r"[\w/]+/\w+\.py", word)]:
        assert (ROOT / scripts[0]).is_file()
    for start, word in enumerate(words, start=1):
        script = re.fullmatch(r"tools/(train|eval|benchmark)\.py", word)
        if script or (word.startswith("ppdet-lite") and words[start - 2] != "-t"):
            command, *flags = [script[1], *words[start:]] if script else words[start:]
            parser_of(command).parse_args(flags)
    if words[0] == "make":
        assert f"\n{words[1]}:" in (ROOT / "Makefile").read_text()
    if extras := re.search(r'"\.\[(.*)]"', line):
        project = (ROOT / "pyproject.toml").read_text()
        assert all(f"\n{extra} = [" in project for extra in extras[1].split(","))


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_each_example_parses(page):
    """test_examples.py also runs each, unless not_run.py says why it cannot."""
    for example in examples(page):
        if example.language == "sh":
            parse_command(example.code)
        elif example.language in ("python", "py"):
            compile(example.code, name_of(page), "exec")
        else:
            assert example.language == "yaml" and example.file_name, "start it with # NAME.yml"


def test_each_reason_not_to_run_an_example_is_needed():
    pages = [page for page in PAGES if name_of(page) not in not_run.PAGES]
    shown = [example.code for page in pages for example in examples(page)]
    assert [one for one in not_run.EXAMPLES if not any(re.search(one, c) for c in shown)] == []


def test_each_config_is_valid_over_the_bundled_one_that_it_names(tmp_path, monkeypatch):
    """test_examples.py trains them over a stand-in."""
    monkeypatch.chdir(tmp_path)
    configs = [name for page in PAGES for name in write_files(page) if name.endswith(".yml")]
    assert configs
    for name in configs:
        check_config(Workspace(load_config(name)))


def test_each_flag_in_the_text_exists():
    flags = {name: set(parser_of(name)._option_string_actions) for name in COMMANDS}
    of_others = "--no-deps --build-arg --rank --nproc_per_node --conf-threshold --conv-mask-to-poly"
    flags[""] = set(of_others.split()).union(*flags.values())
    skipped = ("paddledetection", "performance", "README")  # with refused flags, or scripts'
    for page in (page for page in PAGES if page.stem not in skipped):
        text = re.sub(r"(?s)```.*?```", "", page.read_text())
        start = rf"(?:ppdet-lite )?({'|'.join(COMMANDS)}|) ?"
        for command, rest in re.findall(rf"`{start}(--\w[^`]*)`", text):
            assert set(re.findall(r"--\w[\w-]*", rest)) <= flags[command], (page.name, rest)


def test_the_readmes_figures_are_those_of_the_performance_page():
    figures = re.findall(r"[\d.]+×", (ROOT / "README.md").read_text())
    measured = re.findall(r"[\d.]+×", (ROOT / "docs/performance.md").read_text())
    assert figures and set(figures) <= set(measured)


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
