"""`ppdet-lite predict`"""

from __future__ import annotations

from argparse import ArgumentParser, Namespace

from ppdet_lite.autoconfig.flags import apply_flags
from ppdet_lite.cli import infer, options
from ppdet_lite.cli.options import BOOLEAN
from ppdet_lite.config import Config

_UNSUPPORTED = """
    --action_file --collect_trt_shape_info --enable_mkldnn_bfloat16 --random_pad --reid_batch_size
    --reid_model_dir --run_benchmark --save_mot_txt_per_img --save_mot_txts --scaled --use_dark
    --tracker_config --trt_calib_mode --tuned_trt_shape_file --use_gpu --window_size
"""


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    options.add_shared(parser, "model_dir", required=True)
    add(
        "--batch",
        "--batch_size",
        type=int,
        default=1,
        metavar="N",
        help="images in a batch (default: 1)",
    )
    add("--device", help="cpu, the default; gpu, or a GPU's id")
    options.add_import_argument(parser)
    add(
        "--use_coco_category",
        **BOOLEAN,
        help="in bbox.json, use the data set's category ids, and file names as image ids",
    )
    add("--task_type", choices=("Detection",), help="not needed: the export states its task")
    add("--use_fd_format", action="store_true", help="not needed: the format is detected")
    infer.add_prediction_arguments(parser)
    backend = parser.add_argument_group("backend")
    options.add_shared(backend, "cpu_threads")
    options.add_shared(backend, "run_mode")
    add = backend.add_argument
    add("--enable_mkldnn", **BOOLEAN, help="run Paddle's format with oneDNN, if the results agree")
    for bound, word in (("min", "least"), ("opt", "usual"), ("max", "greatest")):
        text = f"for TensorRT on Paddle's format: the {word} side of an input that is not fixed"
        add(f"--trt_{bound}_shape", type=int, metavar="SIDE", help=text)
    options.add_unsupported_flags(parser, _UNSUPPORTED)


def run(args: Namespace) -> None:
    from ppdet_lite.runtime import BackendOptions

    stated = Config().override({"detector": args.detector}, "the flag for")
    config = apply_flags(stated, vars(args), stated, "TestReader")
    device = {
        "device": "gpu" if config.get("use_gpu") else "cpu",
        "gpu_id": config.get("gpu_id", 0),
    }
    infer.run_prediction(
        args,
        config,
        model_dir=args.model_dir,
        backend=BackendOptions(**options.given_fields(args, BackendOptions) | device),
        ids="coco" if args.use_coco_category else "indices",
    )
