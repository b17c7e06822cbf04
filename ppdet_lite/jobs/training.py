"""Train a model, starting from weights or resuming from a checkpoint."""

from __future__ import annotations

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from ppdet_lite.autoconfig import fitting
from ppdet_lite.checkpoint import read_weights
from ppdet_lite.checkpoint.store import FINAL, CheckpointStore
from ppdet_lite.checkpoint.weights_choice import weights_of_run, weights_override
from ppdet_lite.config import CONFIG_FILE, Config, load_config
from ppdet_lite.config.settings import Settings
from ppdet_lite.datasets.sources import DataSources
from ppdet_lite.errors import CheckpointError, ConfigError, DataError
from ppdet_lite.files import expand_home
from ppdet_lite.jobs import job, require_data

if TYPE_CHECKING:
    from ppdet_lite.engine import Callback, Trainer

logger = logging.getLogger(__name__)


@job()
def train(
    config: Config,
    data: DataSources | None = None,
    *,
    validate: bool = False,
    resume: str | Path | None = None,
    overwrite: bool = False,
    callbacks: Sequence[Callback] = (),
) -> Path:
    """Train, and return the path of the best weights, which exists on the main rank's machine.

    `resume` is "auto", or a checkpoint's path or URL.
    """
    _check_callbacks(callbacks)
    if resume and (folder := _run_of_weights(config, data, resume)):
        # Unlike the config in the weights, the run's own includes its device and `save_dir`.
        config = (_config_of_run(folder) or config).with_overrides_of(config).without("weights")
        resume = folder if resume == "auto" else resume
    config = _with_weights_as_pretrained(config)
    resumed = _config_of_run(_resume_folder(config, resume)) if resume else None
    if resumed and not DataSources.stored(resumed.get("TrainDataset")):
        resumed = None  # only a run that was started with --data passes on its data and recipe
    if data is None and resumed and fitting.has_stock_data(config, "TrainDataset"):
        data = DataSources.stored(resumed["TrainDataset"])
        if resume == "auto":
            config = _with_defaults_from_run(config, resumed)
    if data is None:
        require_data(config, "TrainDataset")
        trainer = _loaded_trainer(config, resume)
    else:
        earlier = _previous_batch_size(config)
        fit = partial(fitting.for_training, config, data, resumed=resumed, earlier_batch=earlier)
        trainer = _loaded_trainer(fit(), resume)
        if fitting.needs_trial_step(config):
            from ppdet_lite.jobs.batch_trial import largest_batch_size  # loads Paddle

            chosen, fits = trainer.cfg["TrainReader"]["batch_size"], largest_batch_size(trainer)
            if fits < chosen:
                del trainer
                trainer = _loaded_trainer(fit(max_batch=fits), resume)
                logger.info("The GPU's memory limits the batch to %d, from %d.", fits, chosen)
    trainer.register_callbacks(callbacks)
    if validate and fitting.image_format(config) == "unlabelled":
        logger.info("There are no labels to evaluate with. A linear probe scores the result.")
        validate = False
    trainer.train(validate, overwrite=overwrite)
    folder = trainer.settings.run.folder.absolute()
    if trainer.is_mirror_behind:
        raise CheckpointError(
            f"The run has finished and is complete in {folder}, but the mirror lacks its last "
            "files. Keep that folder. Once the mirror works, train again with -r auto to copy them."
        )
    return weights_of_run(folder) or folder / f"{FINAL}.pdparams"


def _check_callbacks(callbacks: Sequence[object]) -> None:
    for callback in callbacks:
        from ppdet_lite.engine import Callback

        if not isinstance(callback, Callback):
            raise ConfigError(
                f"callbacks has {callback!r}, but takes objects of a subclass of "
                "ppdet_lite.engine.Callback."
            )


def _loaded_trainer(config: Config, resume: str | Path | None) -> Trainer:
    from ppdet_lite.engine import Trainer

    with _advise_data_flag(config):
        trainer = Trainer(config, "train")
    if not (resume and trainer.resume_weights(resume)):
        with _advise_data_flag(config):
            _ = trainer.dataset  # a mistake in it should show before weights are downloaded
        trainer.load_weights(trainer.settings.model.pretrain_weights or None)
    return trainer


@contextmanager
def _advise_data_flag(config: Config) -> Iterator[None]:
    try:
        yield
    except DataError as error:
        if fitting.has_stock_data(config, "TrainDataset"):
            raise DataError(f"{error} To train on your own images, add --data PATH.") from None
        raise


def _with_weights_as_pretrained(config: Config) -> Config:
    """Training starts from `-o weights=`. A config file's `weights` is for the other commands."""
    if not (named := weights_override(config)):
        return config
    if config.is_overridden("pretrain_weights") and config["pretrain_weights"] != named:
        raise ConfigError(
            "weights and pretrain_weights both say where training starts. Leave one out.",
            where=config.origin("weights"),
        )
    return config.without("weights").override({"pretrain_weights": named})


def _run_of_weights(config: Config, data: DataSources | None, resume: str | Path) -> Path | None:
    """For a config read from weights: the folder of their run, if that run is being resumed.

    None means that the weights start a new run, and that `resume` applies to the new one.
    """
    file = _weights_file_of(config)
    if file is None or config.is_overridden("pretrain_weights"):
        return None
    if resume != "auto":
        return None if "://" in str(resume) else _resume_folder(config, resume)
    folder, run = _resume_folder(config, resume), _config_of_run(file.parent)
    own = DataSources.stored(run and run.get("TrainDataset"))
    is_other_data = data and not (own and sorted(own.paths) == sorted(data.resolved_paths))
    is_elsewhere = config.is_overridden("save_dir") or config.is_overridden("filename")
    if (is_other_data or is_elsewhere) and folder.resolve() != file.parent.resolve():
        return None
    if file.stem in CheckpointStore(file.parent).headers():
        return file.parent
    if CheckpointStore(folder).headers():
        return None
    raise CheckpointError(
        f"{file} has no .pdresume file beside it, so its run cannot be resumed. Name the weights "
        "in the run's folder, or leave out -r to start a new run from these."
    )


def _weights_file_of(config: Config) -> Path | None:
    """The weights file that this config was read from, or None."""
    origin = config.origin_at("architecture")
    return Path(origin.source) if origin and origin.is_from_weights else None


def _config_of_run(folder: Path) -> Config | None:
    """The config of the run in `folder`, or None if that run has saved no weights."""
    file = folder / CONFIG_FILE
    return load_config(file) if file.is_file() and any(folder.glob("*.pdparams")) else None


def _resume_folder(config: Config, resume: str | Path) -> Path:
    if resume == "auto":
        return Settings.parse(config).run.folder
    path = expand_home(resume)
    return path if path.is_dir() else path.parent


def _with_defaults_from_run(config: Config, run: Config) -> Config:
    """Take the run's value for each key that the user has not set."""
    for key, value, origin in run.leaves():
        if not config.is_set_by_user(key):
            config = config.with_value(key, value, origin)
    return config


def _previous_batch_size(config: Config) -> int | None:
    """For a config read from weights: the global batch size that they were trained with."""
    if not (file := _weights_file_of(config)):
        return None
    weights = read_weights(file)
    trained = weights.config or Config()
    per_rank = trained.value_at("TrainReader.batch_size") or 1
    return weights.images_per_step or per_rank * (trained.get("accumulate_steps") or 1)
