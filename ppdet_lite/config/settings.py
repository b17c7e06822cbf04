"""The engine's top-level config keys, as frozen dataclasses. Each field is named as its key."""

from __future__ import annotations

import dataclasses
import re
import typing
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal

from ppdet_lite.config.arguments import (
    Between,
    Count,
    Epochs,
    Fraction,
    FractionalEpochs,
    NonNegative,
    NonNegativeInt,
    PixelScale,
    Regex,
    build_dataclass,
)
from ppdet_lite.config.registry import REGISTRY
from ppdet_lite.config.values import Config
from ppdet_lite.errors import ConfigError, did_you_mean

RunMode = Literal["paddle", "openvino", "trt_fp32", "trt_fp16"]
"""How an export runs. "paddle" is PaddleDetection's word for the plain backend of its format."""
RUN_MODES = typing.get_args(RunMode)


@dataclass(frozen=True)
class DeviceSettings:
    use_gpu: bool | None = None  # None: use a GPU if there is one
    gpu_id: NonNegativeInt | None = None  # a position among the visible GPUs
    use_xpu: bool = False
    use_npu: bool = False
    use_mlu: bool = False
    compute_threads: Count | None = None
    run_mode: RunMode = "paddle"
    worker_num: NonNegativeInt | None = None
    fleet: bool = False
    find_unused_parameters: bool = False
    norm_type: Literal["bn", "sync_bn", "gn"] | None = None

    def __post_init__(self) -> None:
        for key in ("use_xpu", "use_npu", "use_mlu"):
            if getattr(self, key):
                message = f"{key} is not supported: only CPUs and CUDA GPUs are. Set it to false."
                raise ConfigError(message, key=key)


@dataclass(frozen=True)
class AmpSettings:
    amp: bool | Literal["auto"] = False  # auto: for training, on a GPU that gains from it
    amp_level: Literal["O1", "O2"] = "O1"
    amp_dtype: Literal["float16", "bfloat16"] = "float16"
    init_loss_scaling: Annotated[float, Between(1)] = 1024.0
    custom_white_list: tuple[str, ...] | None = None
    custom_black_list: tuple[str, ...] | None = None
    master_grad: bool = False

    def _ignored_keys(self) -> Iterator[tuple[str, str]]:
        if not self.amp:
            yield from _non_default_keys(self, "mixed precision is off. Add --amp.")


@dataclass(frozen=True)
class EmaSettings:
    use_ema: bool = False
    ema_decay: Fraction = 0.9998
    ema_decay_type: Literal["threshold", "exponential", "normal"] = "threshold"
    ema_black_list: tuple[str, ...] | None = None
    ema_filter_no_grad: bool = False
    cycle_epoch: Epochs = -1

    def _ignored_keys(self) -> Iterator[tuple[str, str]]:
        if not self.use_ema:
            yield from _non_default_keys(self, "EMA is off. Add -o use_ema=true.")


@dataclass(frozen=True)
class PruningSettings:
    sparsity: Annotated[float, Between(0, 0.999)]
    start_epoch: Annotated[FractionalEpochs, Between(0)] | None = None  # None: 10% of the run
    end_epoch: Annotated[FractionalEpochs, Between(0)] | None = None  # None: 70%
    every_steps: Count = 50
    exclude: tuple[Regex, ...] = ()

    def __post_init__(self) -> None:
        if self.end_epoch is not None and (self.start_epoch or 0) > self.end_epoch:
            raise ConfigError("start_epoch is after end_epoch. Swap the two.", key="start_epoch")


@dataclass(frozen=True)
class TrainSettings:
    epoch: Count | None = None
    seed: NonNegativeInt | None = None
    objective: Any = None  # names a registered Objective
    teacher: str | None = None  # weights, a run's folder or a config
    slim_config: str | None = None
    accumulate_steps: Count = 1
    freeze: tuple[Regex, ...] = ()
    loss_weights: Mapping[str, NonNegative] = field(default_factory=dict)
    pruning: PruningSettings | None = None
    to_static: bool = False
    max_nonfinite_steps: Count = 10
    max_bad_image_share: Fraction = 0.05


@dataclass(frozen=True)
class LimitSettings:
    patience: Count | None = None
    min_delta: NonNegative = 0.0
    max_hours: NonNegative | None = None

    def _ignored_keys(self) -> Iterator[tuple[str, str]]:
        if self.min_delta and not self.patience:
            yield "min_delta", "only early stopping reads it. Set patience too."


@dataclass(frozen=True)
class SnapshotSettings:
    snapshot_epoch: Count = 1
    snapshot_steps: Count | None = None
    snapshot_minutes: NonNegative | None = 30.0
    keep_last: Count | None = None
    keep_every_hours: NonNegative | None = None
    best_metric: str | None = None  # None: the task's
    target_metrics: Literal["bbox", "mask"] | None = None  # PaddleDetection's `best_metric`
    keep_best_weight: bool = True  # in some of PaddleDetection's configs; the best is always kept

    @property
    def stated_metric(self) -> str | None:
        return self.best_metric or (self.target_metrics and f"{self.target_metrics}_ap")

    def _ignored_keys(self) -> Iterator[tuple[str, str]]:
        if self.best_metric:
            yield "target_metrics", "best_metric chooses the best model. Set that instead."
        if not self.keep_best_weight:
            yield "keep_best_weight", "the best weights are always kept. Leave it out."


@dataclass(frozen=True)
class EvalSettings:
    metric: str = "COCO"
    map_type: Literal["11point", "integral"] = "11point"
    overlap_thresh: Fraction = 0.5
    max_dets: Count | None = None
    classwise: bool = False
    eval_epoch: Count | None = None
    eval_loss: bool = False
    eval_datasets: Mapping[str, Any] = field(default_factory=dict)
    eval_report: bool = True
    output_eval: str | None = None
    save_prediction_only: bool = False

    def __post_init__(self) -> None:
        if self.metric == "RBOX":  # PaddleDetection's name for VOC's metric on rotated boxes
            object.__setattr__(self, "metric", "VOC")
        if (name := metric_class_name(self.metric)) and name not in REGISTRY:
            hint = did_you_mean(self.metric, ("COCO", "VOC"))
            raise ConfigError(
                f"metric is '{self.metric}', but must be COCO or VOC, unless you register a class "
                f"named {name}.{hint}",
                key="metric",
            )

    def _ignored_keys(self) -> Iterator[tuple[str, str]]:
        if self.metric != "VOC":
            for key in ("map_type", "overlap_thresh"):
                yield key, "only VOC's metric reads it. Add -o metric=VOC."


@dataclass(frozen=True)
class LogSettings:
    log_iter: Count = 20
    log_ranks: NonNegativeInt | str = 0  # or several, as "0,1"
    print_mem_info: bool | Literal["True", "False"] = True  # PaddleX writes it as text
    use_vdl: bool = False
    vdl_log_dir: str | None = None
    use_tensorboard: bool = False
    picture_iter: NonNegativeInt = 1000  # 0: no pictures
    plot_results: bool = True
    watchdog_minutes: NonNegative | None = None
    print_flops: bool = False
    print_params: bool = False
    profiler_options: str | None = None

    def __post_init__(self) -> None:
        if not re.fullmatch(r"\s*\d+\s*(,\s*\d+\s*)*", str(self.log_ranks)):
            raise ConfigError("log_ranks must be ranks with commas, as in '0,1'.", key="log_ranks")

    @property
    def logging_ranks(self) -> list[int]:
        return [int(rank) for rank in str(self.log_ranks).split(",")]

    @property
    def prints_memory(self) -> bool:
        return str(self.print_mem_info) == "True"


@dataclass(frozen=True)
class ExportSettings:
    post_process: bool = True
    nms: bool = True
    benchmark: bool = False
    fuse_conv_bn: bool = True


@dataclass(frozen=True)
class ModelSettings:
    architecture: str | None = None
    num_classes: Count | None = None
    class_names: tuple[str, ...] | None = None
    pixel_scale: PixelScale | None = None  # for images of more than 8 bits
    weights: str | None = None
    pretrain_weights: str | Literal[False] | None = None
    detector: str | None = None  # gives a top-down pose model its boxes: weights or an export
    export: ExportSettings = ExportSettings()
    exclude_nms: bool = False
    exclude_post_process: bool = False
    trt: bool = False  # export NMS in the form that Paddle hands to TensorRT
    export_with_pir: bool | None = None  # .json or .pdmodel. None: this Paddle's own format
    pdx_model_name: str | None = None  # PaddleX's name for the model


@dataclass(frozen=True)
class RunSettings:
    filename: str = "model"
    save_dir: str = "output"
    mirror: str | None = None  # a remote copy of `save_dir`
    uniform_output_enabled: bool = False  # also write PaddleX's layout, in `save_dir`
    callbacks: tuple[Any, ...] | None = None

    @property
    def mirror_url(self) -> str | None:
        return self.mirror and f"{self.mirror.rstrip('/')}/{self.filename}"

    @property
    def folder(self) -> Path:
        return Path(self.save_dir).expanduser() / self.filename


@dataclass(frozen=True)
class Settings:
    """The groups exist only in the code. In YAML, all their keys are at the top level."""

    device: DeviceSettings
    amp: AmpSettings
    ema: EmaSettings
    train: TrainSettings
    limits: LimitSettings
    snapshots: SnapshotSettings
    evaluation: EvalSettings
    log: LogSettings
    model: ModelSettings
    run: RunSettings

    @classmethod
    def parse(cls, config: Config) -> Settings:
        groups, epochs = {}, config.get("epoch")
        for name, group in typing.get_type_hints(cls).items():
            groups[name] = build_dataclass(group, config.only(*keys_of(group)), "", epochs=epochs)
        return cls(**groups)


def metric_class_name(metric: object) -> str | None:
    """The name of the user's class that `metric` selects. None for the built-in metrics."""
    is_built_in = metric in (None, "COCO", "VOC", "RBOX", "KeyPointTopDownCOCOEval")
    return None if is_built_in else f"{metric}Metric"


def _non_default_keys(group: Any, reason: str) -> Iterator[tuple[str, str]]:
    for key in dataclasses.fields(group):
        if getattr(group, key.name) != key.default:
            yield key.name, reason


def keys_of(*groups: type) -> set[str]:
    return {key.name for group in groups for key in dataclasses.fields(group)}


SETTING_KEYS = frozenset(keys_of(*typing.get_type_hints(Settings).values()))

OPERATIONAL_KEYS = frozenset(
    keys_of(DeviceSettings, LimitSettings, SnapshotSettings, LogSettings, RunSettings)
    - {"norm_type"}
    | {"weights", "pretrain_weights", "eval_epoch", "eval_report"}
    | {"output_eval", "save_prediction_only"}
)
"""The keys that set where and how a run executes, and do not change what the model learns."""
