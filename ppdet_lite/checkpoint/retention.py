"""Delete the periodic checkpoints that a run no longer needs."""

from __future__ import annotations

import math

from ppdet_lite.checkpoint.store import CheckpointStore, is_periodic

_MID_EPOCH_KEPT = 2


def remove_old(store: CheckpointStore, keep_last: int | None, every_hours: float | None) -> None:
    headers = {name: one for name, one in store.headers().items() if is_periodic(name)}
    periods = {0.0}
    for index, (name, header) in enumerate(headers.items()):
        period = header.seconds // (3600 * every_hours) if every_hours else 0.0
        kept = keep_last or (math.inf if name.isdigit() else _MID_EPOCH_KEPT)
        if len(headers) - index > kept and period in periods:
            store.remove(name)
        periods.add(period)
