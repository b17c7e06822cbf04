"""`ppdet-lite serve`"""

from __future__ import annotations

import re
from argparse import ArgumentParser, Namespace
from typing import TYPE_CHECKING

from ppdet_lite.cli import infer, options
from ppdet_lite.config import Config
from ppdet_lite.errors import UserError, import_extra

if TYPE_CHECKING:
    from ppdet_lite.serving.hosting import Listener


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    options.add_shared(parser, "model_dir")
    options.add_config_arguments(parser)
    options.add_short_flags(parser, "imgsz", "device", "weights", "name")
    options.add_shared(parser, "cpu_threads", dest="compute_threads")
    options.add_shared(parser, "run_mode")
    add(
        "--batch",
        dest="batch_size",
        type=int,
        default=4,
        metavar="N",
        help="the most waiting images that run together (default: 4)",
    )
    add(
        "--threshold",
        type=infer.score_or_auto,
        metavar="SCORE",
        help="for requests that state none; auto is the best in validation (default: 0.5)",
    )
    infer.add_selection_arguments(parser)
    options.add_slicing_arguments(parser)
    options.add_shared(parser, "detector")
    add(
        "--model_name",
        metavar="NAME",
        help="its name in KServe's paths (default: the folder's or the run's)",
    )
    add("--label_studio_url", metavar="URL", help="the only address to fetch images from")
    add_address_arguments(parser, port=8000)
    add = parser.add_argument_group("limits").add_argument
    add("--max_queue", type=int, metavar="N", help="the most requests in hand (default: 64)")
    add(
        "--max_body_mb",
        type=float,
        metavar="MB",
        help="the largest request or fetched image (default: 32)",
    )
    add(
        "--max_pixels",
        type=int,
        metavar="N",
        help="the largest image, by its header (default: 64000000)",
    )


def add_address_arguments(parser: ArgumentParser, port: int) -> None:
    """The flags that `listen` reads."""
    add = parser.add_argument_group("address").add_argument
    add("--host", default="127.0.0.1", help="any but loopback needs a token (default: 127.0.0.1)")
    add("--port", type=int, default=port, help="0 takes a free one (default: %(default)s)")
    add("--token", help="what clients must send (default: the variable PPDET_LITE_TOKEN)")


def listen(args: Namespace) -> Listener:
    for package in ("fastapi", "prometheus_client", "python_multipart", "uvicorn"):
        import_extra(package, "serve")
    from ppdet_lite.serving.hosting import Listener

    return Listener(args.host, args.port, args.token)


def run(args: Namespace) -> None:
    if not (args.model_dir or args.config or args.weights or args.name or args.opt):
        raise UserError("Name the model: an export with --model_dir, or weights with --weights.")
    if args.model_dir and args.weights:
        raise UserError(f"{args.model_dir} has weights of its own. Leave out --weights.")
    with listen(args) as listener:
        from ppdet_lite.jobs.prediction import load_with_iou
        from ppdet_lite.serving.app import HEALTH_PATHS, make_app
        from ppdet_lite.serving.label_studio_files import LabelStudioFiles
        from ppdet_lite.serving.limits import Limits

        limits = Limits(**options.given_fields(args, Limits))
        files = LabelStudioFiles(args.label_studio_url, limits)
        config = options.config_from(args)
        predictor = load_with_iou(
            config.override({"TestReader.batch_size": args.batch_size}, "the flag for"),
            args.iou,
            model_dir=args.model_dir,
            slicing=options.slicing_from(args),
            is_shared=True,
        ).with_options(args.classes, args.max_det)
        threshold = predictor.resolve_threshold(args.threshold)
        app = make_app(predictor, _model_name(args, config), threshold, limits, files)
        listener.serve(app, HEALTH_PATHS)


def _model_name(args: Namespace, config: Config) -> str:
    """As it can stand in a path."""
    own = args.model_dir.resolve().name if args.model_dir else str(config.get("filename", ""))
    return re.sub(r"[^\w.-]", "_", args.model_name or own.removesuffix(".onnx") or "model")
