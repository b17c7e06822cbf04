"""Scoring a live model on a data set. Each rank predicts its share; the main rank scores."""

from __future__ import annotations

import logging
import time
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from paddle import nn

from ppdet_lite.batches import Batch
from ppdet_lite.datasets import Dataset
from ppdet_lite.engine.device import seeded
from ppdet_lite.engine.network import LiveNetwork, evaluating
from ppdet_lite.engine.normalization import BATCH_NORMS
from ppdet_lite.engine.step import with_total
from ppdet_lite.engine.strategy import Strategy
from ppdet_lite.errors import ConfigError, did_you_mean
from ppdet_lite.loader import Loader
from ppdet_lite.logs import NOT_ON_TERMINAL, log_eval_speed, with_eval_progress
from ppdet_lite.structures import Detections
from ppdet_lite.tasks.scorer import Evaluation, Scorer

logger = logging.getLogger(__name__)

_AFTER_ALL_STAGES = 1 << 30  # one assigner throughout, so that a run's validation losses compare


@dataclass
class _Share:
    """What one rank has found."""

    detections: list[Detections] = field(default_factory=list)
    loss_sums: dict[str, float] = field(default_factory=lambda: defaultdict(float))
    is_whole: bool = True


@dataclass(frozen=True)
class Evaluator:
    network: LiveNetwork
    dataset: Dataset
    loader: Loader
    scorer: Scorer
    strategy: Strategy
    loss_weights: Mapping[str, float]

    def __call__(self, give_up: Callable[[], bool] = lambda: False) -> Evaluation | None:
        """The same result on every rank: None if any gave up."""
        started = time.monotonic()
        with evaluating(self.network.model):
            shares = self.strategy.gather(self._own_share(give_up))
        if not all(share.is_whole for share in shares):
            return None
        seconds = time.monotonic() - started
        return self.strategy.on_main(lambda: self._score(shares, seconds))

    def figure_names(self) -> set[str] | None:
        """What a call will give, less any loss terms. None if a user's metric adds to them."""
        metrics: list[Any] = self.scorer.metrics
        if not all(hasattr(metric, "figure_names") for metric in metrics):
            return None
        return {name for metric in metrics for name in metric.figure_names()}

    def _own_share(self, give_up: Callable[[], bool]) -> _Share:
        share = _Share()
        for batch in with_eval_progress(self.loader):
            if give_up():
                return _Share(is_whole=False)
            share.detections += self.network.detect(batch)
            if self.scorer.settings.eval_loss:
                for name, value in self._losses(batch).items():
                    share.loss_sums[name] += value * len(batch.image_ids)
        return share

    def _losses(self, batch: Batch) -> dict[str, float]:
        """Heads give their training outputs. Normalisation and dropout stay as in evaluation."""
        model = self.network.model
        seed = map(abs, batch.image_ids)  # for sampled regions and denoising queries
        with seeded(*seed), evaluating(model), self.network.precision.autocast():
            for layer in model.sublayers(include_self=True):
                layer.training = not isinstance(layer, (*BATCH_NORMS, nn.Dropout, nn.Dropout2D))
            losses = model.loss(batch._replace(epoch=_AFTER_ALL_STAGES))
            # The other weights are for terms that the objective adds.
            weights = {k: v for k, v in self.loss_weights.items() if k in losses.terms}
            terms = with_total(losses, weights)
        return {name: float(term) for name, term in terms.items()}

    def _score(self, shares: list[_Share], seconds: float) -> Evaluation:
        detections = [one for share in shares for one in share.detections]
        detections.sort(key=lambda one: one.image_id)
        evaluation = self.scorer(self.dataset, detections)
        count = len(detections)
        log_eval_speed(count, seconds)
        losses = {
            name: sum(share.loss_sums.get(name, 0.0) for share in shares) / count
            for name in shares[0].loss_sums
        }
        if losses:
            terms = " ".join(f"{name}: {value:.6f}" for name, value in losses.items())
            logger.info("Validation %s", terms, extra=NOT_ON_TERMINAL)
        return replace(evaluation, values=evaluation.values | losses)


def check_best_metric(figure: str, evaluators: Mapping[str, Evaluator]) -> None:
    """Refuse a misspelt `best_metric` now, and not after hours at the first evaluation."""
    dataset, _, name = figure.rpartition("/")
    if dataset not in evaluators:
        hint = did_you_mean(dataset, filter(None, evaluators))
        raise ConfigError(f"best_metric: eval_datasets has no '{dataset}'.{hint}")
    names, is_loss = evaluators[dataset].figure_names(), name.startswith("loss")
    if (
        names is None
        or name in names
        or (is_loss and evaluators[dataset].scorer.settings.eval_loss)
    ):
        return
    hint = " Set eval_loss: true." if is_loss else did_you_mean(name, names)
    raise ConfigError(f"best_metric: the evaluation has no figure '{name}'.{hint}")
