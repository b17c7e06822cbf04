"""Callbacks that a test's config names, to disturb or observe a run in another process."""

import os
import pickle
import signal
import time

from ppdet_lite.config import register
from ppdet_lite.engine import Callback


class _OnAnyRank(Callback):
    main_rank_only = False

    def __init__(self, step: int, rank: int = 0):
        self.step, self.rank = step, rank

    def is_due(self, state):
        return (state.step, self.run.strategy.rank) == (self.step, self.rank)


@register
class SendSignal(_OnAnyRank):
    """In the middle of the step that follows `step`."""

    def __init__(self, step: int, rank: int = 0, which: str = "SIGTERM", launcher: bool = False):
        super().__init__(step, rank)
        self.signal = getattr(signal, which)
        self.target = os.getppid() if launcher else os.getpid()

    def on_step_begin(self, state):
        if not self.is_due(state):
            return
        if self.target == os.getpid():
            os.kill(self.target, self.signal)
            return
        # Such a short run could end before the launcher has passed the signal on.
        arrived, handle = [], signal.getsignal(self.signal)
        signal.signal(self.signal, lambda *given: arrived.append(handle(*given)))
        os.kill(self.target, self.signal)
        while not arrived:
            time.sleep(0.01)


@register
class Fail(_OnAnyRank):
    def on_step_end(self, state):
        if self.is_due(state):
            raise RuntimeError("the disk is on fire")


@register
class SpoilImages(_OnAnyRank):
    def on_step_begin(self, state):
        if self.is_due(state):
            image = state.batches[0].images.image
            image.set_value(image * float("nan"))


@register
class Hang(_OnAnyRank):
    def __init__(self, step: int, rank: int = 0, seconds: float = 300):
        super().__init__(step, rank)
        self.seconds = seconds

    def on_step_begin(self, state):
        if self.is_due(state):
            time.sleep(self.seconds)


@register
class HangUpLauncher(_OnAnyRank):
    """Steps are slow from then on, so that the run cannot finish first."""

    def on_step_begin(self, state):
        if self.is_due(state):
            os.kill(os.getppid(), signal.SIGHUP)
        if state.step >= self.step:
            time.sleep(0.5)


@register
class SaveEachRank(Callback):
    """Leaves `rank<N>.pickle` in the run's folder, with that rank's raw weights at the end."""

    main_rank_only = False

    def on_train_end(self, state):
        arrays = {name: value.numpy() for name, value in self.run.model.state_dict().items()}
        (self.run.folder / f"rank{self.run.strategy.rank}.pickle").write_bytes(pickle.dumps(arrays))
