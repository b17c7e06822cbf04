"""`ppdet-lite predict`"""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from pathlib import Path

from ppdet_lite.cli import infer, options
from ppdet_lite.cli.options import BOOLEAN
from ppdet_lite.config import Config
from ppdet_lite.config.settings import RUN_MODES

_UNSUPPORTED = """
    --action_file --collect_trt_shape_info --enable_mkldnn_bfloat16 --random_pad --reid_batch_size
    --reid_model_dir --run_benchmark --save_mot_txt_per_img --save_mot_txts --scaled --use_dark
    --tracker_config --trt_calib_mode --tuned_trt_shape_file --use_gpu --window_size
"""


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--model_dir", type=Path, required=True, help="an export's folder, or its ONNX file")
    add("--batch_size", type=int, default=1, help="(default: 1)")
    options.add_import_argument(parser)
    add(
        "--use_coco_category",
        **BOOLEAN,
        help="in bbox.json, use the data set's category ids, and file names as image ids",
    )
    add("--task_type", choices=("Detection",), help="accepted for compatibility")
    add("--use_fd_format", action="store_true", help="not needed: the format is detected")
    infer.add_prediction_arguments(parser)
    add = parser.add_argument_group("backend").add_argument
    add("--device", type=str.lower, choices=("cpu", "gpu"), help="(default: cpu)")
    add("--cpu_threads", type=int, help="(default: all usable cores)")
    add("--run_mode", choices=RUN_MODES, help="openvino: for ONNX on a CPU; trt_*: TensorRT")
    add("--enable_mkldnn", **BOOLEAN, help="use oneDNN, if it gives the same results")
    for bound in ("min", "opt", "max"):
        add(f"--trt_{bound}_shape", type=int, metavar="SIDE")
    options.add_unsupported_flags(parser, _UNSUPPORTED)


def run(args: Namespace) -> None:
    from ppdet_lite.runtime import BackendOptions

    keys = {"TestReader.batch_size": args.batch_size, "detector": args.detector}
    infer.run_prediction(
        args,
        Config().override(keys, "the flag for"),
        model_dir=args.model_dir,
        backend=BackendOptions(**options.given_fields(args, BackendOptions)),
        ids="coco" if args.use_coco_category else "indices",
    )
