"""The pages of the manual, and the code in them."""

import re

from tests.engine.project import ROOT

PAGES = [ROOT / name for name in ("README.md", "CONTRIBUTING.md", "deploy/README.md")]
PAGES += sorted(ROOT.glob("docs/*.md"))
COMMANDS_PAGE, KEYS_PAGE = ROOT / "docs/commands.md", ROOT / "docs/keys.md"


def blocks(page, language):
    return re.findall(rf"```(?:{language})\n(.*?)```", page.read_text(), re.DOTALL)


def words_in_code():
    """Every word that the manual shows in a code span or block.

    The reference is left out, so that a flag or a key does not publish a Python name like it.
    """
    written = (page for page in PAGES if page not in (COMMANDS_PAGE, KEYS_PAGE))
    spans = (span for page in written for span in re.findall(r"`+([^`]+)`+", page.read_text()))
    return {word for span in spans for word in re.findall(r"\w+", span)}
