"""JSON files that hold lists of records."""

from __future__ import annotations

import json
import reprlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, ClassVar, TypeVar

from ppdet_lite.datasets.fields import FieldError
from ppdet_lite.errors import DataError
from ppdet_lite.files import read_text

T = TypeVar("T")
Record = dict[str, Any]


class JsonFile:
    """A parsed file, which names the record at fault in every complaint."""

    kind: ClassVar[str]
    advice: ClassVar[str]  # for a file that is not of this kind

    def __init__(self, path: Path, on_record: Callable[[Record], Record] | None = None) -> None:
        self.path = path
        self._current: tuple[str, int, Any]
        text = read_text(path, DataError)
        try:
            content = json.loads(text, object_hook=on_record)
        except (ValueError, RecursionError) as error:
            cause = "it is nested too deeply" if isinstance(error, RecursionError) else error
            raise DataError(f"{path} is not valid JSON: {cause}. Mend it. {self.advice}") from None
        self._content = content if isinstance(content, dict) else {}

    def get(self, key: str) -> Any:
        return self._content.get(key)

    def each(self, key: str, read: Callable[[Record], T], *, required: bool = True) -> list[T]:
        """What `read` makes of each record in the list called `key`."""
        records = self.get(key)
        if records is None and not required:
            return []
        if not isinstance(records, list):
            raise DataError(
                f"{self.path} has no list of '{key}', so it does not hold {self.kind} labels. "
                + self.advice
            )
        results = []
        for position, record in enumerate(records):
            self._current = key, position, record
            try:
                if not isinstance(record, dict):
                    raise FieldError(f"expected an object, not {reprlib.repr(record)}")
                results.append(read(record))
            except FieldError as error:
                raise DataError(f"{self.locate()}: {error}. Mend or remove it.") from None
        return results

    def locate(self) -> str:
        """The file, and the record that `each` is reading."""
        key, position, record = self._current
        has_id = isinstance(record, dict) and "id" in record
        return f"{self.path}: {key}[{position}]" + (f" (id {record['id']!r})" if has_id else "")
