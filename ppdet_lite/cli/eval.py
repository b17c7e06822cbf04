"""`ppdet-lite eval`"""

from __future__ import annotations

import argparse
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from ppdet_lite.cli.data_flags import add_data_arguments
from ppdet_lite.cli.options import add_config_arguments, config_from, refuse
from ppdet_lite.cli.slicing_flags import add_slicing_arguments, slicing_from
from ppdet_lite.errors import UserError

if TYPE_CHECKING:
    from ppdet_lite.config import Config
    from ppdet_lite.runtime import Predictor, Slicing


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_config_arguments(parser)
    add_data_arguments(parser, "eval")
    add = parser.add_argument
    add("--output_eval", metavar="DIR", help="the folder for bbox.json (default: this one)")
    add("--classwise", action="store_const", const=True, help="print each class's AP")
    add("--save_prediction_only", action="store_const", const=True, help="only write bbox.json")
    add("--amp", action="store_const", const=True, help="mixed precision, on a GPU")
    instead = parser.add_mutually_exclusive_group().add_argument
    instead("--model_dir", metavar="DIR", help="score this exported model in place of weights")
    instead("--json_eval", action="store_true", help="score the bbox.json in --output_eval")
    add_slicing_arguments(parser)
    refuse(parser, "--slim_config", "--bias")


def run(args: argparse.Namespace) -> None:
    keys = ("output_eval", "classwise", "save_prediction_only", "amp")
    config = config_from(args, **{key: getattr(args, key) for key in keys})
    slicing = slicing_from(args)
    if args.json_eval:
        return _score(config, None)
    if args.model_dir:
        if args.amp:
            raise UserError("An exported model keeps its own precision. Leave --amp out.")
        return _score(config, _exported(args.model_dir, config, slicing), args.model_dir)
    from ppdet_lite.engine import Trainer

    trainer = Trainer(config, mode="eval")
    trainer.load_weights(trainer.settings.model.weights)
    if slicing:
        name = f"{trainer.settings.model.weights or trainer.settings.run.folder}, sliced"
        return _score(config, trainer.predictor(slicing, reader="EvalReader"), name)
    trainer.evaluate()


def _exported(folder: str, config: Config, slicing: Slicing | None) -> Predictor:
    """In EvalReader's batches, since the padding that they bring changes the boxes a little."""
    from ppdet_lite.config.checks import check_settings
    from ppdet_lite.runtime import BackendOptions, Predictor

    device = check_settings(config).device
    options = BackendOptions("gpu" if device.use_gpu else "cpu", device.compute_threads)
    batch_size = (config.get("EvalReader") or {}).get("batch_size", 1)
    return Predictor.from_export(folder, options, batch_size=batch_size, slicing=slicing)


def _score(config: Config, predictor: Predictor | None, model_name: str | None = None) -> None:
    """Score a predictor, or else the results already written. Neither needs Paddle."""
    import ppdet_lite.datasets  # noqa: F401
    from ppdet_lite.config import Workspace
    from ppdet_lite.config.checks import check_settings
    from ppdet_lite.metrics import read_detections
    from ppdet_lite.metrics.scoring import Scorer
    from ppdet_lite.runtime.scoring import score_predictor

    settings = check_settings(config).evaluation
    folder = Path(settings.output_eval or ".")
    results = folder / "bbox.json"
    scorer = Scorer(settings, folder=folder, model_name=model_name or str(results))
    dataset = Workspace(config).create("EvalDataset")
    if predictor is None:
        replace(scorer, writes_detections=False)(dataset, read_detections(results, dataset))
        return
    score_predictor(predictor, dataset, scorer)
    for name, entry in config.get("eval_datasets", {}).items():
        further = Workspace(config).blueprint(entry, config.origin("eval_datasets"))()
        score_predictor(predictor, further, replace(scorer, folder=folder / name))
