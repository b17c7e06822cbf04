"""Turn parsed flags into the arguments of a job."""

from __future__ import annotations

from argparse import Namespace
from dataclasses import fields
from typing import TYPE_CHECKING, Any

from ppdet_lite.autoconfig.flags import FLAGS, apply_flags, gpu_ids
from ppdet_lite.config import CONFIG_FILE, Config, apply_overrides, load_config
from ppdet_lite.config.settings import SETTING_KEYS, Settings
from ppdet_lite.errors import ConfigError, UserError

if TYPE_CHECKING:
    from ppdet_lite.datasets.sources import DataSources
    from ppdet_lite.runtime import Predictor, Slicing

# Whose batch size `--batch` is. In the other commands, it is TestReader's.
_READERS = dict.fromkeys(("train", "config", "serve-data"), "TrainReader") | {"eval": "EvalReader"}


def data_from(args: Namespace) -> DataSources | None:
    from ppdet_lite.datasets.sources import DataSources

    return DataSources.of(args.data, args.data_format, args.classes, args.rename)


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


def names_model(args: Namespace) -> bool:
    """Whether the flags name a config, weights or an export."""
    has_weights = args.weights or any(word.startswith("weights=") for word in args.opt)
    return bool(args.model_dir or args.config or args.name or has_weights)


def predictor_from(args: Namespace, config: Config, **more: Any) -> Predictor:
    """The model, with the flags for slicing and selection. `more` goes to `load_predictor`."""
    from ppdet_lite.jobs.predictors import load_predictor

    predictor = load_predictor(
        config, model_dir=args.model_dir, slicing=slicing_from(args), iou=args.iou, **more
    )
    return predictor.with_options(args.classes, args.max_det)


def config_from(args: Namespace) -> Config:
    """The config of `-c`, with each flag that is named like a key, `-o`, and `FLAGS`."""
    flags = {name: getattr(args, name, None) for name in FLAGS}
    has_two_models = vars(args).get("model_dir") and (flags["weights"] or flags["name"])
    if has_two_models and args.command != "eval":  # there, weights tell an export's training images
        raise UserError("--model_dir has weights of its own. Leave out --weights and --name.")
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
    return apply_flags(config, flags, stated, _READERS.get(args.command, "TestReader"))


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
    """The config stored in the named weights. An export and saved results need none."""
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
    if vars(args).get("model_dir") or vars(args).get("json_eval"):
        return Config()
    raise ConfigError(
        "Name a config with -c, such as -c picodet_s_320, or our weights with --weights FILE. "
        "`ppdet-lite models` lists the configs."
    )
