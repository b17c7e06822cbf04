"""Time data servers alone: their batches are received, and not used."""

from __future__ import annotations

import itertools
import time

from ppdet_lite.benchmark.probe import WARM_UP, Job, Measurements
from ppdet_lite.datasets import Dataset
from ppdet_lite.datasets.completeness import require_columns
from ppdet_lite.loader import TrainReader
from ppdet_lite.loader.remote import RemoteLoader
from ppdet_lite.structures import ColumnTypes


def time_servers(
    reader: TrainReader, dataset: Dataset, columns: ColumnTypes, job: Job
) -> Measurements:
    RemoteLoader.accepts_fake_data, RemoteLoader.asks_for_fake_data = True, job["fake_data"]
    with reader(require_columns(dataset, columns), 0) as loader:
        assert isinstance(loader, RemoteLoader)
        batches = itertools.chain.from_iterable(map(loader.host_batches, itertools.count()))
        for count in WARM_UP, job["steps"]:
            start, cpu_start, images, size = time.perf_counter(), time.process_time(), 0, 0
            for batch in itertools.islice(batches, count):
                images, size = images + len(batch.pixels), size + batch.pixels.nbytes
                for server in (one for one in loader.servers if one.reported):
                    raise SystemExit(f"{server.address} was passed over: {server.reported}")
        seconds, cpu_seconds = time.perf_counter() - start, time.process_time() - cpu_start
    return {
        "images a second": images / seconds,
        "MB a second": size / 1e6 / seconds,
        "CPU ms an image, to receive": 1000 * cpu_seconds / images,
    }
