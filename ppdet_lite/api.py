"""The Python API: `load` a model, then train, evaluate, predict or export with it."""

from __future__ import annotations

import os
import random
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, overload

import numpy as np
from PIL import Image

from ppdet_lite import resolving
from ppdet_lite.checkpoint import is_url
from ppdet_lite.checkpoint.store import BEST, FINAL
from ppdet_lite.config import Config, Workspace, bundled_configs, load_config
from ppdet_lite.config.checks import check_settings
from ppdet_lite.config.settings import OPERATIONAL_KEYS
from ppdet_lite.datasets import find_images
from ppdet_lite.datasets.data_folder import Split
from ppdet_lite.datasets.layouts import Format
from ppdet_lite.errors import UserError
from ppdet_lite.logs import log_to_console
from ppdet_lite.metrics.scoring import Evaluation, Scorer
from ppdet_lite.runtime import BackendOptions, Predictor, Result, Source
from ppdet_lite.runtime.manifest import MANIFEST_NAMES
from ppdet_lite.runtime.scoring import score_predictor

if TYPE_CHECKING:
    from ppdet_lite.engine import Trainer

StrPath = str | os.PathLike[str]
_FORMAT_ALONE = "data_format has no effect on its own. Add data=PATH."


def load(source: StrPath, **settings: Any) -> Model:
    """A model from a config's name or file, weights that we wrote, or an exported folder.

    `settings` are keys of the config, as after `-o`: `weights="best_model"`, `use_gpu=False`,
    `TrainReader={"batch_size": 8}`. Paddle is imported only once the model needs it.
    """
    log_to_console()
    name = os.fspath(source)
    path = Path(name).expanduser()
    if name not in bundled_configs() and any((path / file).is_file() for file in MANIFEST_NAMES):
        return Model(_with(Config(), settings), exported=path.absolute())
    if _names_config(name):
        return Model(_with(load_config(name), settings))
    config = resolving.config_in_weights(name, "Name the model's: load(CONFIG, weights=FILE).")
    return Model(_with(config, {"weights": name if is_url(name) else path.absolute()} | settings))


@contextmanager
def _generators_kept() -> Iterator[None]:
    """The engine seeds the global generators, which in a user's program are the user's."""
    pythons, numpys = random.getstate(), np.random.get_state()
    try:
        yield
    finally:
        random.setstate(pythons)
        np.random.set_state(numpys)


class Model:
    """What `load` gives. A call's `settings` are keys of the config, and hold for that call."""

    def __init__(self, config: Config, exported: Path | None = None) -> None:
        self._config = config
        self._exported = exported

    def __repr__(self) -> str:
        source = self._exported or self._chosen_weights() or self._config.get("filename")
        return f"<Model {source}>"

    @property
    def names(self) -> list[str]:
        """The names of the classes. A result's `labels` index them."""
        return [name for _, name in self._predictor.classes]

    @_generators_kept()
    def train(
        self,
        data: StrPath | None = None,
        *,
        data_format: Format | None = None,
        validate: bool = True,
        resume: bool = False,
        overwrite: bool = False,
        **settings: Any,
    ) -> Path:
        """Train on a folder of labelled images, or else on the config's data.

        Training starts from the weights that were loaded, or else from `pretrain_weights`; with
        `resume`, from the run's newest checkpoint if it has one. Afterwards this model has the
        best weights (the last, unless `validate`), and their file is returned.
        """
        self._refuse_exported("trained")
        from ppdet_lite.engine import Trainer

        config = self._config.without("weights")
        if weights := self._chosen_weights():
            config = _with(config, {"pretrain_weights": weights})
        config = _with(config, settings)
        if data is None and data_format:
            raise UserError(_FORMAT_ALONE)
        if data is not None:
            checkpoint = "auto" if resume else None
            config = resolving.with_training_data(config, _folder(data), data_format, checkpoint)
        trainer = Trainer(config, "train")
        if not (resume and trainer.resume_weights("auto")):
            trainer.load_weights(trainer.settings.model.pretrain_weights)
        trainer.train(validate, overwrite=overwrite)
        has_best = validate and not trainer.settings.evaluation.save_prediction_only
        trained = trainer.settings.run.folder.absolute() / f"{BEST if has_best else FINAL}.pdparams"
        # Weights do not record where a run was carried out, such as its device and `save_dir`.
        placing = self._config.without(*(self._config.keys() - OPERATIONAL_KEYS), "filename")
        self._config = load(trained)._config.overlaid(placing.without("weights"))
        vars(self).pop("_predictor", None)
        return trained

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
        if data is not None:
            config = resolving.with_evaluation_data(
                config, _folder(data), data_format, split, uses_weights=not self._exported
            )
        elif data_format:
            raise UserError(_FORMAT_ALONE)
        else:
            config = _with_own_data(config, split)
        if not self._exported:
            return _loaded(config, "eval").evaluate()
        chosen = check_settings(config).evaluation
        scorer = Scorer(chosen, (), Path(chosen.output_eval or "."), str(self._exported))
        return score_predictor(self._predictor, Workspace(config).create("EvalDataset"), scorer)

    @overload
    def predict(self, images: Source, threshold: float = 0.5) -> Result: ...  # type: ignore[overload-overlap]

    @overload
    def predict(self, images: Iterable[Source], threshold: float = 0.5) -> list[Result]: ...

    def predict(self, images: Any, threshold: float = 0.5) -> Result | list[Result]:
        """What scores `threshold` or more in one image, or a list of that for several.

        An image is a path, a PIL image, or a uint8 array [height, width, 3] in RGB.
        """
        if isinstance(images, str | os.PathLike) and Path(images).is_dir():
            raise UserError(f"{images} is a folder. Use: for result in model.stream(FOLDER).")
        if not _is_one_image(images):
            return list(self.stream(images, threshold))
        _check_threshold(threshold)
        return self._predictor(images).above(threshold)

    def stream(
        self, images: StrPath | Iterable[Source], threshold: float = 0.5
    ) -> Iterator[Result]:
        """Results one at a time, for a folder or for more images than memory holds."""
        _check_threshold(threshold)
        if isinstance(images, str | os.PathLike):
            images = find_images(Path(images))
        return (result.above(threshold) for result in self._predictor.predict(images))

    def export(
        self,
        output_dir: StrPath = "output_inference",
        *,
        format: Literal["paddle", "onnx"] = "paddle",
        **settings: Any,
    ) -> Path:
        """Write the model for deployment. Returns its folder, which `load` takes."""
        self._refuse_exported("exported again")
        return _loaded(_with(self._config, settings), "test").export(
            Path(output_dir), format=format
        )

    @cached_property
    def _predictor(self) -> Predictor:
        if not self._exported:
            return _loaded(self._config, "test").predictor()
        device = check_settings(self._config).device
        options = BackendOptions("gpu" if device.use_gpu else "cpu", device.compute_threads)
        return Predictor.from_export(self._exported, options)

    def _chosen_weights(self) -> str | None:
        """The weights that the user named, as against those that a config file suggests."""
        weights = self._config.get("weights")
        return weights if weights and self._config.origin("weights").is_override else None

    def _refuse_exported(self, done: str) -> None:
        if self._exported:
            raise UserError(
                f"{self._exported} is an export, and cannot be {done}. Load its weights."
            )


@_generators_kept()
def _loaded(config: Config, mode: Literal["eval", "test"]) -> Trainer:
    from ppdet_lite.engine import Trainer

    trainer = Trainer(config, mode)
    trainer.load_weights(trainer.settings.model.weights)
    return trainer


def _with_own_data(config: Config, split: Split | None) -> Config:
    remedy = "Name the folder of labelled images: evaluate(data=PATH)."
    if not config.get("EvalDataset") or (split and not resolving.has_splits(config)):
        raise UserError(remedy)
    resolving.require_data_of_weights(config, remedy)
    return _with(config, {"EvalDataset.split": split} if split else {})


def _names_config(name: str) -> bool:
    """A bare word that names no file is taken for a config, so that a slip gets its suggestion."""
    if name in bundled_configs() or name.lower().endswith((".yml", ".yaml")):
        return True
    is_bare_word = Path(name).name == name and not name.endswith(".pdparams")
    return is_bare_word and not (Path(name).exists() or Path(f"{name}.pdparams").exists())


def _with(config: Config, settings: Mapping[str, Any]) -> Config:
    return config.override(_plain(settings), "the argument")


def _plain(value: Any) -> Any:
    """Paths and NumPy's numbers as what a config can hold."""
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _folder(data: StrPath) -> str:
    if not os.fspath(data):
        raise UserError("data is empty. Name the folder of images and labels.")
    return os.fspath(data)


def _is_one_image(images: object) -> bool:
    if isinstance(images, np.ndarray):
        return images.ndim < 4
    return isinstance(images, str | bytes | Image.Image) or not isinstance(images, Iterable)


def _check_threshold(threshold: float) -> None:
    if not 0 <= threshold <= 1:
        raise UserError(f"threshold is {threshold}, but must be from 0 to 1.")
