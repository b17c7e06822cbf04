"""Track objects in videos or in files of detections, count them, and score the tracks."""

from __future__ import annotations

import json
import logging
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, replace
from fractions import Fraction
from pathlib import Path
from typing import Any, Literal

from ppdet_lite.advice import FOR_MODEL, advice
from ppdet_lite.config import Config
from ppdet_lite.errors import DataError, UserError, counted, import_extra
from ppdet_lite.files import expand_home
from ppdet_lite.jobs import job
from ppdet_lite.outputs import Opener
from ppdet_lite.runtime import Predictor, Threshold
from ppdet_lite.runtime.video import (
    VideoSource,
    checked_frame_rate,
    ending_on_ctrl_c,
    frame_results,
    movie_name,
    open_video,
    reserve_paths,
    video_results,
)
from ppdet_lite.runtime.video_writing import video_writer
from ppdet_lite.runtime.writers import OnResult, write_results
from ppdet_lite.structures import Detections
from ppdet_lite.tasks import Result
from ppdet_lite.tracking.configs import SCORE_KEYS, tracker_blueprint
from ppdet_lite.tracking.counting import Counters, Counts, Shapes
from ppdet_lite.tracking.mot_text import TrackWriter, read_detections
from ppdet_lite.tracking.results import TrackResult, tracked_results
from ppdet_lite.tracking.scoring import read_truth, score
from ppdet_lite.tracking.sequences import Sequence
from ppdet_lite.tracking.track import TRACK_ID
from ppdet_lite.tracking.tracker import Tracker

logger = logging.getLogger(__name__)

_MAX_FILLED_SECONDS = 60


@dataclass(frozen=True)
class TrackOptions:
    """`config` holds the trackers' sections."""

    config: Config
    tracker: str | None = None
    threshold: Threshold = None
    lines: Shapes = None
    zones: Shapes = None
    anchor: Literal["center", "bottom"] = "center"
    fill_gaps: float = 1.0
    save_video: bool = True

    def __post_init__(self) -> None:
        import_extra("scipy", "video")
        if not 0 <= self.fill_gaps <= _MAX_FILLED_SECONDS:
            raise UserError(
                f"--fill_gaps is {self.fill_gaps}, but must be from 0 to {_MAX_FILLED_SECONDS}."
            )
        tracker_blueprint(self.config, self.tracker)
        self.new_counters()

    def new_counters(self) -> Counters:
        return Counters(self.lines, self.zones, self.anchor)

    def new_tracker(self, predictor: Predictor | None) -> Tracker:
        """Unless the config says otherwise, a track starts from what the model would show."""
        if predictor:
            predictor.task.require_boxes("Tracking")
        blueprint = tracker_blueprint(self.config, self.tracker)
        tracker, is_stated = blueprint(), any(key in blueprint.section for key in SCORE_KEYS)
        if predictor and (self.threshold is not None or not is_stated):
            tracker.threshold = predictor.resolve_threshold(self.threshold)
        elif isinstance(self.threshold, str) or not 0 <= (self.threshold or 0) <= 1:
            raise UserError(f"--threshold is {self.threshold}, but must be from 0 to 1.")
        elif self.threshold is not None:
            tracker.threshold = self.threshold
        return tracker


@dataclass
class TrackReport:
    """The counts and the scores, by the names of the sequences."""

    counts: dict[str, Counts] = field(default_factory=dict)
    scores: dict[str, dict[str, float]] = field(default_factory=dict)


class Tracks(Iterator[TrackResult]):
    """Yields each frame's result. `counts` are up to date, and final once the video has ended."""

    def __init__(
        self,
        predictor: Predictor,
        video: VideoSource,
        frame_rate: float | None,
        options: TrackOptions,
    ) -> None:
        self._predictor, self._options = predictor, options
        self._sequence = Sequence(video, frame_rate=frame_rate)
        self._counters, self._saved = options.new_counters(), TrackReport()
        results = video_results(predictor, video, frame_rate)
        self._results = tracked_results(results, options.new_tracker(predictor), self._counters)

    @advice(FOR_MODEL)
    def __next__(self) -> TrackResult:
        return next(self._results)

    @property
    def counts(self) -> Counts:
        return self._saved.counts.get("", self._counters.counts)

    @advice(FOR_MODEL)
    def save(
        self, output_dir: str | Path = "output", *, save_videos: bool = True, fill_gaps: float = 1.0
    ) -> Counts:
        """In place of a loop: write the files that the command writes, and return the counts."""
        self.close()
        options = replace(self._options, save_video=save_videos, fill_gaps=fill_gaps)
        self._saved = track(self._predictor, [self._sequence], expand_home(output_dir), options)
        return self.counts

    def close(self) -> None:
        """Release the video or the camera."""
        self._results.close()
        self._counters.finish()


@job()
def track(
    predictor: Predictor | None, sequences: list[Sequence], folder: Path, options: TrackOptions
) -> TrackReport:
    """Write each sequence's tracks.txt, its counts.json, and its video if a model sees frames."""
    truths = {one.name: read_truth(one.truth) for one in sequences if one.truth}
    report, scored = TrackReport(), {}
    for one in sequences:
        frames, own = _detections(one.detections, options) if one.detections else ([], options)
        counters, tracker = own.new_counters(), own.new_tracker(predictor)
        names = ["tracks.txt", "counts.json"]
        names += [movie_name(one.name or one.frames)] if predictor and options.save_video else []
        wanted = [folder / one.name / name for name in names]
        paths, open_file = reserve_paths(wanted, one.frames, one.detections, one.truth)
        run = _Run(tracker, counters, paths, open_file, options.fill_gaps)
        if predictor:
            run.on_video(predictor, one)
        else:
            run.on_detections(frames, checked_frame_rate(one.frame_rate))
        report.counts[one.name] = counters.counts
        if one.name in truths:
            scored[one.name] = truths[one.name], paths[0]
    report.scores = score(scored) if scored else {}
    return report


def _detections(path: Path, options: TrackOptions) -> tuple[list[Detections], TrackOptions]:
    """A file's frames, and the options with their threshold on the scale of those frames."""
    if isinstance(options.threshold, str):
        raise UserError(f"--threshold {options.threshold} needs a model. Give a number.")
    frames, threshold = read_detections(path, options.threshold)
    return frames, replace(options, threshold=threshold)


@dataclass
class _Run:
    """The tracking of one sequence. `paths` are for its tracks, its counts and any video."""

    tracker: Tracker
    counters: Counters
    paths: list[Path]
    open_file: Opener
    fill_gaps: float

    def on_video(self, predictor: Predictor, sequence: Sequence) -> None:
        @contextmanager
        def text_writer() -> Iterator[OnResult]:
            def add(result: Result) -> None:
                assert isinstance(result, TrackResult) and result.time is not None
                writer.add(result.unclipped, result.time, result.trails)

            with self._writing(with_classes=len(predictor.classes) > 1) as writer:
                yield add

        video = open_video(sequence.frames, sequence.frame_rate)
        with closing(video), ending_on_ctrl_c(video):
            results: Any = tracked_results(
                frame_results(predictor, video), self.tracker, self.counters
            )
            movies = [video_writer(path, self.open_file, video) for path in self.paths[2:]]
            write_results(results, [text_writer(), *movies], None)
        if video.problem:
            raise DataError(video.problem)

    def on_detections(self, frames: list[Detections], rate: Fraction) -> None:
        with_classes = any(found.labels.any() for found in frames)
        with self._writing(with_classes=with_classes) as writer:
            for found in frames:
                tracked = self.tracker.update(found, seconds := float(found.image_id / rate))
                ids, trails = tracked.extra[TRACK_ID].values.tolist(), self.tracker.trails
                names = [str(label) if with_classes else "object" for label in tracked.labels]
                self.counters.update(dict(zip(ids, names, strict=True)), trails)
                writer.add(tracked, seconds, trails)

    @contextmanager
    def _writing(self, *, with_classes: bool) -> Iterator[TrackWriter]:
        tracks, counts = self.paths[:2]
        with self.open_file(tracks) as file:
            yield (writer := TrackWriter(file, self.fill_gaps, with_classes=with_classes))
            writer.flush()
        self.counters.finish()
        with self.open_file(counts) as file:
            file.write(json.dumps(self.counters.counts, indent=2).encode())
        logger.info("Saved %s: %s", counted(self.tracker.last_id, "track"), tracks)
        if not self.tracker.last_id:
            logger.warning(
                "Nothing scored %g or more for long enough to be tracked. Lower --threshold.",
                self.tracker.start_score,
            )
