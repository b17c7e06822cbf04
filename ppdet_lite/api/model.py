"""`Model`, whose methods call the same jobs as the commands."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, overload

from ppdet_lite.advice import FOR_MODEL, advice
from ppdet_lite.api.predicting import Predictors, listed_sources
from ppdet_lite.autoconfig.flags import apply_arguments
from ppdet_lite.checkpoint.weights_choice import weights_override
from ppdet_lite.config import Config
from ppdet_lite.config.settings import OPERATIONAL_KEYS, Settings
from ppdet_lite.datasets.data_folder import Split
from ppdet_lite.datasets.layouts import Format
from ppdet_lite.datasets.sources import DataSources
from ppdet_lite.errors import UserError
from ppdet_lite.files import expand_home
from ppdet_lite.jobs import evaluation, models, prediction, runs, tracking, training
from ppdet_lite.logs import package_log, verbosity
from ppdet_lite.redaction import redacted
from ppdet_lite.runtime import Source, Threshold
from ppdet_lite.runtime.selection import ClassChoice
from ppdet_lite.runtime.sources import is_one_source, is_pattern, is_video
from ppdet_lite.runtime.video import VideoSource
from ppdet_lite.tasks import Evaluation, Result
from ppdet_lite.tracking.configs import detector_config, is_tracker_key
from ppdet_lite.tracking.counting import Shapes
from ppdet_lite.transforms.from_python import as_entries

if TYPE_CHECKING:
    from ppdet_lite.engine import Callback

StrPath = str | os.PathLike[str]

# Weights do not store settings such as the device and `save_dir`, so a model keeps its own.
_KEPT_AFTER_TRAINING = OPERATIONAL_KEYS - {"filename", "weights", "pretrain_weights"}
_AUGMENT_KEY = "TrainReader.augment"


class Model:
    """Returned by `load`. A method's `settings` are as those of `load`, but for that call only.

    >>> model = load("picodet_s_320")
    >>> model.train("my_data", epochs=50)
    >>> model("photo.jpg").save("boxes.jpg")
    """

    def __init__(self, config: Config, exported: Path | None = None) -> None:
        self._exported = exported
        self._tracker_config, config = config, detector_config(config)
        self._initial = config  # each new run starts from it
        self._last_data: tuple[Any, ...] = (None,) * 4  # the arguments of `DataSources.of`
        self._unfinished: Config | None = None  # of the last run, if Ctrl-C or an error ended it
        self._use(config)

    def __repr__(self) -> str:
        source = self._exported or weights_override(self._config) or self._config.get("filename")
        return f"<Model {redacted(str(source))}>"

    @property
    @advice(FOR_MODEL)
    def names(self) -> list[str]:
        """The class names. A result's `labels` index them."""
        return [name for _, name in self._predictors.get().classes]

    @property
    def run(self) -> runs.SavedRun | Any:  # with None here, `model.run.folder` would not type-check
        """The run whose folder holds this model's weights. None if they are in no run's folder.

        >>> load("output/picodet_s_320").run.best_scores["bbox_ap"]
        """
        return None if self._exported else runs.run_of(self._config)

    @advice(FOR_MODEL)
    @package_log()
    def train(
        self,
        data: StrPath | Sequence[StrPath] | None = None,
        *,
        data_format: Format | Sequence[Format] | None = None,
        classes: Sequence[str] | None = None,
        rename: Mapping[str, str] | None = None,
        validate: bool = True,
        resume: bool | StrPath = False,
        overwrite: bool = False,
        augment: Sequence[Any] | None = None,
        callbacks: Sequence[Callback | str | Mapping[str, Any]] | None = None,
        verbose: bool = True,
        **settings: Any,
    ) -> Path:
        """Train on one or more folders of labelled images, or else on the config's data.

        `rename` maps old class names to new ones, and `classes` keeps only those that it names.
        Each call starts from the weights that were loaded, or else from `pretrain_weights`. If
        its folder holds a run, it gets a numbered one. `resume=True` resumes from the run's newest
        checkpoint if it has one, and `resume=PATH` from that checkpoint or run. `augment` adds
        transforms: ours, Albumentations' or your own. Afterwards this model has the best weights
        (the last ones without `validate`), their path is returned, and `run` has the results.

        >>> model.train("my_data", epochs=50, augment=[RandomRotate90(), A.Blur(p=0.2)])
        >>> print(model.run.folder, model.run.best_scores)
        """
        self._refuse_exported("trained")
        named_data: tuple[Any, ...] = (data, data_format, classes, rename)
        if data is None and not resume and "TrainDataset" not in settings:
            pairs = zip(named_data, self._last_data, strict=True)
            named_data = tuple(last if new is None else new for new, last in pairs)
        sources = DataSources.of(*named_data)
        objects, callback_keys = _split_callbacks(callbacks)
        with verbosity(verbose), as_entries(_as_list(augment)) as entries:
            settings |= callback_keys | ({} if augment is None else {_AUGMENT_KEY: entries})
            config = self._training_config(settings, resume, overwrite)
            try:
                trained = training.train(
                    config,
                    sources,
                    validate=validate,
                    resume="auto" if resume is True else _as_str(resume or None),
                    overwrite=overwrite,
                    callbacks=objects,
                )
            except BaseException:
                if not resume and runs.has_checkpoints(config):
                    self._unfinished = config
                raise
        self._last_data = named_data if sources else self._last_data
        self._use(_after_training(config, trained))
        return trained

    @advice(FOR_MODEL)
    def evaluate(
        self,
        data: StrPath | Sequence[StrPath] | None = None,
        *,
        split: Split | None = None,
        data_format: Format | Sequence[Format] | None = None,
        classes: Sequence[str] | None = None,
        rename: Mapping[str, str] | None = None,
        output_dir: StrPath | None = None,
        **settings: Any,
    ) -> Evaluation:
        """Evaluate on one or more folders of labelled images, or else on the config's data.

        `bbox.json` and the report go to `output_dir`, by default the current folder.

        >>> model.evaluate("my_data", split="test")["bbox_ap50"]
        """
        settings |= {} if output_dir is None else {"output_eval": output_dir}
        config = apply_arguments(self._config, settings, "EvalReader")
        sources = DataSources.of(data, data_format, classes, rename)
        return evaluation.evaluate(config, sources, split=split, model_dir=self._exported)

    @overload
    def predict(
        self,
        images: Source,
        threshold: Threshold = None,
        *,
        classes: ClassChoice | None = None,
        iou: float | None = None,
        max_det: int | None = None,
        imgsz: int | Sequence[int] | None = None,
        **settings: Any,
    ) -> Result: ...

    @overload
    def predict(
        self,
        images: Iterable[Source],
        threshold: Threshold = None,
        *,
        classes: ClassChoice | None = None,
        iou: float | None = None,
        max_det: int | None = None,
        imgsz: int | Sequence[int] | None = None,
        **settings: Any,
    ) -> list[Result]: ...

    @advice(FOR_MODEL)
    @package_log()
    def predict(
        self,
        images: Any,
        threshold: Threshold = None,
        *,
        classes: ClassChoice | None = None,
        iou: float | None = None,
        max_det: int | None = None,
        imgsz: int | Sequence[int] | None = None,
        **settings: Any,
    ) -> Result | list[Result]:
        """Detect objects. One image gives a `Result`; a list, a pattern or a video gives a list.

        An image is a path, a file's bytes, a PIL image, or a uint8 array [height, width, 3] in
        RGB. `threshold` is the lowest score: 0.5 by default, and "auto" for the value that was
        best in validation. The best `max_det` detections of `classes` (names or indices) are
        kept. `iou` is the threshold of NMS. `slice_size` predicts tile by tile.

        >>> result = model("photo.jpg", classes=["cone"], max_det=5)
        >>> results = model("cam/*.jpg", threshold=0.3, slice_size=640)
        """
        if isinstance(images, str | os.PathLike) and expand_home(images).is_dir():
            raise UserError(f"{images} is a folder. Use: for result in model.stream(FOLDER).")
        predictor = self._predictors.get(classes, max_det, iou=iou, imgsz=imgsz, **settings)
        predictor = predictor.above(min_score := predictor.resolve_threshold(threshold))
        if is_one_source(images) and not (is_pattern(images) or is_video(images)):
            return predictor(images).above(min_score)
        results = prediction.results(predictor, listed_sources(images))
        return [result.above(min_score) for result in results]

    __call__ = predict

    @advice(FOR_MODEL)
    @package_log()
    def stream(
        self,
        images: Source | Iterable[Source] | int,
        threshold: Threshold = None,
        *,
        classes: ClassChoice | None = None,
        iou: float | None = None,
        max_det: int | None = None,
        imgsz: int | Sequence[int] | None = None,
        **settings: Any,
    ) -> Iterator[Result]:
        """As `predict`, but yield results one at a time, so that only a few are in memory.

        It also takes a folder, an RTSP address or a camera's number. An image that cannot be read
        is logged and skipped.

        >>> for result in model.stream("street.mp4", classes=["car"]):
        ...     print(result.frame, len(result))
        """
        predictor = self._predictors.get(classes, max_det, iou=iou, imgsz=imgsz, **settings)
        predictor = predictor.above(min_score := predictor.resolve_threshold(threshold))
        results = prediction.stream(predictor, listed_sources(images))
        return (result.above(min_score) for result in results)

    @advice(FOR_MODEL)
    @package_log()
    def track(
        self,
        video: VideoSource,
        threshold: Threshold = None,
        *,
        tracker: Literal["bytetrack", "ocsort"] | None = None,
        lines: Shapes = None,
        zones: Shapes = None,
        anchor: Literal["center", "bottom"] = "center",
        frame_rate: float | None = None,
        classes: ClassChoice | None = None,
        max_det: int | None = None,
        **settings: Any,
    ) -> tracking.Tracks:
        """Yield each frame's objects with their track ids, and count them at lines and in zones.

        `video` is a file, an RTSP address, a camera's number, or frames at `frame_rate`: a folder,
        or any iterable of images. `threshold` is the lowest score that starts a track. `settings`
        are as for `predict`, or a tracker's section.

        >>> for result in model.track("street.mp4", lines={"gate": [(0, 300), (640, 300)]}):
        ...     print(result.ids, result.boxes, result.counts["gate"]["in"])
        >>> counts = model.track("street.mp4", tracker="ocsort").save("output")
        """
        for word in settings.keys() & {"save", "output_dir", "persist"}:
            raise UserError(
                f"There is no argument '{word}'. Give all the frames in one call, and loop over "
                "model.track(VIDEO), or write files with model.track(VIDEO).save(FOLDER)."
            )
        sections = {key: settings.pop(key) for key in list(settings) if is_tracker_key(key)}
        config = apply_arguments(self._tracker_config, sections)
        options = tracking.TrackOptions(config, tracker, threshold, lines, zones, anchor)
        predictor = self._predictors.get(classes, max_det, **settings)
        return tracking.Tracks(predictor, video, frame_rate, options)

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

        >>> deployed = load(model.export(format="onnx"))
        """
        self._refuse_exported("exported again")
        config = apply_arguments(self._config, settings, "TestReader")
        return models.export(config, Path(output_dir), format=format, overwrite=overwrite)

    def _use(self, config: Config) -> None:
        self._config, self._unfinished = config, None
        self._predictors = Predictors(config, self._exported)

    def _training_config(
        self, settings: Mapping[str, Any], resume: bool | StrPath, overwrite: bool
    ) -> Config:
        start = self._config if resume else self._initial
        if resume is True and (unfinished := self._unfinished):
            start = _after_training(unfinished, Settings.parse(unfinished).run.folder.absolute())
        if "pretrain_weights" in settings:
            start = start.without("weights")
        config = apply_arguments(start, settings, "TrainReader")
        if resume is True:
            runs.check_numbered_runs(config)
        return config if resume or overwrite else runs.in_unused_folder(config)

    def _refuse_exported(self, action: str) -> None:
        if self._exported:
            raise UserError(
                f"{self._exported} is an export, and cannot be {action}. Load its weights."
            )


def _after_training(config: Config, weights: Path) -> Config:
    return models.config_of_weights(weights).overlaid(config.only(*_KEPT_AFTER_TRAINING))


def _split_callbacks(callbacks: Any) -> tuple[list[Callback], dict[str, Any]]:
    """The objects, and the config's key for the others, which name registered classes."""
    given = _as_list(callbacks)
    named = [one for one in given if isinstance(one, str | Mapping)]
    objects = [one for one in given if not isinstance(one, str | Mapping)]
    return objects, {"callbacks": named} if named or callbacks == [] else {}


def _as_str(path: StrPath | None) -> str | None:
    return None if path is None else os.fspath(path)


def _as_list(items: Any) -> list[Any]:
    """One item may stand for a list. Albumentations' OneOf is iterable, but is one item."""
    if isinstance(items, list | tuple | Iterator):
        return list(items)
    return [] if items is None else [items]
