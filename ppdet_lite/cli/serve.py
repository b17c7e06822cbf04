"""`ppdet-lite serve`"""

from __future__ import annotations

import re
from argparse import ArgumentParser, Namespace
from typing import TYPE_CHECKING

from ppdet_lite.cli import flags, options
from ppdet_lite.config import Config
from ppdet_lite.errors import UserError, import_extra

if TYPE_CHECKING:
    from ppdet_lite.serving.hosting import Listener

_BATCH = 4


def add_arguments(parser: ArgumentParser) -> None:
    flags.add_config(parser, "weights", "name", "model_dir", "imgsz", "device", "cpu_threads")
    text = f"the most waiting images that run together (default: {_BATCH})"
    flags.add_shared(parser, "batch", help=text)
    flags.add_shared(parser, "run_mode", "detector")
    add = parser.add_argument
    text = "for requests that state none; auto is the best in validation (default: 0.5)"
    add("--threshold", **flags.SCORE, help=text)
    text = "its name in KServe's paths (default: the folder's or the run's)"
    add("--model_name", metavar="NAME", help=text)
    add("--label_studio_url", metavar="URL", help="the only address to fetch images from")
    flags.add_selection(parser)
    flags.add_slicing(parser)
    flags.add_address(parser, port=8000)
    add = parser.add_argument_group("limits").add_argument
    add("--max_queue", **flags.NUMBER, help="the most requests in flight (default: 64)")
    text = "the largest request or fetched image (default: 32)"
    add("--max_body_mb", type=float, metavar="MB", help=text)
    add("--max_pixels", **flags.NUMBER, help="the largest image, by its header (default: 64000000)")


def listen(args: Namespace) -> Listener:
    for package in ("fastapi", "prometheus_client", "python_multipart", "uvicorn"):
        import_extra(package, "serve")
    from ppdet_lite.serving.hosting import Listener

    return Listener(args.host, args.port, args.token)


def run(args: Namespace) -> None:
    if not options.names_model(args):
        raise UserError("Name the model: an export with --model_dir, or weights with --weights.")
    with listen(args) as listener:
        from ppdet_lite.serving.app import HEALTH_PATHS, make_app
        from ppdet_lite.serving.label_studio_files import LabelStudioFiles
        from ppdet_lite.serving.limits import Limits

        limits = Limits(**options.given_fields(args, Limits))
        files = LabelStudioFiles(args.label_studio_url, limits)
        config = options.config_from(args)
        if not config.is_overridden("TestReader.batch_size"):
            config = config.override({"TestReader.batch_size": _BATCH}, "the default")
        predictor = options.predictor_from(args, config, is_shared=True)
        threshold = predictor.resolve_threshold(args.threshold)
        app = make_app(predictor, _model_name(args, config), threshold, limits, files)
        listener.serve(app, HEALTH_PATHS)


def _model_name(args: Namespace, config: Config) -> str:
    """With only the characters that are safe in a URL's path."""
    own = args.model_dir.resolve().name if args.model_dir else str(config.get("filename", ""))
    return re.sub(r"[^\w.-]", "_", args.model_name or own.removesuffix(".onnx") or "model")
