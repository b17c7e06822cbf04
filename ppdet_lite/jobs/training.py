"""Training, from weights or from a checkpoint."""

from __future__ import annotations

from pathlib import Path

from ppdet_lite import autoconfig
from ppdet_lite.checkpoint.choice import named_weights, weights_of_run
from ppdet_lite.checkpoint.store import FINAL, CheckpointStore
from ppdet_lite.config import Config
from ppdet_lite.config.origins import (
    is_overridden,
    is_users,
    origin_at,
    value_at,
    with_overrides_of,
    with_value,
)
from ppdet_lite.config.settings import Settings
from ppdet_lite.config.values import leaves
from ppdet_lite.datasets.layouts import Format
from ppdet_lite.datasets.paths import joined
from ppdet_lite.errors import CheckpointError, ConfigError
from ppdet_lite.jobs.configs import (
    check_data_flags,
    config_of_run,
    job,
    require_data,
    weights_file_of,
)
from ppdet_lite.weights import read_weights


@job()
def train(
    config: Config,
    data: str | None = None,
    data_format: Format | None = None,
    *,
    validate: bool = False,
    resume: str | Path | None = None,
    overwrite: bool = False,
) -> Path:
    """Train, and return the weights to use. Only the main rank's machine has them.

    `data` is a folder of labelled images. `resume` is "auto", or a checkpoint's path or URL.
    """
    check_data_flags(data, data_format)
    if resume and (folder := _run_of_weights(config, data, resume)):
        config, resume = _config_to_go_on(config, folder), folder if resume == "auto" else resume
    config = _starting_from_named_weights(config)
    resumed = _resumed_config(config, resume) if resume else None
    if data is None and resumed and autoconfig.has_stock_data(config, "TrainDataset"):
        data, data_format = _data_of(resumed)
        if data and resume == "auto":
            config = _with_keys_of_run(config, resumed)
    if data is None:
        require_data(config, "TrainDataset")
    else:
        config = autoconfig.for_training(
            config, data, data_format, resumed=resumed, earlier_batch=_earlier_batch(config)
        )
    from ppdet_lite.engine import Trainer

    trainer = Trainer(config, "train")
    if not (resume and trainer.resume_weights(resume)):
        trainer.load_weights(trainer.settings.model.pretrain_weights)
    trainer.train(validate, overwrite=overwrite)
    folder = trainer.settings.run.folder.absolute()
    if trainer.is_mirror_behind:
        raise CheckpointError(
            f"The run has finished and is whole in {folder}, but the mirror lacks its end. Keep "
            "that folder. Once the mirror works, train again with -r auto to copy the rest."
        )
    return weights_of_run(folder) or folder / f"{FINAL}.pdparams"


def _starting_from_named_weights(config: Config) -> Config:
    """A file's `weights` is for the other commands, but `-o weights=` is where to start."""
    if not (named := named_weights(config)):
        return config
    if is_overridden(config, "pretrain_weights") and config["pretrain_weights"] != named:
        raise ConfigError(
            "weights and pretrain_weights both say where training starts. Leave one out.",
            where=config.origin("weights"),
        )
    return config.without("weights").override({"pretrain_weights": named})


def _run_of_weights(config: Config, data: str | None, resume: str | Path) -> Path | None:
    """The folder of the run that the config's weights are of, if it is that run that goes on.

    Otherwise the weights start a new run, which `resume` continues in its turn.
    """
    file = weights_file_of(config)
    if file is None or is_overridden(config, "pretrain_weights"):
        return None
    if resume != "auto":
        path = Path(resume).expanduser()
        return (path if path.is_dir() else path.parent) if "://" not in str(resume) else None
    own, run = Settings.parse(config).run.folder, config_of_run(file.parent)
    is_other_data = data is not None and (
        run is None or value_at(run, "TrainDataset.dataset_dir") != str(joined(data).resolve())
    )
    is_elsewhere = is_overridden(config, "save_dir") or is_overridden(config, "filename")
    if (is_other_data or is_elsewhere) and own.resolve() != file.parent.resolve():
        return None
    if file.stem in CheckpointStore(file.parent).headers():
        return file.parent
    if CheckpointStore(own).headers():
        return None
    raise CheckpointError(
        f"{file} has no .pdresume file beside it, so its run cannot go on. Name the weights in "
        "the run's folder, or leave out -r to start a new run from these."
    )


def _config_to_go_on(config: Config, folder: Path) -> Config:
    """The run's own config also says where and how it was carried out."""
    return with_overrides_of(config_of_run(folder) or config, config).without("weights")


def _resumed_config(config: Config, resume: str | Path) -> Config | None:
    if resume == "auto":
        return config_of_run(Settings.parse(config).run.folder)
    path = Path(resume).expanduser()
    return config_of_run(path if path.is_dir() else path.parent)


def _with_keys_of_run(config: Config, run: Config) -> Config:
    """`config` with the run's value of each key that the user does not state."""
    for key, value, origin in leaves(run):
        if not is_users(origin_at(config, key)):
            config = with_value(config, key, value, origin)
    return config


def _data_of(run: Config) -> tuple[str | None, Format | None]:
    """What `--data` and `--data_format` were, if the run was started with them."""
    if value_at(run, "TrainDataset.name") != "DataFolder":
        return None, None
    return value_at(run, "TrainDataset.dataset_dir"), value_at(run, "TrainDataset.format")


def _earlier_batch(config: Config) -> int | None:
    """The global batch size of the weights that the config came from."""
    if not (file := weights_file_of(config)):
        return None
    weights = read_weights(file)
    trained = weights.config or Config()
    on_one_rank = value_at(trained, "TrainReader.batch_size") or 1
    return weights.images_per_step or on_one_rank * (trained.get("accumulate_steps") or 1)
