"""The Python API: `load` a model, then train, evaluate, predict or export with it."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, overload

from ppdet_lite.advice import FOR_MODEL, advice
from ppdet_lite.checkpoint.weights_choice import weights_override
from ppdet_lite.config import Config, bundled_configs, load_config
from ppdet_lite.config.settings import OPERATIONAL_KEYS
from ppdet_lite.datasets import find_images
from ppdet_lite.datasets.data_folder import Split
from ppdet_lite.datasets.layouts import Format
from ppdet_lite.errors import UserError
from ppdet_lite.jobs import evaluation, models, prediction, training
from ppdet_lite.logs import package_log
from ppdet_lite.redaction import redacted
from ppdet_lite.runtime import Predictor, Source, Threshold
from ppdet_lite.runtime.export_folder import MANIFEST_NAMES
from ppdet_lite.runtime.sources import is_one_source
from ppdet_lite.tasks import Evaluation, Result
from ppdet_lite.weights import is_url

StrPath = str | os.PathLike[str]

_EXPORT_SUFFIXES = (".onnx", ".json", ".pdmodel", ".pdiparams")


@advice(FOR_MODEL)
@package_log()
def load(source: StrPath, **settings: Any) -> Model:
    """Load a model from a config's name or file, our weights, a run's folder or an export.

    `settings` override config keys, as after `-o`: `weights="best_model"`, `use_gpu=False`,
    `TrainReader={"batch_size": 8}`. Paddle is imported only once the model needs it.
    """
    name = os.fspath(source)
    if name not in bundled_configs() and (exported := _find_export(Path(name).expanduser())):
        if "weights" in settings:
            raise UserError(f"{exported} is an export, with weights of its own. Leave out weights.")
        return Model(_override(Config(), settings), exported)
    if _is_config_name(name):
        return Model(_override(load_config(name), settings))
    weights = name if is_url(name) else Path(name).expanduser().absolute()
    config = models.config_in_weights(weights, "Name one: load(CONFIG, weights=FILE).")
    return Model(_override(config, {"weights": weights} | settings))


class Model:
    """Returned by `load`. A method's `settings` override config keys for that call only."""

    def __init__(self, config: Config, exported: Path | None = None) -> None:
        self._config = config
        self._exported = exported

    def __repr__(self) -> str:
        source = self._exported or weights_override(self._config) or self._config.get("filename")
        return f"<Model {redacted(str(source))}>"

    def __getstate__(self) -> dict[str, Any]:
        """Leave out the predictor, which cannot be pickled. A copy loads its own."""
        return {"_config": self._config, "_exported": self._exported}

    @property
    @advice(FOR_MODEL)
    def names(self) -> list[str]:
        """The class names. A result's `labels` index them."""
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
        `resume=True` resumes from the run's newest checkpoint if it has one, and `resume=PATH`
        from that checkpoint or run. Afterwards this model has the best weights (the last ones
        without `validate`), and their path is returned.
        """
        self._refuse_exported("trained")
        config = self._config.without("weights") if "pretrain_weights" in settings else self._config
        trained = training.train(
            _override(config, settings),
            _as_str(data),
            data_format,
            validate=validate,
            resume="auto" if resume is True else _as_str(resume or None),
            overwrite=overwrite,
        )
        # Weights do not store settings such as the device and `save_dir`, so keep this model's.
        kept = OPERATIONAL_KEYS - {"filename", "weights", "pretrain_weights"}
        self._config = load(trained)._config.overlaid(config.only(*kept))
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
        """Evaluate on a folder of labelled images, or else on the config's data.

        `bbox.json` and the report go to the folder `output_eval`, by default the current one.
        """
        config = _override(self._config, settings)
        return evaluation.evaluate(
            config, _as_str(data), data_format, split=split, model_dir=self._exported
        )

    @overload
    def predict(self, images: Source, threshold: Threshold = None) -> Result: ...  # type: ignore[overload-overlap]

    @overload
    def predict(self, images: Iterable[Source], threshold: Threshold = None) -> list[Result]: ...

    @advice(FOR_MODEL)
    def predict(self, images: Any, threshold: Threshold = None) -> Result | list[Result]:
        """Detect objects that score at least `threshold`. A list of images gives a list.

        An image is a path, a PIL image, or a uint8 array [height, width, 3] in RGB. `threshold`
        is 0.5 by default, and "auto" takes the value that was best in validation.
        """
        if isinstance(images, str | os.PathLike) and Path(images).is_dir():
            raise UserError(f"{images} is a folder. Use: for result in model.stream(FOLDER).")
        min_score = self._predictor.resolve_threshold(threshold)
        if is_one_source(images):
            return self._predictor(images).above(min_score)
        return [result.above(min_score) for result in self._predictor.predict(images)]

    @advice(FOR_MODEL)
    def stream(
        self, images: StrPath | Iterable[Source], threshold: Threshold = None
    ) -> Iterator[Result]:
        """Yield results one at a time, for a folder or for more images than fit in memory.

        An image that cannot be read is logged and skipped.
        """
        min_score = self._predictor.resolve_threshold(threshold)
        if isinstance(images, str | os.PathLike):
            images = find_images(Path(images))
        return (result.above(min_score) for result in prediction.stream(self._predictor, images))

    @advice(FOR_MODEL)
    def export(
        self,
        output_dir: StrPath = "output_inference",
        *,
        format: Literal["paddle", "onnx"] = "paddle",
        overwrite: bool = False,
        **settings: Any,
    ) -> Path:
        """Export the model for deployment, and return its folder, which `load` accepts.

        Without `overwrite`, only an export of the same run is replaced.
        """
        self._refuse_exported("exported again")
        config = _override(self._config, settings)
        return models.export(config, Path(output_dir), format=format, overwrite=overwrite)

    @cached_property
    def _predictor(self) -> Predictor:
        return models.load_predictor(self._config, model_dir=self._exported)

    def _refuse_exported(self, action: str) -> None:
        if self._exported:
            raise UserError(
                f"{self._exported} is an export, and cannot be {action}. Load its weights."
            )


def _find_export(path: Path) -> Path | None:
    """The export's folder, if `path` is that folder or one of its files."""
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


def _is_config_name(name: str) -> bool:
    """A bare word that names no file counts as a config, so that a typo gets a suggestion."""
    if name in bundled_configs() or name.lower().endswith((".yml", ".yaml")):
        return True
    is_bare_word = Path(name).name == name and not name.endswith(".pdparams")
    return is_bare_word and not (Path(name).exists() or Path(f"{name}.pdparams").exists())


def _override(config: Config, settings: Mapping[str, Any]) -> Config:
    return config.override(settings, "the argument")


def _as_str(path: StrPath | None) -> str | None:
    return None if path is None else os.fspath(path)
