"""Evaluate a model on a data set. Each rank predicts its shard, and the main rank scores."""

from __future__ import annotations

import logging
import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from paddle import nn

from ppdet_lite.batches import Batch
from ppdet_lite.config import Workspace
from ppdet_lite.config.settings import Settings
from ppdet_lite.datasets import Dataset
from ppdet_lite.datasets.completeness import require_columns
from ppdet_lite.engine.network import LiveNetwork
from ppdet_lite.hardware.device import Hardware, seeded
from ppdet_lite.logs import NOT_ON_TERMINAL, log_eval_speed, with_eval_progress
from ppdet_lite.modeling.detector import Detector
from ppdet_lite.modeling.inference import fused_context, inference_context
from ppdet_lite.modeling.normalization import BATCH_NORMS
from ppdet_lite.objectives.base import with_total
from ppdet_lite.structures import Detections
from ppdet_lite.tasks.scorer import Evaluation, Scorer

logger = logging.getLogger(__name__)

# The loss always uses the last stage's assigner, so that it is comparable between epochs.
_AFTER_ALL_STAGES = 1 << 30


@dataclass
class _ShardResult:
    detections: list[Detections] = field(default_factory=list)
    loss_sums: dict[str, float] = field(default_factory=lambda: defaultdict(float))


class Evaluator:
    """The owner closes `loader` when it is done."""

    def __init__(
        self,
        workspace: Workspace,
        hardware: Hardware,
        model: Detector,
        dataset: Dataset,
        scorer: Scorer,
    ) -> None:
        self.network = LiveNetwork(model, hardware)
        self.scorer = scorer
        self._strategy, self._precision = hardware.strategy, hardware.precision
        self._loss_weights = Settings.parse(workspace.config).train.loss_weights
        # Only the loss needs the task's columns in the batches, and only the metrics in `dataset`.
        if scorer.settings.eval_loss:
            dataset = require_columns(dataset, model.task.columns)
        self.loader = hardware.loader(workspace.create("EvalReader"), dataset)
        if not scorer.settings.save_prediction_only:
            dataset = dataset.with_columns(model.task.columns)
        self.dataset = dataset
        self._strategy.on_main(scorer.check_outputs)

    def __call__(self, should_abort: Callable[[], bool] = lambda: False) -> Evaluation | None:
        """Returns the same on every rank: None if any rank aborted."""
        start = time.monotonic()
        with fused_context(self.network.model):
            shards = self._strategy.gather(self._predict_shard(should_abort))
        complete = [shard for shard in shards if shard]
        if len(complete) < len(shards):
            return None
        seconds = time.monotonic() - start
        return self._strategy.on_main(lambda: self._score(complete, seconds))

    def _predict_shard(self, should_abort: Callable[[], bool]) -> _ShardResult | None:
        shard = _ShardResult()
        for batch in with_eval_progress(self.loader):
            if should_abort():
                return None
            shard.detections += self.network.detect(batch)
            if self.scorer.settings.eval_loss:
                for name, value in self._losses(batch).items():
                    shard.loss_sums[name] += value * len(batch.image_ids)
        return shard

    def _losses(self, batch: Batch) -> dict[str, float]:
        """The heads run in training mode. Normalisation and dropout stay in evaluation mode."""
        model = self.network.model
        seed = map(abs, batch.image_ids)  # for sampled RoIs and denoising queries
        with seeded(*seed), inference_context(model), self._precision.inference_autocast():
            for layer in model.sublayers(include_self=True):
                layer.training = not isinstance(layer, (*BATCH_NORMS, nn.Dropout, nn.Dropout2D))
            losses = model.loss(batch._replace(epoch=_AFTER_ALL_STAGES))
            # `loss_weights` may also name terms that the objective adds.
            weights = {k: v for k, v in self._loss_weights.items() if k in losses.terms}
            terms = with_total(losses, weights)
        return {name: float(term) for name, term in terms.items()}

    def _score(self, shards: list[_ShardResult], seconds: float) -> Evaluation:
        detections = [one for shard in shards for one in shard.detections]
        detections.sort(key=lambda one: one.image_id)
        evaluation = self.scorer(self.dataset, detections)
        log_eval_speed(len(detections), seconds)
        losses = {
            name: sum(shard.loss_sums[name] for shard in shards) / len(detections)
            for name in shards[0].loss_sums
        }
        if losses:
            terms = " ".join(f"{name}: {value:.6f}" for name, value in losses.items())
            logger.info("Validation %s", terms, extra=NOT_ON_TERMINAL)
        return replace(evaluation, values=evaluation.values | losses)
