"""The pages of the manual, and the code in them."""

import re
from pathlib import Path
from typing import NamedTuple

from tests.engine.project import ROOT

PAGES = [ROOT / name for name in ("README.md", "CONTRIBUTING.md", "deploy/README.md")]
PAGES += sorted(ROOT.glob("docs/*.md"))
COMMANDS_PAGE, KEYS_PAGE = ROOT / "docs/commands.md", ROOT / "docs/keys.md"
PYTHON_PAGES = [
    ROOT / f"docs/{name}.md" for name in ("python", "extending", "deployment", "tracking")
]

_FENCED = r"^ *```(?P<language>\w*)\n(?P<code>(?s:.*?))^ *```"
_INDENTED = r"(?<=\n\n)(?P<indented>(?:    \S.*\n)+)"


class Example(NamedTuple):
    """A shell command, or a block in another language."""

    language: str
    code: str

    @property
    def file_name(self):
        """A block that starts with a comment such as `# my.yml` is (part of) that file."""
        name = re.match(r"# (\w+\.(?:py|yml))\n", self.code)
        return name and name[1]


def name_of(page):
    return page.relative_to(ROOT).as_posix()


def blocks(page, language):
    return re.findall(rf"```(?:{language})\n(.*?)```", page.read_text(), re.DOTALL)


def examples(page):
    """In their order. A `text` block shows output, and is none."""
    for block in re.finditer(f"{_FENCED}|{_INDENTED}", page.read_text(), re.MULTILINE):
        if block["indented"] or block["language"] in ("sh", "bash"):
            lines = (block["indented"] or block["code"]).replace("\\\n", "").splitlines()
            commands = (line.partition(" # ")[0].strip() for line in lines)
            yield from (Example("sh", command) for command in commands if command)
        elif block["language"] != "text":
            yield Example(block["language"], block["code"])


def write_files(page):
    """Writes the blocks that are files, in the current folder. Returns their names."""
    files = [example for example in examples(page) if example.file_name]
    for example in files:
        with Path(example.file_name).open("a") as file:
            file.write(example.code)
    return {example.file_name for example in files}


def words_in_code():
    """Every word in a code span or block of the pages about Python.

    On other pages, a flag, a key or a file would publish a Python name like it.
    """
    text = "".join(page.read_text() for page in PYTHON_PAGES)
    return {word for span in re.findall(r"`+([^`]+)`+", text) for word in re.findall(r"\w+", span)}
