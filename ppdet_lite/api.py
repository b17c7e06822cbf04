"""The Python API: `load` a model, then train, evaluate, predict or export with it."""

from __future__ import annotations

import logging
import os
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, overload

import numpy as np
from PIL import Image

from ppdet_lite import jobs
from ppdet_lite.advice import FOR_MODEL, advice
from ppdet_lite.checkpoint.choice import named_weights
from ppdet_lite.config import Config, bundled_configs, load_config
from ppdet_lite.config.settings import OPERATIONAL_KEYS
from ppdet_lite.datasets import find_images
from ppdet_lite.datasets.data_folder import Split
from ppdet_lite.datasets.layouts import Format
from ppdet_lite.errors import DataError, UserError
from ppdet_lite.logs import package_log
from ppdet_lite.redaction import redacted
from ppdet_lite.runtime import Predictor, Result, Source
from ppdet_lite.runtime.manifest import MANIFEST_NAMES
from ppdet_lite.runtime.thresholds import Threshold, resolve_threshold
from ppdet_lite.tasks.scorer import Evaluation
from ppdet_lite.weights import is_url

logger = logging.getLogger(__name__)

StrPath = str | os.PathLike[str]

_EXPORT_SUFFIXES = (".onnx", ".json", ".pdmodel", ".pdiparams")


@advice(FOR_MODEL)
@package_log()
def load(source: StrPath, **settings: Any) -> Model:
    """A model from a config's name or file, our weights, a run's folder or an exported folder.

    `settings` are keys of the config, as after `-o`: `weights="best_model"`, `use_gpu=False`,
    `TrainReader={"batch_size": 8}`. Paddle is imported only once the model needs it.
    """
    name = os.fspath(source)
    if name not in bundled_configs() and (exported := _export_at(Path(name).expanduser())):
        if "weights" in settings:
            raise UserError(f"{exported} is an export, with weights of its own. Leave out weights.")
        return Model(_with(Config(), settings), exported)
    if _names_config(name):
        return Model(_with(load_config(name), settings))
    config = jobs.config_in_weights(name, "Name the model's: load(CONFIG, weights=FILE).")
    weights = name if is_url(name) else Path(name).expanduser().absolute()
    return Model(_with(config, {"weights": weights} | settings))


class Model:
    """What `load` gives. A call's `settings` are keys of the config, and hold for that call."""

    def __init__(self, config: Config, exported: Path | None = None) -> None:
        self._config = config
        self._exported = exported

    def __repr__(self) -> str:
        source = self._exported or named_weights(self._config) or self._config.get("filename")
        return f"<Model {redacted(str(source))}>"

    def __getstate__(self) -> dict[str, Any]:
        """A copy loads its own predictor, which cannot be pickled."""
        return {"_config": self._config, "_exported": self._exported}

    @property
    @advice(FOR_MODEL)
    def names(self) -> list[str]:
        """The names of the classes. A result's `labels` index them."""
        return [name for _, name in self._predictor.classes]

    @advice(FOR_MODEL)
    def train(
        self,
        data: StrPath | None = None,
        *,
        data_format: Format | None = None,
        validate: bool = True,
        resume: bool | StrPath = False,
        overwrite: bool = False,
        **settings: Any,
    ) -> Path:
        """Train on a folder of labelled images, or else on the config's data.

        Training starts from the weights that were loaded, or else from `pretrain_weights`.
        `resume=True` goes on from the run's newest checkpoint if it has one, and `resume=PATH`
        from that checkpoint or run. Afterwards this model has the best weights (the last, unless
        `validate`), and their file is returned.
        """
        self._refuse_exported("trained")
        config = self._config.without("weights") if "pretrain_weights" in settings else self._config
        trained = jobs.train(
            *(_with(config, settings), _text(data), data_format),
            validate=validate,
            resume="auto" if resume is True else _text(resume or None),
            overwrite=overwrite,
        )
        # Weights do not record where a run was carried out, such as its device and `save_dir`.
        placing = OPERATIONAL_KEYS - {"filename", "weights", "pretrain_weights"}
        self._config = load(trained)._config.overlaid(config.without(*config.keys() - placing))
        vars(self).pop("_predictor", None)
        return trained

    @advice(FOR_MODEL)
    def evaluate(
        self,
        data: StrPath | None = None,
        *,
        split: Split | None = None,
        data_format: Format | None = None,
        **settings: Any,
    ) -> Evaluation:
        """Score the model on a folder of labelled images, or else on the config's data.

        `bbox.json` and the report go to the folder `output_eval`, by default the present one.
        """
        config = _with(self._config, settings)
        return jobs.evaluate(
            config, _text(data), data_format, split=split, model_dir=self._exported
        )

    @overload
    def predict(self, images: Source, threshold: Threshold = None) -> Result: ...  # type: ignore[overload-overlap]

    @overload
    def predict(self, images: Iterable[Source], threshold: Threshold = None) -> list[Result]: ...

    @advice(FOR_MODEL)
    def predict(self, images: Any, threshold: Threshold = None) -> Result | list[Result]:
        """What scores `threshold` or more in one image, or a list of that for several.

        An image is a path, a PIL image, or a uint8 array [height, width, 3] in RGB. `threshold`
        is 0.5 by default, and "auto" takes the one that was best in validation.
        """
        if isinstance(images, str | os.PathLike) and Path(images).is_dir():
            raise UserError(f"{images} is a folder. Use: for result in model.stream(FOLDER).")
        least = resolve_threshold(self._predictor, threshold)
        if _is_one_image(images):
            return self._predictor(images).above(least)
        return [result.above(least) for result in self._predictor.predict(images)]

    @advice(FOR_MODEL)
    def stream(
        self, images: StrPath | Iterable[Source], threshold: Threshold = None
    ) -> Iterator[Result]:
        """Results one at a time, for a folder or for more images than memory holds.

        An image that cannot be read is named in the log and left out.
        """
        least = resolve_threshold(self._predictor, threshold)
        if isinstance(images, str | os.PathLike):
            images = find_images(Path(images))
        return (result.above(least) for result in _readable(self._predictor, images))

    @advice(FOR_MODEL)
    def export(
        self,
        output_dir: StrPath = "output_inference",
        *,
        format: Literal["paddle", "onnx"] = "paddle",
        overwrite: bool = False,
        **settings: Any,
    ) -> Path:
        """Write the model for deployment. Returns its folder, which `load` takes.

        Only an export of the same run is replaced there, unless `overwrite`.
        """
        self._refuse_exported("exported again")
        config = _with(self._config, settings)
        return jobs.export(config, Path(output_dir), format=format, overwrite=overwrite)

    @cached_property
    def _predictor(self) -> Predictor:
        return jobs.predictor(self._config, model_dir=self._exported)

    def _refuse_exported(self, done: str) -> None:
        if self._exported:
            raise UserError(
                f"{self._exported} is an export, and cannot be {done}. Load its weights."
            )


def _readable(predictor: Predictor, images: Iterable[Source]) -> Iterator[Result]:
    """Results of the images that can be read. If none can, the last one's error is raised."""
    failure, has_results = None, False

    def pass_over(error: DataError) -> None:
        nonlocal failure
        failure = error
        with package_log():
            logger.error("%s", error)

    for result in predictor.predict(images, pass_over):
        has_results = True
        yield result
    if failure and not has_results:
        raise failure


def _export_at(path: Path) -> Path | None:
    """The exported folder that `path` is, or is a file of."""
    is_part = path.is_file() and (path.suffix in _EXPORT_SUFFIXES or path.name in MANIFEST_NAMES)
    folder = path.parent if is_part else path
    if any((folder / name).is_file() for name in MANIFEST_NAMES):
        if is_part and path.stem not in ("model", "inference", "infer_cfg"):
            raise UserError(f"{path} is not the model of the export in {folder}. Load that folder.")
        return folder.absolute()
    if is_part:
        raise UserError(
            f"{path} has no {MANIFEST_NAMES[0]} beside it. Load the folder that export wrote."
        )
    return None


def _names_config(name: str) -> bool:
    """A bare word that names no file is taken for a config, so that a slip gets its suggestion."""
    if name in bundled_configs() or name.lower().endswith((".yml", ".yaml")):
        return True
    is_bare_word = Path(name).name == name and not name.endswith(".pdparams")
    return is_bare_word and not (Path(name).exists() or Path(f"{name}.pdparams").exists())


def _with(config: Config, settings: Mapping[str, Any]) -> Config:
    return config.override(settings, "the argument")


def _text(path: StrPath | None) -> str | None:
    return None if path is None else os.fspath(path)


def _is_one_image(images: object) -> bool:
    if isinstance(images, np.ndarray):
        return images.ndim < 4
    return isinstance(images, str | bytes | Image.Image) or not isinstance(images, Iterable)
