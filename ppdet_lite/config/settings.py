"""The engine's top-level config keys, as frozen dataclasses. Each field is named as its key.

The docstrings of the fields are the manual's. Fields in a row share the docstring after the last.
"""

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
from ppdet_lite.files import expand_home

RunMode = Literal["paddle", "openvino", "trt_fp32", "trt_fp16"]
"""How an export runs. "paddle" is PaddleDetection's word for the plain backend of its format."""
RUN_MODES = typing.get_args(RunMode)


@dataclass(frozen=True)
class DeviceSettings:
    use_gpu: bool | None = None
    """By default, a GPU is used if there is one. Without one, true falls back to the CPU in a file,
    and is an error in `-o` or a call."""
    gpu_id: NonNegativeInt | None = None
    """The GPU's position among the visible ones, from 0."""
    use_xpu: bool = False
    use_npu: bool = False
    use_mlu: bool = False
    """These must be false."""
    compute_threads: Annotated[int, Between(1, 1024)] | None = None
    """The model's CPU threads. By default `OMP_NUM_THREADS`, or the usable cores up to 16."""
    run_mode: RunMode = "paddle"
    """How an export runs. `paddle` is the plain backend of its format. Refused for weights."""
    worker_num: Annotated[int, Between(0, 1024)] | None = None
    """Loader processes of each rank, at most one for each core. It never changes a result."""
    fleet: bool = False
    """Wrap the ranks with Paddle's fleet in place of `DataParallel`."""
    find_unused_parameters: bool = False
    """On several ranks: set it if a parameter of your model may get no gradient in a step."""
    norm_type: Literal["bn", "sync_bn", "gn"] | None = None
    """With `sync_bn`, batch statistics are those of all GPUs. On a CPU each rank has its own, and
    the first rank's are evaluated and saved."""

    def __post_init__(self) -> None:
        for key in ("use_xpu", "use_npu", "use_mlu"):
            if getattr(self, key):
                message = f"{key} is not supported: only CPUs and CUDA GPUs are. Set it to false."
                raise ConfigError(message, key=key)


@dataclass(frozen=True)
class AmpSettings:
    amp: bool | Literal["auto"] = False
    """With `auto`, which our configs set, train in mixed precision on a GPU with tensor cores.
    `true` also evaluates and predicts in it, or trains in it on a CPU with bfloat16."""
    amp_level: Literal["O1", "O2"] = "O1"
    """`O2` also keeps the weights in half precision, with float32 masters, in evaluation too."""
    amp_dtype: Literal["float16", "bfloat16"] = "float16"
    """`bfloat16` needs no loss scaler, but a GPU of compute capability 8.0; on others, `auto`
    trains in float32. At `O2`, not with Momentum or RMSProp."""
    init_loss_scaling: Annotated[float, Between(1)] = 1024.0
    """The first scale of float16's loss scaler."""
    custom_white_list: tuple[str, ...] | None = None
    custom_black_list: tuple[str, ...] | None = None
    """Operators to run in half, and in full, precision."""
    master_grad: bool = False
    """At `O2`, float32 gradients. Not with SGD or RMSProp, nor with `accumulate_steps` on several
    ranks."""

    def _ignored_keys(self) -> Iterator[tuple[str, str]]:
        if not self.amp:
            yield from _non_default_keys(self, "mixed precision is off. Add --amp.")


@dataclass(frozen=True)
class EmaSettings:
    use_ema: bool = False
    """Evaluate and save the moving average of the weights and the normalisation statistics."""
    ema_decay: Fraction = 0.9998
    """The decay, d."""
    ema_decay_type: Literal["threshold", "exponential", "normal"] = "threshold"
    """The decay after t updates. `threshold`: min(d, (1 + t) / (10 + t)). `exponential`: d (1 -
    exp(-(t + 1) / 2000)). `normal`: d."""
    ema_black_list: tuple[str, ...] | None = None
    """Tensors whose path contains one of these texts are copied from the model, not averaged."""
    ema_filter_no_grad: bool = False
    """Frozen parameters are copied, not averaged."""
    cycle_epoch: Epochs = -1
    """Restart the average after every so many epochs; -1 is never."""

    def _ignored_keys(self) -> Iterator[tuple[str, str]]:
        if not self.use_ema:
            yield from _non_default_keys(self, "EMA is off. Add -o use_ema=true.")


@dataclass(frozen=True)
class PruningSettings:
    sparsity: Annotated[float, Between(0, 0.999)]
    """The share of the weights that ends as zero."""
    start_epoch: Annotated[FractionalEpochs, Between(0)] | None = None  # None: 10% of the run
    end_epoch: Annotated[FractionalEpochs, Between(0)] | None = None
    """The sparsity rises between these, along a cubic curve. By default 10% and 70% of the run."""
    every_steps: Count = 50
    """How often the zeros are chosen again."""
    exclude: tuple[Regex, ...] = ()
    """Regular expressions for weights to leave unpruned."""

    def __post_init__(self) -> None:
        if self.end_epoch is not None and (self.start_epoch or 0) > self.end_epoch:
            raise ConfigError("start_epoch is after end_epoch. Swap the two.", key="start_epoch")


@dataclass(frozen=True)
class TrainSettings:
    epoch: Annotated[int, Between(1, 1_000_000)] | None = None
    """The length of the run."""
    seed: NonNegativeInt | None = None
    """Of the initial weights, the order of the images, augmentation and dropout. By default 0."""
    objective: Any = None
    """A registered class that computes the loss, such as `MoCo`. By default the model does."""
    teacher: str | None = None
    """The weights, run folder or config of a detector to learn from."""
    slim_config: str | None = None
    """PaddleDetection's file for distillation."""
    accumulate_steps: Count = 1
    """Batches in one update. Ranks exchange gradients once an update, and the schedule and the EMA
    count updates."""
    freeze: tuple[Regex, ...] = ()
    """Regular expressions for parameters to freeze, such as `['^backbone']`. A batch norm is frozen
    whole, with its statistics. A pattern that matches nothing is an error."""
    loss_weights: Mapping[str, NonNegative] = field(default_factory=dict)
    """Factors of terms in the total, such as `{loss_bbox: 2}`. The log shows terms unweighted."""
    pruning: PruningSettings | None = None
    to_static: bool = False
    """Train the backbone and the neck as static graphs, one for each image size. On a CPU it is
    slower, since they cannot use our C kernels."""
    max_nonfinite_steps: Count = 10
    """The run stops after so many steps in a row whose loss or gradient is not finite."""
    max_bad_image_share: Fraction = 0.05
    """The run stops if more than this share of the training images cannot be read."""


@dataclass(frozen=True)
class LimitSettings:
    patience: Count | None = None
    min_delta: NonNegative = 0.0
    """Finish after `patience` evaluations in which `best_metric` did not improve by more than
    `min_delta`."""
    max_hours: NonNegative | None = None
    """Finish after so many hours of training, counted over all resumes."""

    def _ignored_keys(self) -> Iterator[tuple[str, str]]:
        if self.min_delta and not self.patience:
            yield "min_delta", "only early stopping reads it. Set patience too."


@dataclass(frozen=True)
class SnapshotSettings:
    snapshot_epoch: Count = 1
    """Save after every so many epochs."""
    snapshot_steps: Count | None = None
    snapshot_minutes: NonNegative | None = 30.0
    """Save within an epoch too, after every so many steps or minutes."""
    keep_last: Count | None = None
    """Keep only so many of the newest checkpoints, besides `best_model` and `model_final`. Without
    it every epoch's stays, and one from mid-epoch goes once two newer ones exist."""
    keep_every_hours: NonNegative | None = None
    """Also keep one checkpoint for each period of so many hours."""
    best_metric: str | None = None
    """The metric that chooses `best_model`, such as `mask_ap` or `night/loss`. By default
    `bbox_ap`, or the task's own. Lower is better if it has the word `loss` or `error`, or is in
    `Scores.lower_is_better`. A tie keeps the earlier model."""
    target_metrics: Literal["bbox", "mask"] | None = None
    """Makes that AP the default of `best_metric`."""
    keep_best_weight: bool = True
    """For PaddleDetection's configs. The best weights are always kept."""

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
    """`COCO`, `VOC`, or `NAME` for a class `NAMEMetric` of your own."""
    map_type: Literal["11point", "integral"] = "11point"
    """For `VOC`. `integral` is PaddleDetection's. Pascal VOC 2010 and later interpolate precision
    first, so their tools give the same or a higher AP."""
    overlap_thresh: Fraction = 0.5
    """For `VOC`: the IoU from which a detection matches an object."""
    max_dets: Count | None = None
    """For `COCO`: the most detections of one class that count in an image. By default 100, or the
    most objects in one image if that is more."""
    classwise: bool = False
    """Print each class's AP."""
    eval_epoch: Count | None = None
    """Evaluate after every so many epochs, and at the end. By default `snapshot_epoch`."""
    eval_loss: bool = False
    """In training, also compute the validation loss. A head that switches assigners uses its final
    one."""
    eval_datasets: Mapping[str, Any] = field(default_factory=dict)
    """More data sets: `{night: {name: COCODataSet, anno_path: night.json}}` gives
    `night/bbox_ap`."""
    eval_report: bool = True
    """Write the report."""
    output_eval: str | None = None
    """The folder for `bbox.json` and the report. By default the current one."""
    save_prediction_only: bool = False
    """Write `bbox.json`, and score nothing."""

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
    """Steps from one row of the logs to the next."""
    log_ranks: NonNegativeInt | str = 0
    """The ranks that print the log line, such as `'0,1'`, each to its `workerlog` under Paddle's
    launcher. `--gpus` shows only the first rank's output."""
    print_mem_info: bool | Literal["True", "False"] = True  # PaddleX writes it as text
    """On a GPU, the log line ends with the peaks of reserved and allocated memory."""
    use_vdl: bool = False
    """Write VisualDL's log: every value by step, the config, and pictures."""
    vdl_log_dir: str | None = None
    """The folder of that log, by default the run's. Setting it also turns on `use_vdl`."""
    use_tensorboard: bool = False
    """The same for TensorBoard. Needs the extra `tensorboard`."""
    picture_iter: NonNegativeInt = 1000
    """Every so many steps, and after the first and the last, the dashboards get an augmented batch,
    and labels beside predictions. 0 is never."""
    plot_results: bool = True
    """Draw the losses and metrics of a finished run in `results.png`, in at most 32 panels."""
    watchdog_minutes: NonNegative | None = None
    """If a step takes longer, every thread's stack is logged and the run ends with status 1.
    Waiting for data and saving count; evaluation does not."""
    print_flops: bool = False
    """Log the multiply-adds of convolution and linear layers for one image of `eval_size`. The
    matrix products of attention are not counted."""
    print_params: bool = False
    """Log the number of parameters, and of those that are trained."""
    profiler_options: str | None = None
    """`batch_range=[10, 20]` writes a Chrome trace of those steps to `profile/rank0.json`, and
    finishes the run. Add `; exit_on_finished=False` to go on, or `; profile_path=NAME` for another
    sub-folder."""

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
    """Off is as `exclude_post_process`, but gives a PicoDet other outputs."""
    nms: bool = True
    """Off is as `exclude_nms`, but gives a PicoDet other outputs."""
    benchmark: bool = False
    """On is as `export.post_process: false`."""
    fuse_conv_bn: bool = True
    """Fuse batch norms into their convolutions."""


@dataclass(frozen=True)
class ModelSettings:
    architecture: str | None = None
    """The model's class."""
    num_classes: Count | None = None
    """By default that of the data or the weights. If stated, it must agree with both."""
    class_names: tuple[str, ...] | None = None
    """For weights that store none. In `-o` or a call, it renames any model's classes."""
    pixel_scale: PixelScale | None = None
    """In images of more than 8 bits: the value that counts as white, or `[black, white]`. By
    default it is found from the training images."""
    weights: str | None = None
    """What `eval`, `infer` and `export` load. In `-o`, `train` starts from them too."""
    pretrain_weights: str | Literal[False] | None = None
    """What training starts from. Empty is from scratch."""
    detector: str | None = None
    """The config, weights or export that finds the boxes for a top-down pose model."""
    export: ExportSettings = ExportSettings()
    exclude_nms: bool = False
    """An export's graph ends before NMS, and the runtime supplies it. Refused for R-CNNs and for
    tasks with columns; DETRs have no NMS."""
    exclude_post_process: bool = False
    """The graph also leaves boxes unscaled; a DETR's gives all its queries. Refused for R-CNNs."""
    trt: bool = False
    """In an export of Paddle's format, a one-stage model's NMS takes the form that selects
    TensorRT's fast plugin. The boxes stay the same."""
    export_with_pir: bool | None = None
    """If true, insist on Paddle 3's `.json`, and if false on Paddle 2.6's `.pdmodel`. With
    `pdx_model_name` a mismatch is only a warning, since PaddleX reads both."""
    pdx_model_name: str | None = None
    """PaddleX's name for the exported model."""


@dataclass(frozen=True)
class RunSettings:
    filename: str = "model"
    """The run's name. It is the config's, unless `-o` or a file that has a `_BASE_` sets it."""
    save_dir: str = "output"
    """A run writes to `save_dir/filename`."""
    mirror: str | None = None
    """A second `save_dir` at any fsspec URL, such as `s3://bucket/runs` with the extra `s3`."""
    uniform_output_enabled: bool = False
    """Also write what PaddleX reads, in `save_dir`."""
    callbacks: tuple[Any, ...] | None = None
    """Registered callbacks of your own, such as `[GoodEnough: {ap50: 0.95}]`."""

    @property
    def mirror_url(self) -> str | None:
        return self.mirror and f"{self.mirror.rstrip('/')}/{self.filename}"

    @property
    def folder(self) -> Path:
        return expand_home(self.save_dir) / self.filename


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
