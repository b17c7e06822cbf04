"""`ppdet-lite quantize`"""

from __future__ import annotations

import logging
from argparse import ArgumentParser, Namespace
from pathlib import Path

from ppdet_lite.cli import flags, options
from ppdet_lite.tables import format_table

logger = logging.getLogger(__name__)


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    flags.add_shared(parser, "model_dir", required=True)
    add(
        "--output_dir",
        type=Path,
        metavar="DIR",
        help="for the INT8 model (default: the export's folder, with _int8)",
    )
    add("--image_dir", type=Path, metavar="DIR", help="calibration images (default: training's)")
    add("--images", type=int, default=100, metavar="N", help="the most to use (default: 100)")
    add("--run_mode", choices=("paddle", "openvino"), help="how to time and score the two models")
    add("--overwrite", action="store_true", help="replace another run's export, or an edited one")
    flags.add_config(parser, "cpu_threads")
    flags.add_data(parser, split=True)


def run(args: Namespace) -> None:
    from ppdet_lite.jobs.quantization import quantize

    float32, int8 = quantize(
        options.config_from(args),
        options.data_from(args),
        split=args.split,
        model_dir=args.model_dir,
        output_dir=args.output_dir,
        image_dir=args.image_dir,
        max_images=args.images,
        overwrite=args.overwrite,
    )
    rows = [("", int8.metric, "ms per image", "MB")]
    for name, model in (("float32", float32), ("INT8", int8)):
        value = "-" if model.value is None else f"{model.value:.4f}"
        rows.append((name, value, f"{model.milliseconds:.1f}", f"{model.megabytes:.1f}"))
    print(format_table(rows))
    if int8.value is None:
        logger.warning("The INT8 model's AP is unknown. Add --data PATH to evaluate both models.")
    if int8.milliseconds >= float32.milliseconds:
        hint = "" if args.run_mode == "openvino" else " Try --run_mode openvino."
        logger.warning("On this processor the INT8 model is only smaller, not faster.%s", hint)
