"""`infer_cfg.yml`: what an exported model needs around it. PaddleDetection's keys, and ours."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, fields, replace
from pathlib import Path
from typing import Any, Literal

import yaml

from ppdet_lite.config import Config, Workspace, dump_yaml, parse_yaml
from ppdet_lite.config.arguments import Converter
from ppdet_lite.config.values import Origin, freeze
from ppdet_lite.errors import ExportError
from ppdet_lite.files import read_text
from ppdet_lite.history import History
from ppdet_lite.runtime.nms import NMS
from ppdet_lite.structures import Category, Classes
from ppdet_lite.transforms import Pipeline

FORMAT_VERSION = 1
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

    `outputs` is what the graph gives: `detections` (rows, counts and any masks), `candidates`
    (boxes and scores before NMS) or `raw` ([B, M, 4 + classes], in the input's pixels).
    """

    arch: str
    Preprocess: Sequence[Any]
    label_list: Sequence[Any]
    format_version: int | None = None  # None in PaddleDetection's exports
    mode: str = "paddle"
    metric: str = "COCO"
    draw_threshold: float = 0.5
    use_dynamic_shape: bool = False
    min_subgraph_size: int = 3
    mask: bool = False
    category_ids: Sequence[int] | None = None
    outputs: Literal["detections", "candidates", "raw"] = "detections"
    NMS: Any = None  # read only where the graph has no NMS
    history: History = field(default_factory=History)

    @classmethod
    def read(cls, folder: Path) -> Manifest:
        path = manifest_path(folder)
        text = read_text(path, ExportError, max_bytes=64 << 20)
        keys = parse_yaml(text, str(path))
        if not isinstance(keys, Config):
            raise ExportError(f"{path} does not describe a model. Export the model again.")
        _refuse_unusable(keys, path)
        known = {one.name for one in fields(cls)}
        keys = keys.without(*(key for key in keys if key not in known))
        manifest = Converter(None).dataclass(cls, keys, "infer_cfg", Origin(str(path)))
        # Steps should remember their lines, and names such as `no` and `010` stay as written.
        names = yaml.load(text, yaml.BaseLoader)["label_list"]
        images = folder / TRAINING_IMAGES
        hashes = images.read_bytes() if images.is_file() else None
        history = replace(manifest.history, image_hashes=hashes)
        return replace(manifest, Preprocess=keys["Preprocess"], label_list=names, history=history)

    def write(self, folder: Path) -> None:
        keys = {key: value for key, value in vars(self).items() if value is not None}
        if not self.mask:
            del keys["mask"]  # PaddleDetection goes by the key's presence
        keys["history"] = replace(self.history, image_hashes=None).to_json()
        if self.history.image_hashes is not None:
            (folder / TRAINING_IMAGES).write_bytes(self.history.image_hashes)
        (folder / MANIFEST_NAMES[0]).write_text(dump_yaml(keys), encoding="utf-8")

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
        padding = workspace.blueprint({"PadBatch": {"pad_to_stride": stride}})()
        return Pipeline(steps, [padding])

    def nms(self) -> NMS:
        """The suppression that a graph without NMS leaves to the runtime."""
        where = Origin(MANIFEST_NAMES[0])
        settings = freeze(self.NMS or {}, where).without("name")
        return Converter(None).dataclass(NMS, settings, "NMS", where)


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


def _refuse_unusable(keys: Config, path: Path) -> None:
    version, arch = keys.get("format_version"), keys.get("arch")
    if version not in (None, *range(1, FORMAT_VERSION + 1)):
        raise ExportError(
            f"{path} has format_version {version!r}, and this ppdet_lite reads up to "
            f"{FORMAT_VERSION}. Upgrade ppdet_lite, or export again with this one."
        )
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
