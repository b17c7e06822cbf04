"""The fraction of a PicoDet-S run's time that the monitors and writers take, with all on.

    python -m benchmarks.overhead path/to/bccd

Callbacks are timed within one run, since the noise between two runs would exceed their cost.
"""

from __future__ import annotations

import argparse
import logging
import time
from collections import Counter
from typing import Any
from unittest import mock

from ppdet_lite.config import load_config
from ppdet_lite.engine import Callback, ComposeCallback, State, Trainer

ALL_ON = ("use_vdl", "use_tensorboard", "print_params", "print_flops")


class StepTimes(Callback):
    def __init__(self) -> None:
        self.seconds: list[float] = []

    def on_step_end(self, state: State) -> None:
        self.seconds.append(state.step_seconds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("bccd")
    parser.add_argument("-o", nargs="*", default=[], metavar="KEY=VALUE")
    args = parser.parse_args()
    logging.getLogger("ppdet_lite").setLevel(logging.WARNING)
    changes = {f"{part}Dataset.dataset_dir": args.bccd for part in ("Train", "Eval")}
    changes |= dict.fromkeys(ALL_ON, True) | {"watchdog_minutes": 30, "filename": "overhead"}
    config = load_config("picodet_s_320_bccd", ["epoch=20", *args.o]).override(changes)
    spent: Counter[str] = Counter()
    call = ComposeCallback._call

    def timed(self: Any, callback: Callback, hook: str, *arguments: object) -> None:
        start = time.perf_counter()
        call(self, callback, hook, *arguments)
        if hook.startswith("on_step"):  # the writers' `on_event` runs within these
            spent[type(callback).__name__] += time.perf_counter() - start
            spent["all"] += time.perf_counter() - start

    trainer = Trainer(config)
    trainer.register_callbacks([step_times := StepTimes()])
    with mock.patch.object(ComposeCallback, "_call", timed):
        trainer.train(validate=True, overwrite=True)
    steps = step_times.seconds
    bare = sum(steps) - spent["all"]
    print(f"{len(steps)} steps of {1000 * bare / len(steps):.0f} ms. The callbacks add:")
    for name, seconds in spent.most_common(6):
        print(f"{name:>14} {1000 * seconds / len(steps):7.3f} ms per step  {seconds / bare:.2%}")


if __name__ == "__main__":
    main()
