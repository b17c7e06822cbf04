"""Detections as a table: as dicts, as CSV, and as HTML for a notebook."""

from __future__ import annotations

import base64
import csv
import html
import io
import json
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from ppdet_lite.structures import Detections

Table = dict[str, list[Any]]
"""The values of each column, by its name."""

BOX_KEYS = ("x1", "y1", "x2", "y2")
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
_PICTURE_SIDE, _SHOWN_ROWS = 960, 20


def as_table(found: Detections, names: Sequence[str], constants: Mapping[str, Any]) -> Table:
    """Plain Python values. Each of `constants` that is not None fills a column."""
    table: Table = {"name": list(names), "label": found.labels.tolist()}
    table["score"] = found.scores.tolist()
    table |= zip(BOX_KEYS, found.boxes.T.tolist(), strict=True)
    table |= {key: [value] * len(found) for key, value in constants.items() if value is not None}
    for name, column in found.extra.items():
        table[f"extra_{name}" if name in table else name] = column.to_json()
    return table


def as_csv(table: Table) -> str:
    text = io.StringIO()
    rows = [table, *zip(*table.values(), strict=True)]
    csv.writer(text).writerows(map(_csv_cell, row) for row in rows)
    return text.getvalue()


def _csv_cell(value: Any) -> Any:
    """A spreadsheet would run text that starts like a formula, unless an apostrophe precedes it."""
    if isinstance(value, str) and (value[:1] in _FORMULA_STARTS or value.lstrip()[:1] == "="):
        return f"'{value}"
    return json.dumps(value) if isinstance(value, list | dict) else value


def as_html(title: str, picture: NDArray[np.uint8], table: Table) -> str:
    """The picture, reduced to fit a page, and the first rows."""
    small, jpeg = Image.fromarray(picture), io.BytesIO()
    small.thumbnail((_PICTURE_SIDE, _PICTURE_SIDE))
    small.save(jpeg, "JPEG", quality=90)
    names, keys = table["name"], [key for key in BOX_KEYS if key in table]
    rows = [_html_row("th", "", "name", "score", *keys)] if names else []
    for row, name in enumerate(names[:_SHOWN_ROWS]):
        corners = (f"{table[key][row]:.0f}" for key in keys)
        rows.append(_html_row("td", str(row), name, f"{table['score'][row]:.2f}", *corners))
    if len(names) > _SHOWN_ROWS:
        rows.append(_html_row("td", "", f"and {len(names) - _SHOWN_ROWS} more"))
    source = f"data:image/jpeg;base64,{base64.b64encode(jpeg.getvalue()).decode()}"
    # The classes keep MathJax from reading a name with dollar signs as a formula.
    return (
        f'<div class="tex2jax_ignore mathjax_ignore"><p>{html.escape(title)}</p>'
        f'<img src="{source}" alt="The detections"><table>{"".join(rows)}</table></div>'
    )


def _html_row(tag: str, *cells: str) -> str:
    return f"<tr>{''.join(f'<{tag}>{html.escape(cell)}</{tag}>' for cell in cells)}</tr>"
