"""Parsing XML from anywhere, in any encoding, within limits."""

from __future__ import annotations

import io
import json
import re
from contextlib import suppress
from pathlib import Path
from xml.etree.ElementTree import Element

from defusedxml import DefusedXmlException, ElementTree

from ppdet_lite.errors import DataError

MAX_DEPTH = 100
MAX_BYTES = 64 << 20
_DECLARED_ENCODING = re.compile(rb"""^\s*<\?xml[^>]*encoding\s*=\s*["']([\w.-]+)""")


def read_xml(path: Path) -> Element:
    """The root element. Tags lose their namespaces."""
    depth = 0
    try:
        text = io.StringIO(_text(path).lstrip())
        for event, element in ElementTree.iterparse(text, ("start", "end")):
            depth += 1 if event == "start" else -1
            if depth > MAX_DEPTH:
                raise DataError(f"{path} is nested over {MAX_DEPTH} deep. Is it a label file?")
            element.tag = element.tag.rpartition("}")[2]
    except ElementTree.ParseError as error:
        raise DataError(f"{path} is not valid XML: {error}. Mend it.") from None
    except DefusedXmlException:
        raise DataError(f"{path} declares XML entities. Write their text in place.") from None
    return element


def _text(path: Path) -> str:
    """Editors change the encoding and leave the declaration, so that is only one of two guesses."""
    try:
        if path.stat().st_size > MAX_BYTES:
            raise DataError(f"{path} is larger than {MAX_BYTES >> 20} MiB. Is it a label file?")
        data = path.read_bytes()
    except OSError as error:
        raise DataError(f"{path} cannot be read: {error.strerror}.") from None
    declared = [name.decode() for name in _DECLARED_ENCODING.findall(data[:200])]
    readings = []
    for encoding in [*declared, json.detect_encoding(data)]:
        with suppress(UnicodeError, LookupError):
            readings.append(data.decode(encoding))
    if not readings:
        raise DataError(f"{path} is not in UTF-8 or the encoding it declares. Save it as UTF-8.")
    # UTF-8 that is misread falls apart into more characters.
    return min(readings, key=lambda text: ("<" not in text, len(text)))
