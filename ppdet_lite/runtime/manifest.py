"""`infer_cfg.yml`: what an exported model needs around it. PaddleDetection's keys, and ours."""

from __future__ import annotations

import itertools
import re
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, fields, replace
from pathlib import Path
from typing import Annotated, Any, Literal

import yaml

from ppdet_lite.config import Config, Workspace, dump_yaml, parse_yaml
from ppdet_lite.config.arguments import Between, Converter, Fraction
from ppdet_lite.config.values import Origin, freeze
from ppdet_lite.errors import ExportError
from ppdet_lite.files import read_text
from ppdet_lite.history import History
from ppdet_lite.runtime.checksums import sealed, sha256_of
from ppdet_lite.runtime.nms import NMS
from ppdet_lite.structures import Category, Classes
from ppdet_lite.tasks import Task
from ppdet_lite.tasks.stored import manifest_keys, task_of_manifest
from ppdet_lite.transforms import Pipeline
from ppdet_lite.transforms.placing import refuse_shifting

FORMAT_VERSION = 2  # the highest that can be read
DEFAULT_THRESHOLD = 0.5
MANIFEST_NAMES = ("infer_cfg.yml", "inference.yml")  # the second is PaddleDetection's --for_fd
TRAINING_IMAGES = "training_images.bin"  # the history's hashes, too many for a YAML parser

# PaddleDetection's architectures whose outputs are not boxes in the usual rows.
_OTHER_OUTPUTS = (
    "SOLOv2",
    "HRNet",
    "DeepSORT",
    "JDE",
    "FairMOT",
    "CenterTrack",
    "CLRNet",
    "S2ANet",
)


@dataclass(frozen=True)
class Manifest:
    """The fields are named as in the file.

    `outputs` is what the graph gives: `detections` (rows, counts and the task's columns),
    `candidates` (boxes and scores before NMS) or `raw` ([B, M, 4 + classes], in input pixels).
    """

    arch: str
    Preprocess: Sequence[Any]
    label_list: Sequence[Any]
    format_version: int | None = None  # None in PaddleDetection's exports
    mode: str = "paddle"
    metric: str = "COCO"
    draw_threshold: Fraction = 0.5
    use_dynamic_shape: bool = False
    min_subgraph_size: int = 3
    task: Task = field(default_factory=Task)
    category_ids: Sequence[int] | None = None
    outputs: Literal["detections", "candidates", "raw"] = "detections"
    NMS: Any = None
    NMS_in_graph: Any = None  # the settings that the graph was exported with, if it holds NMS
    pixel_scale: Annotated[float, Between(0.001)] | None = None  # white, in images over 8 bits
    history: History = field(default_factory=History)
    sha256: Mapping[str, str] | None = None  # of the other files; `{}` turns their check off

    @classmethod
    def read(cls, folder: Path) -> Manifest:
        """The manifest with its whole history. Refused if the files beside it are not its own."""
        manifest, images = cls.parse(folder), folder / TRAINING_IMAGES
        manifest._refuse_other_files(folder)
        hashes = images.read_bytes() if images.is_file() else None
        return replace(manifest, history=replace(manifest.history, image_hashes=hashes))

    @classmethod
    def parse(cls, folder: Path) -> Manifest:
        """What the YAML file says, without a look at the other files."""
        path = manifest_path(folder)
        text = read_text(path, ExportError, max_bytes=64 << 20)
        keys = parse_yaml(text, str(path))
        if not isinstance(keys, Config):
            raise ExportError(f"{path} does not describe a model. Export the model again.")
        version = _version(keys, path)
        _refuse_unusable(keys, path)
        known = {one.name for one in fields(cls)} - {"format_version", "task"}
        task = task_of_manifest(keys, path)
        keys = keys.without(*(key for key in keys if key not in known))
        manifest = Converter(None).dataclass(cls, keys, "infer_cfg", Origin(str(path)))
        # Steps should remember their lines, and names such as `no` and `010` stay as written.
        names = yaml.load(text, yaml.BaseLoader)["label_list"]
        steps = keys["Preprocess"]
        return replace(
            manifest, format_version=version, Preprocess=steps, label_list=names, task=task
        )

    def write(self, folder: Path) -> None:
        """Write it beside the graph that it describes, in a folder that holds nothing else."""
        if self.history.image_hashes is not None:
            (folder / TRAINING_IMAGES).write_bytes(self.history.image_hashes)
        keys = vars(self) | {"task": None} | manifest_keys(self.task)
        keys |= {
            # Readers of format 1 would ignore these keys, and give wrong results.
            "format_version": 2 if keys["task"] or keys["pixel_scale"] else 1,
            "history": replace(self.history, image_hashes=None).to_json(),
            "sha256": sha256_of(sorted(folder.iterdir())),
        }
        text = dump_yaml({key: value for key, value in keys.items() if value is not None})
        (folder / MANIFEST_NAMES[0]).write_bytes(sealed(text.encode()))

    def _refuse_other_files(self, folder: Path) -> None:
        path, images = manifest_path(folder), folder / TRAINING_IMAGES
        if self.sha256 is None and images.exists():
            raise ExportError(
                f"{path} is of another export than {images}. Put this export's own {path.name} "
                f"back, or delete {images.name} if it is left over from an earlier export."
            )
        if not self.sha256:
            return
        for name, digest in sha256_of([*graph_files(folder), *folder.glob(images.name)]).items():
            if self.sha256.get(name) != digest:
                raise ExportError(
                    f"{path} was not written for {folder / name}: they are of different exports, "
                    "or that file is damaged. Copy the whole folder again, or export again. If you "
                    f"changed the graph on purpose, write `sha256: {{}}` in {path.name}."
                )

    @property
    def classes(self) -> Classes:
        """With the data set's own ids where the export recorded them, and else numbered from 0."""
        ids = self.category_ids or range(len(self.label_list))
        names = (str(name).lstrip("\ufeff") for name in self.label_list)
        return tuple(map(Category, ids, names))

    @property
    def edited_threshold(self) -> float | None:
        """`draw_threshold`, if it is not the one that the export wrote."""
        is_edited = self.draw_threshold != draw_threshold_of(self.history)
        return self.draw_threshold if is_edited else None

    def pipeline(self) -> Pipeline:
        """`Preprocess` as the transforms that training and evaluation use."""
        workspace = Workspace(Config())
        steps = [workspace.create("Decode")]
        stride = 0
        for step in self.Preprocess:
            name, where = step["type"], step.origin("type")
            if name == "PadStride":
                stride = step.get("stride", 0)
            else:
                steps.append(
                    workspace.blueprint(Config({name: step.without("type")}, {name: where}))()
                )
        refuse_shifting(steps)
        padding = workspace.blueprint({"PadBatch": {"pad_to_stride": stride}})()
        return Pipeline(steps, [padding], pixel_scale=self.pixel_scale)

    def nms(self) -> NMS:
        """The suppression that a graph without NMS leaves to the runtime."""
        return _parsed_nms(self.NMS)

    def stricter_nms(self) -> NMS | None:
        """`NMS`, if it was edited to keep fewer of the graph's boxes. Other edits are refused."""
        if not (self.format_version and self.NMS and self.NMS_in_graph):
            return None
        wanted, fixed = self.nms(), _parsed_nms(self.NMS_in_graph)
        if wanted == fixed:
            return None
        most = wanted.keep_top_k if fixed.keep_top_k < 0 else fixed.keep_top_k
        possible = replace(
            fixed,
            score_threshold=max(wanted.score_threshold, fixed.score_threshold),
            keep_top_k=wanted.keep_top_k if 0 <= wanted.keep_top_k <= most else fixed.keep_top_k,
        )
        if refused := vars(wanted).items() - vars(possible).items():
            key, value = min(refused)
            raise ExportError(
                f"{MANIFEST_NAMES[0]}: NMS.{key} cannot be {value}, since the graph holds its own "
                f"NMS, with {getattr(fixed, key)}. Put that back, or export with --no-nms."
            )
        return wanted


def _parsed_nms(block: Any) -> NMS:
    where = Origin(MANIFEST_NAMES[0])
    return Converter(None).dataclass(NMS, freeze(block or {}, where).without("name"), "NMS", where)


def draw_threshold_of(history: History) -> float:
    return 0.5 if history.threshold is None else history.threshold


def nms_block(nms: NMS) -> dict[str, Any]:
    return {"name": "MultiClassNMS", **asdict(nms)}


def manifest_path(folder: Path) -> Path:
    for name in MANIFEST_NAMES:
        if (folder / name).is_file():
            return folder / name
    if not folder.exists():
        raise ExportError(f"{folder.absolute()} does not exist. Check --model_dir.")
    nearby = [folder.parent / MANIFEST_NAMES[0], *sorted(folder.glob(f"*/{MANIFEST_NAMES[0]}"))]
    hint = next((f" Did you mean {path.parent}?" for path in nearby if path.is_file()), "")
    raise ExportError(
        f"{folder} has no {MANIFEST_NAMES[0]}. Give the folder that export wrote.{hint}"
    )


def graph_files(folder: Path, stems: Sequence[str] = ("model", "inference")) -> list[Path]:
    """The graph that is loaded, and then the files of its weights. Empty if there is no graph."""
    for stem, suffix in itertools.product(stems, (".json", ".pdmodel", ".onnx")):
        if (graph := folder / f"{stem}{suffix}").is_file():
            weights = [] if suffix == ".onnx" else sorted(folder.glob(f"{stem}.pdiparams*"))
            return [graph, *(file for file in weights if file.suffix in (".pdiparams", ".info"))]
    return []


def graph_path(folder: Path) -> Path:
    if files := graph_files(folder):
        return files[0]
    raise ExportError(
        f"{folder} has no model.json, model.pdmodel or model.onnx. Copy the whole folder, "
        "or export the model again."
    )


def require_training_images(folder: Path) -> None:
    """An export predicts without the list of its training images, but is not scored without it."""
    images = folder / TRAINING_IMAGES
    if images.name in (Manifest.parse(folder).sha256 or ()) and not images.is_file():
        raise ExportError(
            f"{images} is missing, so the model's training images cannot be kept out of the score. "
            "Copy the whole folder, or export the model again."
        )


def _version(keys: Config, path: Path) -> int | None:
    stated = keys.get("format_version")
    if stated is None:
        return None
    number = re.fullmatch(r"\s*([1-9]\d{0,8})(\.0)?\s*", str(stated))
    if not number:
        raise ExportError(
            f"{path}: format_version must be a whole number from 1, not {stated!r}. Put back the "
            "number that the export wrote."
        )
    if int(number[1]) > FORMAT_VERSION:
        raise ExportError(
            f"{path} has format_version {number[1]}, and this ppdet_lite reads up to "
            f"{FORMAT_VERSION}. Upgrade ppdet_lite, or export again with this one."
        )
    return int(number[1])


def _refuse_unusable(keys: Config, path: Path) -> None:
    arch = keys.get("arch")
    if arch in _OTHER_OUTPUTS:
        raise ExportError(f"{path}: the arch {arch} is not supported. Run it with PaddleDetection.")
    steps, ids = keys.get("Preprocess"), keys.get("category_ids")
    if not isinstance(steps, tuple) or not all(
        isinstance(step, Config) and isinstance(step.get("type"), str) for step in steps
    ):
        raise ExportError(f"{path}: Preprocess must be a list of steps, each with a 'type'.")
    names = keys.get("label_list")
    if isinstance(ids, tuple) and isinstance(names, tuple) and len(ids) != len(names):
        raise ExportError(
            f"{path} has {len(names)} names in label_list but {len(ids)} category_ids. "
            "Give one of each for every class."
        )
