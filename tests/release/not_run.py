"""The manual's examples that test_examples.py does not run, and why. test_manual.py parses them."""

import re

from tests.release.manual import name_of

PAGES = {
    "CONTRIBUTING.md": "it runs these tests, or rewrites files of the checkout",
    "docs/performance.md": "a benchmark needs real data, other programs, or minutes",
    "docs/tutorial.md": "test_tutorial.py runs it as a notebook, with a browser",
}
EXAMPLES = {  # by a pattern in the code
    r"^(pip|make|micromamba|sudo apt-get) ": "it installs packages from the network",
    r"^(\. \.venv/bin/activate|export \w+=)": "it only sets up the shell",
    r"^docker ": "it needs Docker",
    r"^(cmake |build/detect )": "tests/serving/test_cpp.py builds and runs that program",
    r" --gpus?\b": "it needs a GPU",
    r"hf://| detr_r50_hf ": "it downloads weights",
    r" serve-data |\.servers=": "it needs other machines; tests/data_server runs it on loopback",
    r" --label_studio_url |^cvat-cli ": "it needs that tool's server; tests/serving has mocks",
    r"^visualdl ": "it is another program's server, which needs a browser",
}
LANGUAGES = {"py": "it is Ultralytics' code, which is no dependency"}


def reason(page, example):
    """None for an example that is run."""
    by_code = (why for pattern, why in EXAMPLES.items() if re.search(pattern, example.code))
    return PAGES.get(name_of(page)) or LANGUAGES.get(example.language) or next(by_code, None)
