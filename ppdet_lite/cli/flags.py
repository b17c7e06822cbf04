"""The flags that several commands share. Each is defined once, so it means the same in all."""

from __future__ import annotations

from argparse import SUPPRESS, Action, ArgumentParser, ArgumentTypeError
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

from ppdet_lite.config.settings import RUN_MODES
from ppdet_lite.errors import UserError
from ppdet_lite.files import expand_home

if TYPE_CHECKING:
    from argparse import _ActionsContainer as Group

# They are listed again here, since importing the data sets would slow down `--help`.
WRITTEN_FORMATS = ("coco", "voc", "yolo", "labelme", "cvat", "label-studio", "dota")
DATA_FORMATS = (
    *WRITTEN_FORMATS,
    *("via", "createml", "tensorflow", "retinanet", "open-images", "kitti", "visdrone"),
    *("classification", "unlabelled", "coco-keypoints"),
)


def _boolean(text: str) -> bool:
    values = {"true": True, "1": True, "yes": True, "false": False, "0": False, "no": False}
    if text.lower() not in values:
        raise ArgumentTypeError(f"'{text}' is neither true nor false")
    return values[text.lower()]


def _local_path(text: str) -> Path | None:
    """Scripts pass an empty value for an input that they do not use."""
    if "://" in text:
        raise UserError(f"{text} is an address, and only files are read. Save it as a file first.")
    return expand_home(text) if text else None


def _video_source(text: str) -> Path | str | None:
    from ppdet_lite.runtime.sources import is_live

    return text if is_live(text) else _local_path(text)


def _score_or_auto(text: str) -> float | str:
    try:
        return "auto" if text.lower() == "auto" else float(text)
    except ValueError:
        raise ArgumentTypeError(f"'{text}' is neither a number nor auto") from None


def _renaming(text: str) -> tuple[str, str]:
    old, equals, new = text.rpartition("=")
    if not (old and equals and new):
        raise ArgumentTypeError(f"'{text}' is not OLD=NEW")
    return old, new


def _format_among(names: tuple[str, ...]) -> dict[str, Any]:
    """A format's name may be given in any case, and with or without hyphens."""

    def parse(text: str) -> str:
        by_letters = {name.replace("-", ""): name for name in names}
        return by_letters.get("".join(filter(str.isalnum, text.lower())), text)

    return {"type": parse, "choices": names, "metavar": "FORMAT"}


# Kinds of flag, as arguments of `add_argument`. An absent flag is None, so that the config decides.
SWITCH: dict[str, Any] = {"action": "store_true", "default": None}
BOOLEAN: dict[str, Any] = {"type": _boolean, "nargs": "?", "const": True, "metavar": "BOOL"}
NUMBER: dict[str, Any] = {"type": int, "metavar": "N"}
SCORE: dict[str, Any] = {"type": _score_or_auto, "metavar": "SCORE"}
FILE: dict[str, Any] = {"type": _local_path, "metavar": "FILE"}
FOLDER: dict[str, Any] = {"type": _local_path, "metavar": "DIR"}
WRITTEN_FORMAT = _format_among(WRITTEN_FORMATS)

_SHARED: dict[str, dict[str, Any]] = {
    "epochs": {**NUMBER, "help": "the run's length; the schedule moves with it"},
    "batch": {**NUMBER, "help": "images in a batch, on each device"},
    "imgsz": {"nargs": "+", "metavar": "SIDE", "help": "the image size: a side, or height, width"},
    "lr": {"type": float, "help": "the learning rate after the warm-up, used as it is"},
    "device": {"help": "cpu, gpu, or a GPU's id; train and eval also take several, as in 0,1"},
    "cpu_threads": {**NUMBER, "help": "the model's threads (default: about one for each core)"},
    "weights": {"metavar": "FILE", "help": "weights, or a run's folder; train starts from them"},
    "name": {"help": "the run's folder under save_dir (default: the config's name)"},
    "model_dir": {"type": Path, "metavar": "DIR", "help": "an export's folder, or its ONNX file"},
    "gpus": {
        "metavar": "IDS",
        "help": "the GPUs, as Paddle's launcher takes them, such as 0,1,2,3",
    },
    "run_mode": {
        "choices": RUN_MODES,
        "help": "how an export runs: paddle, the default, is its format's own backend; "
        "openvino is for ONNX on a CPU, and the last two are TensorRT",
    },
    "detector": {
        "metavar": "MODEL",
        "help": "for a top-down pose model: the config, weights or export that finds its boxes",
    },
    "slim_config": {
        "metavar": "FILE",
        "help": "PaddleDetection's file for distillation, which only train needs",
    },
    "split": {
        "choices": ("train", "val", "test", "all"),
        "help": "the split of the data to score (default: val)",
    },
    "import": {
        "dest": "imports",
        "action": "append",
        "default": [],
        "metavar": "FILE",
        "help": "a Python file or module that registers your own classes",
    },
    "video_file": {**FILE, "type": _video_source, "help": "a video, or an rtsp:// address"},
    "camera_id": {**NUMBER, "default": -1, "help": "a camera, until Ctrl-C"},
}


def add_shared(group: Group, *names: str, **differences: Any) -> None:
    for name in names:
        group.add_argument(f"--{name}", **_SHARED[name] | differences)


def add_output_dir(group: Group, purpose: str, default: str = "output") -> None:
    text = f"{purpose} (default: {default})"
    group.add_argument("--output_dir", type=Path, default=default, metavar="DIR", help=text)


def add_overrides(group: Group) -> None:
    group.add_argument(
        "-o",
        "--opt",
        nargs="*",
        action="extend",
        default=[],
        metavar="KEY=VALUE",
        help="override config keys, such as use_ema=true TrainReader.cache_mb=0",
    )


def add_config(parser: ArgumentParser, *settings: str) -> None:
    """Add `-c`, `-o`, and the `settings` that change the config, such as `--epochs`."""
    group = parser.add_argument_group("config and overrides")
    text = "a YAML file, or the name of a bundled config; our weights store theirs"
    group.add_argument("-c", "--config", help=text)
    add_overrides(group)
    add_shared(group, "import")
    add_shared(parser.add_argument_group("common settings"), *settings)


def add_model(parser: ArgumentParser) -> None:
    """For a command that runs weights or an export."""
    add_config(parser, "weights", "name", "model_dir", "batch", "imgsz", "device", "cpu_threads")


def add_data(
    parser: ArgumentParser, *, required: bool = False, several: bool = True, split: bool = False
) -> None:
    """With `several`, folders can be joined and classes chosen."""
    lists: dict[str, Any] = {"nargs": "+", "action": "extend"} if several else {}
    group = parser.add_argument_group("data")
    add = group.add_argument
    text = "a folder of images and their labels" + "; several are joined" * several
    add("--data", **lists, metavar="PATH", required=required, help=text)
    text = "which labels to read, if a folder has several formats: %(choices)s"
    add("--data_format", **lists, **_format_among(DATA_FORMATS), help=text)
    if several:
        text = "rename, and so merge, classes"
        add("--rename", **lists, type=_renaming, metavar="OLD=NEW", help=text)
        text = "keep only these classes, by their new names"
        add("--classes", **lists, metavar="CLASS", help=text)
    if split:
        add_shared(group, "split")


def add_selection(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("which detections").add_argument
    add("--classes", nargs="+", metavar="CLASS", help="keep only these classes, by name or index")
    add("--max_det", **NUMBER, help="then keep only the best N of each image")
    text = "the overlap above which NMS drops a box; not for DETRs, nor exports with NMS inside"
    add("--iou", type=float, help=text)


def add_slicing(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("sliced inference").add_argument
    pair: dict[str, Any] = {"nargs": 2, "metavar": ("H", "W")}
    add("--slice_infer", action="store_true", help="find small objects in large images, by tiles")
    add("--slice_size", type=int, **pair, help="the size of a tile (default: 640 640)")
    add("--overlap_ratio", type=float, **pair, help="the overlap of tiles (default: 0.25 0.25)")
    add("--combine_method", choices=("nms", "concat"), help="nms, the default, removes duplicates")
    text = "of two boxes of a class that overlap by more, the worse is dropped (default: 0.6)"
    add("--match_threshold", type=float, metavar="OVERLAP", help=text)
    text = "intersection over union, or over the smaller box (default: ios)"
    add("--match_metric", choices=("iou", "ios"), help=text)


def add_address(parser: ArgumentParser, port: int) -> None:
    add = parser.add_argument_group("address").add_argument
    add("--host", default="127.0.0.1", help="any but loopback needs a token (default: 127.0.0.1)")
    add("--port", type=int, default=port, help="0 takes a free one (default: %(default)s)")
    add("--token", help="what clients must send (default: the variable PPDET_LITE_TOKEN)")


class _Unsupported(Action):
    def __call__(self, parser: ArgumentParser, *_: Any, **__: Any) -> NoReturn:
        flag = self.option_strings[0]
        parser.exit(2, f"Error: PaddleDetection's {flag} is not supported. Leave it out.\n")


def add_unsupported(parser: ArgumentParser, flags: str) -> None:
    """Refuse each of these flags of PaddleDetection's by name, instead of as unknown."""
    for flag in flags.split():
        parser.add_argument(flag, action=_Unsupported, nargs="*", help=SUPPRESS)
