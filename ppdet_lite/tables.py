"""Plain-text tables."""

from __future__ import annotations

import io
from collections.abc import Iterable, Sequence

_UNLIMITED_WIDTH = 10_000


def format_table(rows: Iterable[Sequence[object]], *, text_columns: int = 1) -> str:
    """One line for each row, never cut or wrapped. Cells are not read as markup.

    The first `text_columns` columns are aligned left, and the others right.
    """
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table, output = Table.grid(padding=(0, 2)), io.StringIO()
    for row in rows:
        table.add_row(*(Text(_on_one_line(str(cell))) for cell in row))
    for column in table.columns[text_columns:]:
        column.justify = "right"
    console = Console(file=output, width=_UNLIMITED_WIDTH, color_system=None, force_jupyter=False)
    console.print(table)
    return "\n".join(line.rstrip() for line in output.getvalue().splitlines())


def _on_one_line(text: str) -> str:
    return "".join(letter if letter.isprintable() else " " for letter in text)
