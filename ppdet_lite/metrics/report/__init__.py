"""The evaluation report: a self-contained HTML page, and its data as JSON."""

from __future__ import annotations

import json

from ppdet_lite.metrics.matching import Matches
from ppdet_lite.metrics.report.data import Json
from ppdet_lite.metrics.report.page import render_page

REPORT_PAGE, _JSON_FILE = "eval_report.html", "eval_report.json"
REPORT_FILES = (REPORT_PAGE, _JSON_FILE)


def render_files(data: Json, matches: Matches) -> dict[str, str]:
    """The text of each report file, by file name."""
    return {_JSON_FILE: json.dumps(data, allow_nan=False), REPORT_PAGE: render_page(data, matches)}
