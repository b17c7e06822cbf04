"""Parse text, JSON and XML label files, with errors that name the file and the record."""

from __future__ import annotations

import io
import json
import re
import reprlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, ClassVar, TypeVar
from xml.etree.ElementTree import Element

from defusedxml import DefusedXmlException, ElementTree

from ppdet_lite.datasets.fields import FieldError
from ppdet_lite.datasets.findings import some_of
from ppdet_lite.errors import DataError
from ppdet_lite.files import collector_paused, decode_text, read_bytes, read_text

T = TypeVar("T")
Record = dict[str, Any]

_MAX_XML_DEPTH = 100
_MAX_XML_BYTES = 64 << 20
_LEGACY_DECLARATION = re.compile(rb"""\s*<\?xml[^>]*encoding\s*=\s*["'](?!utf)([\w.-]+)""", re.I)


@contextmanager
def located(file: Path, place: str = "") -> Iterator[None]:
    """Add the file and the `place` in it, such as `:3` for a line, to a `FieldError`."""
    try:
        yield
    except FieldError as error:
        raise DataError(f"{file}{place}: {error}.") from None


def read_start(path: Path, size: int) -> bytes:
    """The first bytes, without zeros, so that ASCII letters look the same in every encoding."""
    try:
        with path.open("rb") as file:
            return file.read(size).replace(b"\0", b"")
    except OSError as error:
        raise DataError(f"{path} cannot be read: {error.strerror}.") from None


def text_lines(path: Path) -> list[tuple[int, str]]:
    """The lines that are not blank, with their numbers."""
    text = read_text(path, DataError).replace("\ufeff", "").rstrip("\x1a")
    lines = enumerate((line.strip() for line in text.splitlines()), start=1)
    return [(number, line) for number, line in lines if line]


def read_xml(path: Path) -> Element:
    """The root element, with namespaces removed from all tags."""
    [root] = (element for depth, element in xml_elements(path) if depth == 0)
    return root


def xml_elements(path: Path, max_bytes: int = _MAX_XML_BYTES) -> Iterator[tuple[int, Element]]:
    """Each element, once it is complete, with its depth. The root is the last, at depth 0."""
    text, depth = io.StringIO(_xml_text(path, max_bytes).lstrip()), 0
    try:
        for event, element in ElementTree.iterparse(text, ("start", "end")):
            depth += 1 if event == "start" else -1
            if depth > _MAX_XML_DEPTH:
                raise DataError(f"{path} is nested over {_MAX_XML_DEPTH} deep. Is it a label file?")
            if event == "end":
                element.tag = element.tag.rpartition("}")[2]
                yield depth, element
    except ElementTree.ParseError as error:
        raise DataError(f"{path} is not valid XML: {error}. Fix it.") from None
    except DefusedXmlException:
        raise DataError(f"{path} declares XML entities. Write their text in place.") from None


def _xml_text(path: Path, max_bytes: int) -> str:
    """Python's parser cannot read a declared encoding such as GBK, so it is given text."""
    data = read_bytes(path, DataError, max_bytes)
    if declared := _LEGACY_DECLARATION.match(data[:200]):
        with suppress(UnicodeError, LookupError):
            text = data.decode(declared[1].decode())
            # Editors keep the declaration when they save as UTF-8. It then gives more characters.
            if len(text) <= len(data.decode(errors="surrogateescape")):
                return text
    return decode_text(data, path, DataError)


def read_json(
    path: Path, advice: str = "", object_hook: Callable[[Record], Record] | None = None
) -> Any:
    try:
        with collector_paused():
            return json.loads(read_text(path, DataError), object_hook=object_hook)
    except (ValueError, RecursionError) as error:
        cause = "it is nested too deeply" if isinstance(error, RecursionError) else error
        raise DataError(f"{path} is not valid JSON: {cause}. Fix it. {advice}".strip()) from None


class JsonFile:
    """A JSON object whose values are lists of records."""

    format_name: ClassVar[str]
    advice: ClassVar[str]  # for a file that is not in this format

    def __init__(self, path: Path, object_hook: Callable[[Record], Record] | None = None) -> None:
        self.path, content = path, read_json(path, self.advice, object_hook)
        self.content: Record = content if isinstance(content, dict) else {}

    def each(self, key: str, read: Callable[[Record], T], *, required: bool = True) -> list[T]:
        """Call `read` on each record of the list `key`. It may raise `FieldError`."""
        records = self.content.get(key)
        if records is None and not required:
            return []
        if not isinstance(records, list):
            keys = some_of([f"'{one}'" for one in self.content], 10) or "none"
            raise DataError(
                f"{self.path} has no list of '{key}', so it does not hold {self.format_name} "
                f"labels. Its keys are {keys}. {self.advice}"
            )
        results = []
        for position, record in enumerate(records):
            self._current = key, position, record
            try:
                if not isinstance(record, dict):
                    raise FieldError(f"expected an object, not {reprlib.repr(record)}")
                results.append(read(record))
            except FieldError as error:
                raise DataError(f"{self.locate()}: {error}. Fix or remove it.") from None
        return results

    def locate(self) -> str:
        """Name the file and the record that `each` is reading."""
        key, position, record = self._current
        has_id = isinstance(record, dict) and "id" in record
        return f"{self.path}: {key}[{position}]" + (f" (id {record['id']!r})" if has_id else "")
