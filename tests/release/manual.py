"""The pages of the manual, and the code in them."""

import re

from tests.engine.project import ROOT

PAGES = [ROOT / "README.md", ROOT / "deploy" / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page, language):
    return re.findall(rf"```(?:{language})\n(.*?)```", page.read_text(), re.DOTALL)


def words_in_code():
    """Every word that the manual shows in a code span or block."""
    spans = (span for page in PAGES for span in re.findall(r"`+([^`]+)`+", page.read_text()))
    return {word for span in spans for word in re.findall(r"\w+", span)}
