"""Flags that several commands share, and the functions that read them."""

from __future__ import annotations

from argparse import SUPPRESS, Action, ArgumentParser, ArgumentTypeError, Namespace
from dataclasses import fields
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

from ppdet_lite.autoconfig.flags import FLAGS, apply_flags, gpu_ids
from ppdet_lite.config import CONFIG_FILE, Config, apply_overrides, load_config
from ppdet_lite.config.settings import RUN_MODES, SETTING_KEYS, Settings
from ppdet_lite.errors import ConfigError, UserError

if TYPE_CHECKING:
    from argparse import _ActionsContainer as Group

    from ppdet_lite.datasets.sources import DataSources
    from ppdet_lite.runtime import Slicing


def _boolean(text: str) -> bool:
    values = {"true": True, "1": True, "yes": True, "false": False, "0": False, "no": False}
    if text.lower() not in values:
        raise ArgumentTypeError(f"'{text}' is neither true nor false")
    return values[text.lower()]


# Arguments of `add_argument`. Both leave None if the flag is absent, so that the config decides.
SWITCH: dict[str, Any] = {"action": "store_true", "default": None}
BOOLEAN: dict[str, Any] = {"type": _boolean, "nargs": "?", "const": True, "metavar": "BOOL"}

# They are listed again here, since importing the data sets would slow down `--help`.
WRITTEN_FORMATS = ("coco", "voc", "yolo", "labelme", "cvat", "label-studio", "dota")
DATA_FORMATS = (
    *WRITTEN_FORMATS,
    *("via", "createml", "tensorflow", "retinanet", "open-images", "kitti", "visdrone"),
    *("classification", "unlabelled", "coco-keypoints"),
)


def format_choice(names: tuple[str, ...]) -> dict[str, Any]:
    """Arguments of `add_argument` for a format's name, in any case and with or without hyphens."""

    def parse(text: str) -> str:
        by_letters = {name.replace("-", ""): name for name in names}
        return by_letters.get("".join(filter(str.isalnum, text.lower())), text)

    return {"type": parse, "choices": names, "metavar": "FORMAT"}


class _Unsupported(Action):
    def __call__(self, parser: ArgumentParser, *_: Any, **__: Any) -> NoReturn:
        flag = self.option_strings[0]
        parser.exit(2, f"Error: PaddleDetection's {flag} is not supported. Leave it out.\n")


def add_unsupported_flags(parser: ArgumentParser, flags: str) -> None:
    """Refuse each of these flags of PaddleDetection's by name, instead of as unknown."""
    for flag in flags.split():
        parser.add_argument(flag, action=_Unsupported, nargs="*", help=SUPPRESS)


_SHARED: dict[str, dict[str, Any]] = {
    "model_dir": {"type": Path, "metavar": "DIR", "help": "an export's folder, or its ONNX file"},
    "run_mode": {
        "choices": RUN_MODES,
        "help": "how an export runs: paddle, the default, is its format's own backend; "
        "openvino is for ONNX on a CPU, and the last two are TensorRT",
    },
    "cpu_threads": {
        "type": int,
        "metavar": "N",
        "help": "the model's threads (default: all usable cores)",
    },
    "slim_config": {
        "metavar": "FILE",
        "help": "PaddleDetection's file for distillation, which only train needs",
    },
    "split": {
        "choices": ("train", "val", "test", "all"),
        "help": "the split of the data to score (default: val)",
    },
    "detector": {
        "metavar": "MODEL",
        "help": "for a top-down pose model: the config, weights or export that finds its boxes",
    },
}


def add_shared(group: Group, name: str, **differences: Any) -> None:
    """Add a flag that means the same in every command that takes it."""
    group.add_argument(f"--{name}", **_SHARED[name] | differences)


def add_config_arguments(parser: ArgumentParser) -> None:
    group = parser.add_argument_group("config and overrides")
    group.add_argument(
        "-c",
        "--config",
        help="a YAML file, or the name of a bundled config; our weights store theirs",
    )
    add_override_argument(group)
    add_import_argument(group)


def add_override_argument(group: Group) -> None:
    group.add_argument(
        "-o",
        "--opt",
        nargs="*",
        action="extend",
        default=[],
        metavar="KEY=VALUE",
        help="override config keys, such as use_ema=true TrainReader.cache_mb=0",
    )


def add_import_argument(group: Group) -> None:
    group.add_argument(
        "--import",
        dest="imports",
        action="append",
        default=[],
        metavar="FILE",
        help="a Python file or module that registers your own classes",
    )


_SHORT_FLAGS: dict[str, dict[str, Any]] = {
    "epochs": {"type": int, "metavar": "N", "help": "the run's length; the schedule moves with it"},
    "batch": {"type": int, "metavar": "N", "help": "images in a batch, on each device"},
    "imgsz": {"nargs": "+", "metavar": "SIDE", "help": "the image size: a side, or height, width"},
    "lr": {"type": float, "help": "the learning rate after the warm-up, used as it is"},
    "device": {"help": "cpu, gpu, or a GPU's id; train and eval also take several, as in 0,1"},
    "weights": {"metavar": "FILE", "help": "weights, or a run's folder; train starts from them"},
    "name": {"help": "the run's folder under save_dir (default: the config's name)"},
}
_READERS = {"eval": "EvalReader", "infer": "TestReader", "check-data": "TestReader"}


def add_short_flags(parser: ArgumentParser, *names: str) -> None:
    """Add `--epochs`, `--imgsz` and their like, or only those named. `config_from` reads them."""
    group = parser.add_argument_group("common settings")
    for name in names or FLAGS:
        group.add_argument(f"--{name}", **_SHORT_FLAGS[name])


def add_data_arguments(
    parser: ArgumentParser, *, required: bool = False, several: bool = False, split: bool = False
) -> None:
    """With `several`, they are lists that `data_from` reads, and classes can be chosen."""
    lists: dict[str, Any] = {"nargs": "+", "action": "extend"} if several else {}
    group = parser.add_argument_group("data")
    add = partial(group.add_argument, **lists)
    add(
        "--data",
        metavar="PATH",
        required=required,
        help="a folder of images and their labels" + "; several are joined" * several,
    )
    add(
        "--data_format",
        **format_choice(DATA_FORMATS),
        help="which labels to read, if a folder has several formats: %(choices)s",
    )
    if several:
        add("--rename", type=_renaming, metavar="OLD=NEW", help="rename, and so merge, classes")
        add("--classes", metavar="CLASS", help="keep only these classes, by their new names")
    if split:
        add_shared(group, "split")


def _renaming(text: str) -> tuple[str, str]:
    old, equals, new = text.rpartition("=")
    if not (old and equals and new):
        raise ArgumentTypeError(f"'{text}' is not OLD=NEW")
    return old, new


def data_from(args: Namespace) -> DataSources | None:
    from ppdet_lite.datasets.sources import DataSources

    return DataSources.of(args.data, args.data_format, args.classes, args.rename)


def add_slicing_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("sliced inference").add_argument
    pair: dict[str, Any] = {"nargs": 2, "metavar": ("H", "W")}
    add("--slice_infer", action="store_true", help="find small objects in large images, by tiles")
    add("--slice_size", type=int, **pair, help="the size of a tile (default: 640 640)")
    add("--overlap_ratio", type=float, **pair, help="the overlap of tiles (default: 0.25 0.25)")
    add("--combine_method", choices=("nms", "concat"), help="nms, the default, removes duplicates")
    add(
        "--match_threshold",
        type=float,
        metavar="OVERLAP",
        help="of two boxes of a class that overlap by more, the worse is dropped (default: 0.6)",
    )
    add(
        "--match_metric",
        choices=("iou", "ios"),
        help="intersection over union, or over the smaller box (default: ios)",
    )


def given_fields(args: Namespace, options_class: type) -> dict[str, Any]:
    """The flags that were given and are named like a field of this dataclass."""
    return {
        field.name: tuple(value) if isinstance(value, list) else value
        for field in fields(options_class)
        if (value := vars(args).get(field.name)) is not None
    }


def slicing_from(args: Namespace) -> Slicing | None:
    from ppdet_lite.runtime import Slicing

    given = given_fields(args, Slicing)
    if given and not args.slice_infer:
        raise UserError(f"--{next(iter(given))} has no effect on its own. Add --slice_infer.")
    return Slicing(**given) if args.slice_infer else None


def config_from(args: Namespace) -> Config:
    """The config of `-c`, with each flag that is named like a key, `-o`, and the short flags."""
    flags = {name: getattr(args, name, None) for name in FLAGS}
    if hasattr(args, "gpus") and flags["device"] is not None:
        flags["device"] = _with_gpus_of_device(args)
    stated = apply_overrides(Config(), args.opt)
    config = load_config(args.config) if args.config else _config_without_file(args, stated)
    given = {
        name: value
        for name, value in vars(args).items()
        if name.partition(".")[0] in SETTING_KEYS and name not in FLAGS and value is not None
    }
    config = apply_overrides(config.override(given, "the flag for"), args.opt)
    return apply_flags(config, flags, stated, _READERS.get(args.command, "TrainReader"))


def _with_gpus_of_device(args: Namespace) -> str | None:
    """Several ids after `--device` become `--gpus`. Return what is left of `--device`."""
    ids = gpu_ids(args.device, "--device")
    if args.gpus is not None and ids != []:
        raise UserError("--device and --gpus both choose the device. Leave one out.")
    if not ids or len(ids) == 1:
        return args.device
    args.gpus = ",".join(map(str, ids))
    return None


def _config_without_file(args: Namespace, stated: Config) -> Config:
    """The config stored in the named weights. An export evaluated on `--data` needs none."""
    weights, name = getattr(args, "weights", None) or stated.get("weights"), vars(args).get("name")
    if args.command == "train":
        checkpoint = None if args.resume == "auto" else args.resume
        weights = weights or stated.get("pretrain_weights") or checkpoint
    if name and not weights and (args.command != "train" or args.resume):
        run = Settings.parse(stated.only("save_dir").override({"filename": name})).run.folder
        if (run / CONFIG_FILE).is_file():
            return load_config(run / CONFIG_FILE)
    if weights:
        from ppdet_lite.jobs.models import config_in_weights

        return config_in_weights(str(weights), "Name the model's config with -c.")
    if getattr(args, "model_dir", None) and getattr(args, "data", True):
        return Config()
    raise ConfigError(
        "Name a config with -c, such as -c picodet_s_320, or our weights with --weights FILE."
    )
