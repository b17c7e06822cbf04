"""Parsing XML from anywhere, in any encoding, within limits."""

from __future__ import annotations

import io
from pathlib import Path
from xml.etree.ElementTree import Element

from defusedxml import DefusedXmlException, ElementTree

from ppdet_lite.errors import DataError
from ppdet_lite.files import read_text

MAX_DEPTH = 100
MAX_BYTES = 64 << 20


def read_xml(path: Path) -> Element:
    """The root element. Tags lose their namespaces."""
    depth = 0
    try:
        text = io.StringIO(read_text(path, DataError, max_bytes=MAX_BYTES).lstrip())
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
