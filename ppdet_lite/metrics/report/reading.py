"""Read `eval_report.json`, and check the parts that a comparison uses."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

from ppdet_lite.errors import UserError
from ppdet_lite.files import read_text
from ppdet_lite.metrics.bootstrap import ImageMatches
from ppdet_lite.metrics.report import REPORT_FORMAT, REPORT_JSON
from ppdet_lite.metrics.report.data import Json


def read_report(folder: Path) -> Json | None:
    """The content of the folder's report, if it has one."""
    if not (path := folder / REPORT_JSON).is_file():
        return None
    try:
        report = json.loads(read_text(path, UserError))
        if report["format"] != REPORT_FORMAT:
            raise UserError(f"{path} is of a later format. Upgrade ppdet_lite.")
        if _is_valid(report):
            return report
    except (ValueError, RecursionError, LookupError, TypeError, AttributeError):
        pass
    raise UserError(f"{path} is damaged. Delete it, or write it again with ppdet-lite eval.")


def _is_valid(report: Any) -> bool:
    """A part that is missing, or of another type, may raise instead."""
    classes = report["classes"]
    if (matches := report.get("matches")) is not None:
        ImageMatches.decode(matches, len(classes))
    curve = report["curves"]["precision_by_recall"] if "curves" in report else []
    scores = [*report["metrics"].values(), *(one.get("ap") for one in classes), *curve]
    texts = [report["data"], report.get("split") or "", *(one["name"] for one in classes)]
    return (
        0 <= report["images"] < 1e9
        and all(one is None or abs(one) < 1e9 for one in scores)
        and all(isinstance(one, str) for one in texts)
    )
