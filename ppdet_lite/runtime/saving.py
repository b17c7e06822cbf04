"""Saving results as they come, so that the files are valid however a prediction ends."""

from __future__ import annotations

import json
import logging
import signal
import threading
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from ppdet_lite.metrics.records import Record
from ppdet_lite.outputs import OutputFiles
from ppdet_lite.process import ENDING_SIGNALS
from ppdet_lite.runtime.predictor import Predictor
from ppdet_lite.runtime.thresholds import Threshold, resolve_threshold
from ppdet_lite.tasks import Result, Task
from ppdet_lite.tasks.stored import RESULT_FILES

logger = logging.getLogger(__name__)

Writer = Generator[None, Result, None]
"""Is sent each result, and completes its file when closed. Only its own error discards the file."""
Opener = Callable[[Path], AbstractContextManager[BinaryIO]]


@dataclass(frozen=True)
class Outputs:
    """What a run over files or a video leaves in `folder`."""

    folder: Path
    save_images: bool = True
    draw_threshold: Threshold = None
    save_results: bool = False  # the task's result files, such as bbox.json
    save_threshold: float | None = None  # by default `draw_threshold` if that is stated, or else 0

    def record_paths(self, task: Task) -> list[Path]:
        return [self.folder / name for name in task.record_keys() if self.save_results]

    def least_saved(self, predictor: Predictor) -> float:
        stated = self.draw_threshold if self.save_threshold is None else self.save_threshold
        return 0.0 if stated is None else resolve_threshold(predictor, stated)


def save_each(
    results: Generator[Result, None, None],
    writers: Sequence[Writer],
    on_result: Callable[[Result], None] | None,
) -> int:
    """Send each result to the writers and then to `on_result`. Returns how many there were."""
    count = 0
    for writer in writers:
        next(writer)
    with closing(results):
        try:
            for result in results:
                with _signals_deferred():
                    for writer in writers:
                        writer.send(result)
                count += 1
                if on_result:
                    on_result(result)
        finally:
            with _signals_deferred(), ExitStack() as stack:
                for writer in writers:
                    stack.callback(writer.close)
    return count


def record_writer(paths: Sequence[Path], open_file: Opener, threshold: float) -> Writer:
    """Writes a task's result files to `paths`. Without a result it touches none."""
    result = yield
    remove_other_results(paths)
    with ExitStack() as stack:
        lists = [stack.enter_context(closing(_json_list_writer(path, open_file))) for path in paths]
        for one in lists:
            next(one)
        while True:
            files = result.above(threshold).records(clip=False)
            for one, records in zip(lists, files.values(), strict=True):
                one.send(records)
            result = yield


def remove_other_results(paths: Sequence[Path]) -> None:
    """Delete the result files that an earlier run, of another task, left beside `paths`."""
    names = [path.name for path in paths]
    if names[0] in RESULT_FILES:  # else they are a recording's, under new names
        for name in {*RESULT_FILES} - {*names}:
            OutputFiles().remove(paths[0].with_name(name))


def _json_list_writer(path: Path, open_file: Opener) -> Generator[None, list[Record], None]:
    count = 0
    with open_file(path) as file:
        file.write(b"[")
        with suppress(GeneratorExit):
            while True:
                if records := (yield):
                    file.write(b", " * (count > 0) + json.dumps(records)[1:-1].encode())
                count += len(records)
        file.write(b"]")
    logger.info("Saved %d detections: %s", count, path)


@contextmanager
def _signals_deferred() -> Iterator[None]:
    """Handlers run after the block, since their exception would leave a file half written."""
    received: list[int] = []
    try:
        with ExitStack() as restore:
            if threading.current_thread() is threading.main_thread():
                for number in ENDING_SIGNALS:
                    if callable(handler := signal.getsignal(number)):
                        restore.callback(signal.signal, number, handler)
                        signal.signal(number, lambda number, _: received.append(number))
            yield
    finally:
        if received:
            signal.raise_signal(received[0])
