"""The classes that a model detects."""

from __future__ import annotations

from typing import NamedTuple


class Category(NamedTuple):
    """A class. A model's label is its position among the classes; `id` is the data set's own."""

    id: int
    name: str


Classes = tuple[Category, ...]


class ClassAxis(NamedTuple):
    """The layout of the classes in a weight tensor.

    `axis` is divided into `groups` equal parts, such as one for each anchor. Each part has `before`
    rows of no class, `each` rows for every class, and `after` rows such as the background's.
    `leading` rows of no class come before all the parts.
    """

    axis: int = 0
    groups: int = 1
    before: int = 0
    each: int = 1
    after: int = 0
    leading: int = 0
