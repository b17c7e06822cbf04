"""Choosing among files of one name, in a time that does not depend on their number."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from pathlib import Path

_FEW = 16  # so few files are indexed anew each time, which saves the memory


class Namesakes:
    """Files by name, indexed by the folders that they lie in and by their `tags`."""

    def __init__(
        self,
        files: Mapping[str, Sequence[Path]],
        tags: Callable[[Path], Iterable[str | None]] = lambda file: (),
    ) -> None:
        self.files, self._tags = files, tags
        self._indexes: dict[str, dict[Hashable, set[Path]]] = {}

    def has(self, name: str, tag: str) -> bool:
        return tag in self._index(name)

    def nearest(self, name: str, path: Path, tags: Sequence[str | None] = ()) -> list[Path]:
        """Of the files with this name and all the `tags`, those that share most of `path`."""
        index = self._index(name)
        for prefix in _prefixes(path):
            candidates = sorted((index.get(key, set()) for key in (prefix, *tags)), key=len)
            if found := set.intersection(*candidates):
                return sorted(found, key=str)
        return []

    def _index(self, name: str) -> dict[Hashable, set[Path]]:
        if name in self._indexes:
            return self._indexes[name]
        files, index = self.files.get(name, ()), dict[Hashable, set[Path]]()
        for file in files:
            for key in (*_prefixes(file), *self._tags(file)):
                index.setdefault(key, set()).add(file)
        if len(files) > _FEW:
            self._indexes[name] = index
        return index


def _prefixes(path: Path) -> list[tuple[str, ...]]:
    """The longest first."""
    parts = path.parts
    return [parts[:length] for length in range(len(parts), -1, -1)]
