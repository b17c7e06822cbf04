"""The columns that `check-data` and `convert` look for in labels, with no model to name them."""

from __future__ import annotations

from collections.abc import Iterable

from ppdet_lite.columns import CORNERS, KEYPOINTS, Corners, Keypoints
from ppdet_lite.datasets.catalog import Catalog
from ppdet_lite.datasets.polygons import OTHER_OUTLINE, ROTATED_BOX
from ppdet_lite.datasets.skeletons import joined_skeleton
from ppdet_lite.structures import ColumnTypes

LABEL_COLUMNS: ColumnTypes = {CORNERS: Corners}
"""Masks are not among them, since they take ten times the memory of boxes."""


def label_columns(catalogs: Iterable[Catalog]) -> ColumnTypes:
    """Those of `LABEL_COLUMNS` whose key the readers have seen, and any keypoints."""
    tables = [one.table(split) for one in catalogs for split in one.splits]
    fields = {key for table in tables for key in table.fields}
    is_rotated = ROTATED_BOX in fields and OTHER_OUTLINE not in fields
    fields = fields | {CORNERS} if is_rotated else fields - {CORNERS}
    columns = {name: one for name, one in LABEL_COLUMNS.items() if (one.key or name) in fields}
    skeleton = joined_skeleton(stated for table in tables for stated in table.skeletons)
    return columns | ({KEYPOINTS: Keypoints.for_skeleton(skeleton)} if skeleton else {})
