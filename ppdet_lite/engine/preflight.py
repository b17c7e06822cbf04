"""Checks before the first step, for mistakes that would otherwise show late or not at all."""

from __future__ import annotations

import logging
from collections.abc import Mapping
from typing import Any

from ppdet_lite.config import Config
from ppdet_lite.config.settings import Settings, metric_class_name
from ppdet_lite.engine.evaluator import Evaluator
from ppdet_lite.errors import ConfigError, did_you_mean
from ppdet_lite.hardware.device import Hardware
from ppdet_lite.modeling.detector import Detector
from ppdet_lite.modeling.inference import inference_context
from ppdet_lite.outputs import refuse_address
from ppdet_lite.tasks import Task

logger = logging.getLogger(__name__)


def check_settings(settings: Settings, config: Config, hardware: Hardware, model: Detector) -> None:
    refuse_address(settings.run.save_dir, "save_dir")
    refuse_address(settings.log.vdl_log_dir or "", "vdl_log_dir")
    accumulates_on_ranks = settings.train.accumulate_steps > 1 and hardware.strategy.world_size > 1
    if accumulates_on_ranks and hardware.precision.has_master_gradients:
        raise ConfigError(
            "On several ranks, Paddle cannot exchange accumulated master gradients. Set "
            "master_grad: false, or accumulate_steps: 1."
        )
    for text in settings.ema.ema_black_list or ():
        if settings.ema.use_ema and not any(text in name for name in model.state_dict()):
            problem, origin = f"no tensor's path contains '{text}'", config.origin("ema_black_list")
            if config.is_overridden("ema_black_list"):
                raise ConfigError(f"{problem}. Correct it, or leave it out.", where=origin)
            logger.warning("%s: ema_black_list: %s.", origin, problem)


def check_best_metric(
    best_metric: str, config: Config, evaluators: Mapping[str, Evaluator]
) -> None:
    own_metric = metric_class_name(config.get("metric"))
    if own_metric and best_metric == Task.best_metric and "best_metric" not in config:
        raise ConfigError(f"Set best_metric to the value of {own_metric} that chooses best_model.")
    dataset, _, name = best_metric.rpartition("/")
    if dataset not in evaluators:
        hint = did_you_mean(dataset, filter(None, evaluators))
        raise ConfigError(f"best_metric: eval_datasets has no '{dataset}'.{hint}")
    scorer = evaluators[dataset].scorer
    metrics: list[Any] = scorer.metrics
    if not all(hasattr(metric, "metric_names") for metric in metrics):
        return  # a user's metric need not say in advance what it computes
    names = {one for metric in metrics for one in metric.metric_names()}
    is_loss = name.startswith("loss")
    if name not in names and not (is_loss and scorer.settings.eval_loss):
        hint = " Set eval_loss: true." if is_loss else did_you_mean(name, names)
        raise ConfigError(f"best_metric: the evaluation has no metric '{name}'.{hint}")


def try_one_batch(evaluator: Evaluator) -> None:
    with evaluator.loader as loader, inference_context(evaluator.network.model):
        if (batch := next(iter(loader), None)) is not None:
            evaluator.network.detect(batch)
