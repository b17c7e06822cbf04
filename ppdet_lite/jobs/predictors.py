"""Load weights or an export as a `Predictor`."""

from __future__ import annotations

import logging
from dataclasses import replace
from functools import partial
from numbers import Real
from pathlib import Path

from ppdet_lite.config import Config, Workspace
from ppdet_lite.config.settings import DeviceSettings, EvalSettings, Settings, keys_of
from ppdet_lite.config.values import Origin
from ppdet_lite.datasets.classes import rename_classes
from ppdet_lite.errors import ConfigError, UserError, did_you_mean
from ppdet_lite.jobs import job
from ppdet_lite.jobs.models import find_model, load_trainer
from ppdet_lite.runtime import BackendOptions, Predictor, Slicing
from ppdet_lite.runtime.backends import NoGpuError
from ppdet_lite.runtime.exported import ExportedNetwork
from ppdet_lite.runtime.top_down import BehindDetector, needs_boxes

logger = logging.getLogger(__name__)

_KEYS_FOR_EXPORTS = keys_of(EvalSettings) - {"eval_loss"} | {
    *("use_gpu", "gpu_id", "compute_threads", "run_mode", "worker_num"),
    *("class_names", "pixel_scale", "detector"),
    *("EvalReader.batch_size", "TestReader.batch_size"),
    *("EvalDataset", "TrainDataset", "TestDataset"),
    *("weights", "save_dir", "filename"),  # these only locate the config and its run
}


@job()
def load_predictor(
    config: Config,
    *,
    model_dir: str | Path | None = None,
    backend: BackendOptions | None = None,
    slicing: Slicing | None = None,
    iou: float | None = None,
    reader: str = "TestReader",
    is_shared: bool = False,
) -> Predictor:
    """Load the export in `model_dir`, or else the config's model. `reader` gives the batch size.

    An export runs with `backend`, by default on the config's device and threads. The config's
    `detector` runs first, on the same device, and takes the `slicing`. `iou` is the threshold of
    NMS. For `is_shared`, see `BackendOptions`.
    """

    def load(
        config: Config, model_dir: str | Path | None, slicing: Slicing | None, reader: str
    ) -> Predictor:
        if model_dir is None:
            return _load_weights(config, slicing, reader, iou)
        predictor = _load_export(config, model_dir, slicing, reader, backend, is_shared)
        if iou is not None:
            assert isinstance(predictor.network, ExportedNetwork)
            predictor.network.set_iou(float(iou))
        return predictor

    if iou is not None and (isinstance(iou, bool) or not (isinstance(iou, Real) and 0 <= iou <= 1)):
        raise UserError(f"--iou is {iou!r}, but must be from 0 to 1.")
    if not (source := config.get("detector")):
        predictor = load(config, model_dir, slicing, reader)
        if needs_boxes(predictor) and reader == "TestReader":
            logger.warning("This model takes each image as one object. For more, add --detector.")
        return predictor
    if iou is not None:
        raise UserError("--iou has no effect with --detector. Set it in the detector's config.")
    own, exported = find_model(Settings.parse(config).model.detector or source)
    own = own.overlaid(config.only("use_gpu", "gpu_id", "compute_threads"))
    if backend and not exported:
        own = own.override({"use_gpu": backend.device == "gpu"}, "the flag for")
    pose = load(config, model_dir, None, reader)
    return BehindDetector(load(own, exported, slicing, "TestReader"), pose)


def _load_weights(
    config: Config, slicing: Slicing | None, reader: str, iou: float | None
) -> Predictor:
    from ppdet_lite.engine.network import FusedNetwork  # loads Paddle, and registers the detectors

    if iou is not None:
        config = _with_nms_threshold(config, float(iou))
    trainer = load_trainer(config, "test")  # nothing else holds its model, so that may be fused
    predictor = trainer.predictor(slicing, reader)
    return replace(predictor, network=FusedNetwork(trainer.model, trainer.hardware))


def _with_nms_threshold(config: Config, iou: float) -> Config:
    parts = Workspace(config).blueprint(config.get("architecture")).walk()
    if not (nms := next((one for one in parts if one.cls.__name__ == "MultiClassNMS"), None)):
        raise UserError(
            f"--iou has no effect on this {config['architecture']}, whose config has no "
            "MultiClassNMS. Leave it out."
        )
    # The key may be stated where a head names its NMS, and then the section's has no effect.
    stated = [key for key, _, _ in config.leaves() if key.endswith(".nms.nms_threshold")]
    for key in stated or [f"{nms.cls.__name__}.nms_threshold"]:
        config = config.with_value(key, iou, Origin("iou", is_override=True))
    return config


def _load_export(
    config: Config,
    model_dir: str | Path,
    slicing: Slicing | None,
    reader: str,
    backend: BackendOptions | None,
    is_shared: bool,
) -> Predictor:
    refuse_model_overrides(config, "an exported model")
    device, batch_size = Settings.parse(config).device, config.value_at(f"{reader}.batch_size")
    load = partial(
        Predictor.from_export,
        model_dir,
        batch_size=1 if batch_size is None else batch_size,
        slicing=slicing,
        pixel_scale=config["pixel_scale"] if config.is_overridden("pixel_scale") else None,
    )
    try:
        predictor = load(
            backend or replace(_configured_backend(device, config), is_shared=is_shared)
        )
    except NoGpuError:
        if backend or config.is_overridden("use_gpu") or device.run_mode != "paddle":
            raise
        logger.warning("use_gpu is true, but there is no GPU to use. Continuing on the CPU.")
        predictor = load(BackendOptions("cpu", device.compute_threads, is_shared=is_shared))
    if (names := config.get("class_names")) and config.is_overridden("class_names"):
        predictor.classes = rename_classes(predictor.classes, names, config.origin("class_names"))
    return predictor


def _configured_backend(device: DeviceSettings, config: Config) -> BackendOptions:
    """A file's `use_gpu` is meant for training, so it gives way to OpenVINO."""
    on_gpu = device.use_gpu and (device.run_mode != "openvino" or config.is_overridden("use_gpu"))
    if not on_gpu:
        return BackendOptions("cpu", device.compute_threads, device.run_mode)
    return BackendOptions("gpu", device.compute_threads, device.run_mode, gpu_id=device.gpu_id or 0)


def refuse_model_overrides(config: Config, subject: str) -> None:
    """Refuse the overrides that only a model built from the config would read."""
    for key, _, origin in config.leaves():
        if origin.is_override and not {key, key.partition(".")[0]} & _KEYS_FOR_EXPORTS:
            remedy = did_you_mean(key, _KEYS_FOR_EXPORTS) or " Export the weights again with it."
            raise ConfigError(f"'{key}' has no effect on {subject}.{remedy}", where=origin)
