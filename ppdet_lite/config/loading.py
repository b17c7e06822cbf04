"""Find a config file, and merge it with its bases and the `-o` overrides."""

from __future__ import annotations

import logging
import os
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from ppdet_lite.config.values import BUNDLED_FOLDER, Config, Origin, freeze
from ppdet_lite.config.yaml_text import MAX_DEPTH, parse_yaml
from ppdet_lite.errors import ConfigError, did_you_mean
from ppdet_lite.files import expand_home, read_text

logger = logging.getLogger(__name__)

CONFIG_FILE = "config.yml"  # the resolved config, in a run's folder
_SUFFIXES = (".yml", ".yaml")
_MAX_BYTES = 1 << 20
_MAX_FILES = 1000
_MAX_BASE_DEPTH = 100


def bundled_configs() -> dict[str, Path]:
    files = sorted(BUNDLED_FOLDER.glob("*/*.yml"))
    return {file.stem: file for file in files if not file.parent.name.startswith("_")}


def load_config(path: str | Path, overrides: Iterable[str] = ()) -> Config:
    """Read a file, or a bundled config by name, then apply each `key=value` in turn."""
    file = _find_config(str(path), Path(), None)
    config = _read_with_bases(file, (), [])
    config = config.merged(freeze(_infer_run_folder(file, config), Origin(str(file), 1)))
    return apply_overrides(config, overrides)


def apply_overrides(config: Config, overrides: Iterable[str]) -> Config:
    """Apply the `key=value` arguments of `-o`."""
    for override in overrides:
        path, equals, text = override.partition("=")
        keys = path.strip().split(".")
        if not equals or not all(keys) or len(keys) > MAX_DEPTH:
            raise ConfigError("write an override as key=value.", where=f"-o {override}")
        for parent in (".".join(keys[:depth]) for depth in range(1, len(keys))):
            if isinstance(config.value_at(parent), tuple):
                message = f"'{parent}' is a list. Give the whole list, as key=[a, b]."
                raise ConfigError(message, where=f"-o {override}")
        if text.startswith(("[", "{")) and text.endswith((",", ":")):  # the shell has split it
            message = "the value ends early. If it has spaces, put the whole override in quotes."
            raise ConfigError(message, where=f"-o {override}")
        value = parse_yaml(text, f"-o {path}", is_config=True)
        config = config.override({".".join(keys): value}, "-o")
    return config


def _infer_run_folder(file: Path, config: Config) -> dict[str, str]:
    """The values of `filename` and `save_dir` that follow from where the config file is.

    A run's own config.yml points to the folder that holds it. Any other file gives the run its
    stem. A file without bases is a copy of a whole config, so its `filename` is ignored.
    """
    folder = file.resolve().parent
    is_run = (folder / "metrics.jsonl").is_file() or any(folder.glob("*.pdresume"))
    if "filename" in config and config.origin("filename").overrides_bases:
        return {}
    if not (is_run and file.resolve().name == CONFIG_FILE and "filename" in config):
        return {"filename": file.stem}
    stated = Path(str(config.get("save_dir", "output")), str(config["filename"]))
    if expand_home(stated).resolve() == folder:
        return {}
    return {"filename": folder.name, "save_dir": str(folder.parent)}


def _find_config(name: str, folder: Path, where: Origin | None) -> Path:
    file = folder / expand_home(name.replace("\\", "/"))
    if os.path.isfile(file):  # noqa: PTH113  Unlike Path's, it accepts any name.
        if file.suffix.lower() not in _SUFFIXES:
            raise ConfigError(f"{file} is not a config: its name must end in .yml.", where=where)
        return file
    bundled = bundled_configs()
    stem = name.removesuffix(".yml")
    if stem in bundled:
        return bundled[stem]
    has_folder = os.path.isdir(file.parent)  # noqa: PTH112
    neighbours = [other.name for other in file.parent.glob("*.y*ml")] if has_folder else []
    hint = did_you_mean(file.name, neighbours if "/" in name else [*neighbours, *bundled])
    raise ConfigError(f"The config {file.absolute()} does not exist.{hint}", where=where)


def _read_with_bases(file: Path, children: tuple[Path, ...], sizes: list[int]) -> Config:
    """`children` are the files that include this one. `sizes` are of all files read so far."""
    if file.resolve() in children:
        raise ConfigError(f"{file} is its own base, through {children[-1]}. Fix its _BASE_.")
    text = read_text(file, ConfigError, max_bytes=_MAX_BYTES)
    sizes.append(len(text))
    for limit, is_exceeded in (
        (f"a chain of more than {_MAX_BASE_DEPTH} bases", len(children) > _MAX_BASE_DEPTH),
        (f"more than {_MAX_FILES} bases", len(sizes) > _MAX_FILES),
        (f"more than {_MAX_BYTES >> 20} MiB of bases", sum(sizes) > _MAX_BYTES),
    ):
        if is_exceeded:
            raise ConfigError(f"{children[0]} reaches {limit}. Shorten its _BASE_.")
    lost_keys: list[ConfigError] = []
    own = parse_yaml(text, str(file), is_config=True, lost_keys=lost_keys)
    if own is None:
        return Config()
    if not isinstance(own, Config):
        raise ConfigError("a config is a mapping of keys to values.", where=file)
    bases = own.get("_BASE_") or ()
    config = Config()
    for base in bases if isinstance(bases, tuple) else (bases,):
        base_file = _find_config(str(base), file.parent, own.origin("_BASE_"))
        config = config.merged(_read_with_bases(base_file, (*children, file.resolve()), sizes))
    for error in {str(error): error for error in lost_keys}.values():  # an alias repeats them
        if config.builds_on_bundled():
            raise error
        logger.warning("%s", error)
    if bases and not children:
        own = Config(own, {key: replace(own.origin(key), overrides_bases=True) for key in own})
    return config.merged(own.without("_BASE_"))
