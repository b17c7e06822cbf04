"""What `--data`, `--data_format`, `--classes` and `--rename` name together."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from ppdet_lite.datasets.catalog import Catalog, open_catalog
from ppdet_lite.datasets.class_mapping import ClassMapping
from ppdet_lite.datasets.classes import clean_name
from ppdet_lite.datasets.data_folder import DataFolder
from ppdet_lite.datasets.data_folders import DataFolders
from ppdet_lite.datasets.dataset import Dataset
from ppdet_lite.datasets.findings import some_of
from ppdet_lite.datasets.layouts import Format
from ppdet_lite.datasets.layouts.layout import COCO_KEYPOINTS
from ppdet_lite.datasets.layouts.recognition import UnknownFormatError
from ppdet_lite.datasets.paths import absolute_path
from ppdet_lite.errors import DataError, UserError
from ppdet_lite.structures import ColumnTypes

StrPath = str | os.PathLike[str]


@dataclass(frozen=True)
class DataSources:
    paths: tuple[str, ...]
    formats: tuple[Format | None, ...]
    choice: ClassMapping
    run_choice: ClassMapping = field(default_factory=ClassMapping)  # its names may be absent here

    @classmethod
    def of(
        cls,
        data: Data | None,
        data_format: Format | Sequence[Format | None] | None = None,
        classes: str | Iterable[str] | None = None,
        rename: Mapping[str, str] | Iterable[tuple[str, str]] | None = None,
    ) -> DataSources | None:
        """Check the flags, or Python's arguments of the same names. None without `data`."""
        if isinstance(data, DataSources):
            return data
        if data is None:
            others = {"--data_format": data_format, "--classes": classes, "--rename": rename}
            for flag in filter(others.get, others):
                raise UserError(f"{flag} has no effect on its own. Add --data PATH.")
            return None
        listed = [data] if isinstance(data, str | os.PathLike) else data
        paths = tuple(os.fspath(path) for path in listed)
        if not (paths and all(paths)):
            raise UserError("--data is empty. Name the folder of images and labels.")
        formats = (
            [data_format] if data_format is None or isinstance(data_format, str) else data_format
        )
        if len(formats) not in (1, len(paths)):
            raise UserError("Give --data_format once, or once for each --data in the same order.")
        sources = cls(paths, (tuple(formats) * len(paths))[: len(paths)], _choice(classes, rename))
        for path in sources.resolved_paths:
            if sources.resolved_paths.count(path) > 1:
                raise UserError(f"--data has {path} twice. Name it once.")
        return sources

    @classmethod
    def required(cls, data: Data | None, data_format: Format | None = None) -> DataSources:
        if not (sources := cls.of(data, data_format)):
            raise UserError("Name the folder of labelled images with --data PATH.")
        return sources

    @classmethod
    def stored(cls, section: Mapping[str, Any] | None) -> DataSources | None:
        """Those of a config's data set, if that is one that `--data` writes."""
        if not section or section.get("name") not in ("DataFolder", "DataFolders"):
            return None
        folders, format = section.get("dataset_dir"), section.get("format")
        paths = folders if isinstance(folders, tuple) else (str(folders),)
        formats = format if isinstance(format, tuple) else (format,) * len(paths)
        choice = _choice(section.get("keep_classes") or None, section.get("rename"))
        return cls(paths, formats, choice, run_choice=choice)

    def with_choice_of(self, run: DataSources | None) -> DataSources:
        """Rename and choose the classes as a run did, where these flags do not say otherwise."""
        if not run:
            return self
        return replace(self, choice=self.choice.over(run.choice), run_choice=run.choice)

    def with_default_format(self, format: Format | None) -> DataSources:
        return replace(self, formats=tuple(one or format for one in self.formats))

    @property
    def has_keypoint_files(self) -> bool:
        return any(one.layout.has_keypoint_files for one in self.catalogs())

    def with_keypoint_files(self) -> DataSources:
        """Read COCO's files of keypoints in place of the files of boxes beside them."""
        pairs = zip(self.formats, self.catalogs(), strict=True)
        formats = (COCO_KEYPOINTS if one.layout.has_keypoint_files else own for own, one in pairs)
        return replace(self, formats=tuple(formats))

    def with_any_labels(self) -> DataSources:
        """Data without labels of objects is read as classification data, if it can be."""
        try:
            self.catalogs()
        except UnknownFormatError as no_objects:
            try:
                (other := self.with_default_format("classification")).catalogs()
            except DataError:
                raise no_objects from None
            return other
        return self

    @property
    def resolved_paths(self) -> list[str]:
        return [str(absolute_path(path).resolve()) for path in self.paths]

    def catalogs(self, columns: ColumnTypes | None = None) -> list[Catalog]:
        return [open_catalog(*pair, columns) for pair in zip(self.paths, self.formats, strict=True)]

    def class_names(self) -> list[str]:
        """The classes of all the sources, joined by name."""
        catalogs = self.catalogs()
        self.choice.require_known([catalog.names for catalog in catalogs], self.run_choice)
        nameless = [one for one in catalogs if one.layout.is_nameless]
        for catalog in nameless if len(nameless) < len(catalogs) else ():
            if any(old == new for old, new in self.choice.new_names(catalog.names).items()):
                raise DataError(
                    f"The classes of {catalog.layout.root} have only numbers, so they cannot be "
                    "joined with the others by name. Add a classes.txt, or name them with --rename."
                )
        names = self.choice.joined(catalog.names for catalog in catalogs)
        if self.choice.keep and not names:
            raise DataError(
                f"The run kept only the classes {some_of(self.choice.keep, 10)}, and "
                f"{some_of(self.paths)} has none of them. Use --rename to match them."
            )
        return names

    def arguments(self) -> dict[str, Any]:
        """The data set's class as `name`, and the arguments that are the same for all splits."""
        paths, formats = self.resolved_paths, [one.layout.format for one in self.catalogs()]
        chosen = {"rename": self.choice.rename, "keep_classes": self.choice.keep}
        return {
            "name": "DataFolders" if paths[1:] else "DataFolder",
            "dataset_dir": paths if paths[1:] else paths[0],
            "format": formats if paths[1:] else formats[0],
            "classes": self.class_names(),
            **{key: value for key, value in chosen.items() if value},
        }

    def dataset(self, split: str, **arguments: Any) -> Dataset:
        """A `DataFolder`, or `DataFolders` if there are several."""
        arguments = self.arguments() | arguments | {"split": split}
        return (DataFolder if arguments.pop("name") == "DataFolder" else DataFolders)(**arguments)


Data = StrPath | Sequence[StrPath] | DataSources


def _choice(classes: Any, rename: Any) -> ClassMapping:
    pairs = rename.items() if isinstance(rename, Mapping) else rename or ()
    if any(isinstance(pair, str) or len(pair) != 2 for pair in pairs):
        raise UserError("--rename takes old and new names, as in {'old': 'new'}.")
    renamed: dict[str, str] = {}
    for old, new in (map(clean_name, map(str, pair)) for pair in pairs):
        if not new or renamed.setdefault(old, new) != new:
            raise UserError(f"--rename must give '{old}' one new name.")
    keep = [classes] if isinstance(classes, str) else list(classes or ())
    if classes is not None and not keep:
        raise UserError("--classes is empty. Name the classes to keep, or leave it out.")
    return ClassMapping(
        tuple(renamed.items()), tuple(dict.fromkeys(clean_name(str(n)) for n in keep))
    )
