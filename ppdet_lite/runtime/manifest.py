"""`infer_cfg.yml`, the manifest of an export: its preprocessing, classes, task and NMS.

An ONNX file holds a copy in its metadata.
"""

from __future__ import annotations

import hashlib
import json
import logging
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Annotated, Any, Literal

import yaml

from ppdet_lite.columns import MASKS
from ppdet_lite.config import Config, dump_yaml, parse_yaml, thaw
from ppdet_lite.config.arguments import Between, Fraction, PixelScale, build_dataclass
from ppdet_lite.config.values import Origin, freeze
from ppdet_lite.errors import ExportError, UserError
from ppdet_lite.files import read_text
from ppdet_lite.history import HASH_DTYPE, History
from ppdet_lite.runtime.decoding import QueryDecoder
from ppdet_lite.runtime.export_folder import (
    MANIFEST,
    MANIFEST_OF_STEM,
    STEM,
    TRAINING_IMAGES,
    find_manifest,
    graph_files,
    hash_files,
    is_onnx,
    manifest_path,
    onnx_file,
)
from ppdet_lite.runtime.manifest_checks import (
    check_keys,
    check_stricter_nms,
    paddlex_name,
    parse_version,
)
from ppdet_lite.runtime.manifest_parts import (
    build_nms,
    build_pipeline,
    manifest_keys,
    task_of_manifest,
)
from ppdet_lite.runtime.nms import Suppression
from ppdet_lite.runtime.onnx_metadata import (
    IMAGES_KEY,
    MANIFEST_KEY,
    NAMES_KEY,
    read_metadata,
    verify_checksum,
    write_metadata,
)
from ppdet_lite.structures import Category, Classes
from ppdet_lite.tasks import Task
from ppdet_lite.transforms import Pipeline

logger = logging.getLogger(__name__)

_CHECKSUM_COMMENT = b"# As exported: "

OutputKind = Literal[
    "detections", "candidates", "input_candidates", "raw", "levels", "queries", "scores"
]
"""What a graph gives. docs/deployment.md has the shapes."""
_FORMAT_1_OUTPUTS = ("detections", "candidates", "raw")


@dataclass(frozen=True)
class Manifest:
    """The file's keys: PaddleDetection's, and those that we add."""

    arch: str
    Preprocess: Sequence[Any]
    label_list: Sequence[Any]
    format_version: int | None = None  # None in PaddleDetection's exports
    mode: str = "paddle"
    metric: str = "COCO"
    draw_threshold: Fraction = Task.default_threshold
    use_dynamic_shape: bool = False
    min_subgraph_size: int = 3
    task: Task = field(default_factory=Task)
    category_ids: Sequence[int] | None = None
    Global: Mapping[str, Any] | None = None  # PaddleX's, with the `model_name`
    outputs: OutputKind = "detections"
    box_masks: bool | None = None  # a negative `scale_factor` gives each mask within its box
    fpn_stride: Sequence[Annotated[int, Between(1, 4096)]] | None = None  # PicoDet's
    cell_offset: Fraction | None = None  # with `levels`: an anchor point's place in its cell
    DETRPostProcess: QueryDecoder | None = None  # with `queries`
    NMS: Mapping[str, Any] | None = None
    NMS_in_graph: Mapping[str, Any] | None = None  # as exported, if the graph includes NMS
    pixel_scale: PixelScale | None = None  # for images of over 8 bits
    history: History = field(default_factory=History)
    sha256: Mapping[str, str] | None = None  # of the other files; `{}` turns their check off
    path: Path = field(default=Path(MANIFEST), compare=False)  # the file that it was read from

    @classmethod
    def read(cls, export: Path) -> Manifest:
        """The manifest that applies to a folder or an ONNX file. The files' hashes are checked."""
        if graph := onnx_file(export):
            return cls._of_onnx_file(graph)
        manifest, graphs = cls.parse(export), graph_files(export)
        own = cls._embedded_in(graphs[0]) if graphs and is_onnx(graphs[0]) else None
        if own and manifest.sha256 is None:
            raise ExportError(
                f"{manifest.path} is from another export than {own.path}. Put this export's own "
                f"{manifest.path.name} back, or delete it: the ONNX file needs none."
            )
        manifest._verify_files(graphs)
        return manifest._with_training_images(own)

    @classmethod
    def parse(cls, folder: Path) -> Manifest:
        """Read only the YAML file."""
        path = manifest_path(folder)
        text = read_text(path, ExportError, max_bytes=64 << 20)
        manifest = cls._from_keys(parse_yaml(text, str(path)), path)
        # Keep names such as `no` and `010` as text.
        names = yaml.load(text, yaml.BaseLoader).get("label_list", manifest.label_list)
        return replace(manifest, label_list=names)

    @classmethod
    def _from_keys(cls, keys: Any, path: Path) -> Manifest:
        if not isinstance(keys, Config):
            raise ExportError(f"{path} does not describe a model. Export the model again.")
        version = parse_version(keys, path)
        check_keys(keys, path)
        known = {one.name for one in fields(cls)} - {"format_version", "task", "path"}
        task = Task() if _is_layout_model(keys.get("Global")) else task_of_manifest(keys, path)
        keys = keys.without(*(key for key in keys if key not in known))
        manifest = build_dataclass(cls, keys, "infer_cfg", Origin(str(path)))
        steps = keys["Preprocess"]  # with their line numbers, for errors
        manifest = replace(manifest, format_version=version, Preprocess=steps, task=task, path=path)
        manifest._check_output_keys()
        return manifest

    def _check_output_keys(self) -> None:
        lacks_columns = self.task.columns and self.outputs != "detections"
        if lacks_columns or (self.outputs == "scores") == self.task.has_boxes:
            key = "task"
        elif self.box_masks and MASKS not in self.task.columns:
            key = "box_masks"
        elif self.outputs == "queries" and not self.DETRPostProcess:
            key = "DETRPostProcess"
        else:
            return
        raise ExportError(
            f"{self.path}: {key} does not fit the outputs '{self.outputs}'. Put back what the "
            "export wrote, or export the model again."
        )

    @classmethod
    def _embedded_in(cls, graph: Path) -> Manifest | None:
        """The manifest in an ONNX file's metadata, if it has one."""
        metadata = read_metadata(graph) or {}
        if MANIFEST_KEY not in metadata:
            return None
        try:
            keys = freeze(json.loads(metadata[MANIFEST_KEY]), Origin(str(graph)))
            images = History.from_json({"image_hashes": metadata.get(IMAGES_KEY)}).image_hashes
        except (ValueError, RecursionError) as cause:
            raise ExportError(
                f"The metadata of {graph} is damaged: {cause}. Copy the file again."
            ) from None
        manifest = cls._from_keys(keys, graph)
        return replace(manifest, history=replace(manifest.history, image_hashes=images))

    @classmethod
    def _of_onnx_file(cls, graph: Path) -> Manifest:
        """The YAML file beside the graph wins if it was written for it, since users edit that."""
        if (metadata := read_metadata(graph)) is None:
            raise ExportError(
                f"{graph} is not an ONNX file, or is damaged. Give the folder or the ONNX file "
                "that export wrote, or copy it again."
            )
        own, beside = cls._embedded_in(graph), None
        try:
            beside = find_manifest(graph.parent) and cls.parse(graph.parent)
        except UserError:
            if graph.stem in MANIFEST_OF_STEM:  # it may be this graph's, with a mistake in an edit
                raise
        if beside and beside._describes(graph, own):
            if not own:
                beside._verify_files([])
            return beside._with_training_images(own)
        if own:
            verify_checksum(graph, metadata)
            return own
        other = f", and {beside.path} was not written for it" if beside else ""
        raise ExportError(
            f"{graph} holds no manifest{other}. If it is of ppdet_lite 0.1.0, PaddleDetection or "
            f"PaddleX, name it model.onnx and put its own {MANIFEST} beside it, or export it "
            "again. Models of other tools cannot be run."
        )

    def _describes(self, graph: Path, own: Manifest | None) -> bool:
        """Without hashes, only the graph's name and the run in its own manifest can tell."""
        if self.sha256:
            return hash_files([graph])[graph.name] in self.sha256.values()
        is_same_run = not own or (self.sha256 == {} and self.history.run_id == own.history.run_id)
        return is_same_run and graph.stem in MANIFEST_OF_STEM

    def _with_training_images(self, own: Manifest | None) -> Manifest:
        file = self.path.with_name(TRAINING_IMAGES)
        hashes = own.history.image_hashes if own else file.read_bytes() if file.is_file() else None
        if len(hashes or b"") % HASH_DTYPE.itemsize:
            raise ExportError(f"{file} is damaged. Copy it again, or export the model again.")
        return replace(self, history=replace(self.history, image_hashes=hashes))

    def _verify_files(self, graphs: Sequence[Path]) -> None:
        path, images = self.path, self.path.with_name(TRAINING_IMAGES)
        if self.sha256 is None and images.exists():
            raise ExportError(
                f"{path} is from another export than {images}. Put this export's own {path.name} "
                f"back, or delete {images.name} if it is left over from an earlier export."
            )
        if not self.sha256:
            return
        for name, digest in hash_files([*graphs, *path.parent.glob(images.name)]).items():
            if self.sha256.get(name) != digest:
                raise ExportError(
                    f"{path} was not written for {path.parent / name}: they are of different "
                    "exports, or that file is damaged. Copy the whole folder again, or export "
                    "again. If you changed the graph on purpose, write `sha256: {}` in "
                    f"{path.name}."
                )

    def warn_of_other_manifest(self, graph: Path) -> None:
        """Say which one applies, if an ONNX file's manifest and the one beside it differ."""
        if self.path == graph:
            if beside := find_manifest(graph.parent):
                logger.warning("%s was not written for %s, and is ignored.", beside, graph.name)
        elif is_onnx(graph) and (own := self._embedded_in(graph)):
            keys, exported = self._keys(), own._keys()
            if edited := [key for key in keys | exported if keys.get(key) != exported.get(key)]:
                logger.warning(
                    "Using the edited %s of %s. A copy of %s without that file runs as exported.",
                    *(", ".join(edited), self.path, graph.name),
                )

    def write(self, folder: Path, stem: str = STEM) -> None:
        """Write the manifest into a folder that holds only its graph, and into an ONNX graph."""
        keys, images = self._keys(), self.history.to_json().get("image_hashes")
        if self.history.image_hashes is not None:
            (folder / TRAINING_IMAGES).write_bytes(self.history.image_hashes)
        for graph in folder.glob("*.onnx"):
            metadata = {
                MANIFEST_KEY: json.dumps(keys, default=os.fspath),
                NAMES_KEY: repr(dict(enumerate(keys["label_list"]))),  # as in Ultralytics' files
            }
            write_metadata(graph, metadata | ({} if images is None else {IMAGES_KEY: images}))
        text = dump_yaml(keys | {"sha256": hash_files(sorted(folder.iterdir()))})
        (folder / MANIFEST_OF_STEM[stem]).write_bytes(_with_checksum(text.encode()))

    def _keys(self) -> dict[str, Any]:
        """The keys to store, as plain data and without `sha256`."""
        keys = vars(self) | {"task": None, "path": None, "sha256": None} | manifest_keys(self.task)
        keys["label_list"] = list(map(str, self.label_list))
        keys["DETRPostProcess"] = self.DETRPostProcess and vars(self.DETRPostProcess)
        # A reader of format 1 would ignore the first two keys and give wrong results.
        is_format_2 = keys["task"] or self.pixel_scale or self.outputs not in _FORMAT_1_OUTPUTS
        keys["format_version"] = 2 if is_format_2 else 1
        keys["history"] = replace(self.history, image_hashes=None).to_json()
        return thaw({key: value for key, value in keys.items() if value is not None})

    @property
    def classes(self) -> Classes:
        """The classes, with the data set's ids if the export has them, or else numbered from 0."""
        ids = self.category_ids or range(len(self.label_list))
        names = (str(name).lstrip("\ufeff") for name in self.label_list)
        return tuple(map(Category, ids, names))

    @property
    def is_layout_model(self) -> bool:
        return _is_layout_model(self.Global)

    @property
    def edited_threshold(self) -> float | None:
        """`draw_threshold`, if the user has changed it since the export."""
        exported = exported_threshold(self.history, self.task)
        return None if self.draw_threshold == exported else self.draw_threshold

    def pipeline(self) -> Pipeline:
        """The steps of `Preprocess`."""
        return build_pipeline(self.Preprocess, self.pixel_scale)

    def nms(self) -> Suppression:
        """The NMS that the runtime applies if the graph has none."""
        return build_nms(self.NMS, self.path)

    def stricter_nms(self) -> Suppression | None:
        """`NMS`, if it was edited to keep fewer of the graph's boxes. Other edits are refused."""
        if not (self.format_version and self.NMS and self.NMS_in_graph):
            return None
        wanted, in_graph = self.nms(), build_nms(self.NMS_in_graph, self.path)
        check_stricter_nms(wanted, in_graph, self.path)
        return None if wanted == in_graph else wanted


def _is_layout_model(section: Any) -> bool:
    """PaddleX's PP-DocLayout models may add a reading order and coarse masks, which we drop."""
    return paddlex_name(section).startswith("PP-DocLayout")


def exported_threshold(history: History, task: Task) -> float:
    return task.default_threshold if history.threshold is None else history.threshold


def is_edited(path: Path) -> bool:
    """Whether a manifest has changed since it was written."""
    text = path.read_bytes()
    return _with_checksum(text.rpartition(_CHECKSUM_COMMENT)[0]) != text


def _with_checksum(text: bytes) -> bytes:
    return text + _CHECKSUM_COMMENT + hashlib.sha256(text).hexdigest()[:16].encode() + b"\n"


def require_training_images(export: Path) -> None:
    """Evaluation needs the list of training images, to leave them out. Prediction does not."""
    manifest = Manifest.read(export)
    images = manifest.path.with_name(TRAINING_IMAGES)
    if images.name in (manifest.sha256 or ()) and manifest.history.image_hashes is None:
        raise ExportError(
            f"{images} is missing, so the model's training images cannot be kept out of the score. "
            "Copy the whole folder, or export the model again."
        )
