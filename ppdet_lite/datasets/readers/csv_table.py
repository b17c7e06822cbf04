"""Parse CSV files as programs and spreadsheets save them, in any region's notation."""

from __future__ import annotations

import csv
import io
import itertools
import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from ppdet_lite.datasets.fields import FieldError, number
from ppdet_lite.errors import DataError
from ppdet_lite.files import read_text

CSV_SUFFIXES = (".csv", ".tsv")
TABLE_SUFFIXES = (*CSV_SUFFIXES, ".txt")  # as which Excel saves "Unicode Text"

_DELIMITERS = ",;\t|"
_MAX_TITLE_ROWS = 30
_SEARCHED_LETTERS = 1 << 16
_NOT_IN_KEYS = re.compile(r"\([^(]*\)|\[[^[]*\]|[\W_]")  # units, spaces and punctuation
_SCORE_KEY = re.compile(r"score|confidence|probability|^conf$|^prob$")
_SCORE = re.compile(r"\d*[.,]0*[1-9].*|\d\d+.*")  # a flag or a grade has one digit
_SPACE_IN_NUMBER = re.compile(r"(?<=\d)[\s'\u2019](?=\d{3}(?!\d))")
_MAY_BE_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")
_BOTH_MARKS = re.compile(r"[-+]?\d{1,3}([.,])\d{3}(?!\1)[.,]\d+")


class Columns(NamedTuple):
    """Where a file's table starts, and which column holds what."""

    delimiter: str
    first_row: int  # counted from 0; a header is before it
    header: Sequence[str]
    positions: Mapping[str, int]


def column_key(title: str) -> str:
    """The same for `xmin`, `X_Min` and `x min (px)`."""
    return _NOT_IN_KEYS.sub("", title.lower())


def first_rows(text: str) -> Iterator[tuple[str, int, list[str]]]:
    """Each delimiter with each of the first rows that are not blank, and the row's index."""
    for delimiter in _DELIMITERS:
        for index, cells in itertools.islice(_filled_rows(text, delimiter), _MAX_TITLE_ROWS):
            yield delimiter, index, cells


def _filled_rows(text: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """The rows at the start of any text, which may be no table at all."""
    with suppress(csv.Error):
        for index, (_, cells) in enumerate(_rows(text[:_SEARCHED_LETTERS], delimiter)):
            if any(cells):
                yield index, cells


def find_header(
    text: str, required: Mapping[str, Sequence[str]], optional: Mapping[str, Sequence[str]]
) -> Columns | None:
    """The first row that has all required columns. Each column may have any of several keys.

    A table with scores holds detections, and so does not count.
    """
    for delimiter, index, cells in first_rows(text):
        keys, positions = list(map(column_key, cells)), {}
        for column, aliases in (*required.items(), *optional.items()):
            if key := next((alias for alias in aliases if alias in keys), None):
                positions[column] = keys.index(key)
        if positions.keys() >= required.keys():
            columns = Columns(delimiter, index + 1, cells, positions)
            return None if _has_scores(text, columns) else columns
    return None


def has_rows(text: str, columns: Columns | None) -> bool:
    return columns is not None and any(_body(text, columns))


def _body(text: str, columns: Columns) -> Iterator[list[str]]:
    rows = _filled_rows(text, columns.delimiter)
    return (cells for index, cells in rows if index >= columns.first_row)


def _has_scores(text: str, columns: Columns) -> bool:
    is_score = [_SCORE_KEY.search(column_key(title)) for title in columns.header]
    cells = (cell for row in _body(text, columns) for cell in itertools.compress(row, is_score))
    return any(is_score) and any(map(_SCORE.fullmatch, cells))


def small_table(file: Path) -> list[list[str]]:
    """The rows of a table with no fixed header, such as class names and their ids."""
    text = read_text(file, DataError)
    pairs = Counter(delimiter for delimiter, _, cells in first_rows(text) if len(cells) > 1)
    try:
        return [cells for _, cells in _rows(text, max(_DELIMITERS, key=pairs.__getitem__))]
    except csv.Error as error:
        raise DataError(f"{file} is not valid CSV: {error}. Check its quotes.") from None


def _rows(text: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """Each row, with the number of its last line."""
    lines = io.StringIO(text.rstrip("\x1a"), newline="")
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    return ((reader.line_num, [cell.strip(" \t\u00a0\ufeff") for cell in row]) for row in reader)


class CsvTable:
    """`find_columns` locates the table in the file's text. `expected` describes its columns."""

    def __init__(
        self, file: Path, find_columns: Callable[[str], Columns | None], expected: str
    ) -> None:
        self._file, self._text = file, read_text(file, DataError)
        if not (columns := find_columns(self._text)):
            raise DataError(f"{file} must have the columns {expected}.")
        self._columns, self._line = columns, 0
        keys = list(map(column_key, columns.header))
        for title in (columns.header[at] for at in columns.positions.values() if keys):
            if keys.count(column_key(title)) > 1:
                raise DataError(f"{file} has two columns '{title}'. Remove or rename one.")
        self._decimal_marks = {"."} if columns.delimiter == "," else set()
        # The first number like 1,234, by its mark and column, and the columns with whole numbers.
        self._doubts: dict[str, dict[str, tuple[int, str]]] = {}
        self._whole_columns: set[str] = set()

    def key(self, column: str) -> str:
        """Which of its possible keys the column has in the header, if there is one."""
        _, _, header, positions = self._columns
        return column_key(header[positions[column]]) if header else ""

    def each(self, read: Callable[[dict[str, str]], None]) -> None:
        """Call `read` with each row's cells by column. It may raise `FieldError`."""
        delimiter, first_row, header, positions = self._columns
        width = len(header) or max(positions.values()) + 1
        try:
            for line, cells in itertools.islice(_rows(self._text, delimiter), first_row, None):
                self._line = line
                if any(cells[width:]):
                    raise FieldError(
                        f"the row has {len(cells)} values for {width} columns. "
                        f"Put quotes round a value that holds {delimiter!r}"
                    )
                if any(cells) and cells != header:
                    cells += [""] * (width - len(cells))
                    row = {column: cells[at] for column, at in positions.items()}
                    if any("\n" in cell for cell in row.values()):
                        raise FieldError("a value spans several lines. Check the quotes above")
                    read(row)
        except (FieldError, csv.Error) as error:
            raise DataError(f"{self._file}:{self._line}: {error}.") from None
        for mark, doubts in self._doubts.items():
            every_corner_has_it = len(doubts.keys() - self._whole_columns) >= 4
            if mark not in self._decimal_marks and not every_corner_has_it:
                line, cell = min(doubts.values())
                raise DataError(
                    f"{self._file}:{line}: in {cell}, '{mark}' may mark decimals or thousands. "
                    "Save the numbers without thousands separators, or with another count of "
                    "decimals than three."
                )

    def number(self, row: Mapping[str, str], column: str) -> float:
        """A decimal mark is a point or a comma. The whole file must show that 1,234 has one."""
        cell = _SPACE_IN_NUMBER.sub("", row[column])
        if both := _BOTH_MARKS.fullmatch(cell):
            cell = cell.replace(both[1], "")
        mark = "," if "," in cell else "."
        if mark not in cell:
            self._whole_columns.add(column)
        elif mark not in self._decimal_marks:
            if _MAY_BE_THOUSANDS.fullmatch(cell):
                self._doubts.setdefault(mark, {}).setdefault(column, (self._line, cell))
            else:
                self._decimal_marks.add(mark)
        return number(cell.replace(",", ".") or None, column)
