"""The columns that `check-data` and `convert` look for in labels, with no model to name them."""

from __future__ import annotations

from collections.abc import Iterable

from ppdet_lite.datasets.catalog import Catalog
from ppdet_lite.structures import ColumnTypes

LABEL_COLUMNS: ColumnTypes = {}
"""Masks are not among them, since they take ten times the memory of boxes."""


def label_columns(catalogs: Iterable[Catalog]) -> ColumnTypes:
    """Those of `LABEL_COLUMNS` whose key the readers have seen."""
    fields = {key for one in catalogs for split in one.splits for key in one.table(split).fields}
    return {name: one for name, one in LABEL_COLUMNS.items() if (one.key or name) in fields}
