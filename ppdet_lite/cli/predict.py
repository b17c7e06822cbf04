"""`ppdet-lite predict`"""

from __future__ import annotations

from argparse import ArgumentParser, Namespace

from ppdet_lite.cli import flags, infer, options
from ppdet_lite.cli.flags import BOOLEAN

_UNSUPPORTED = """
    --action_file --collect_trt_shape_info --enable_mkldnn_bfloat16 --random_pad --reid_batch_size
    --reid_model_dir --run_benchmark --save_mot_txt_per_img --save_mot_txts --scaled --use_dark
    --tracker_config --trt_calib_mode --tuned_trt_shape_file --use_gpu --window_size
"""


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    parser.set_defaults(config=None, opt=[])
    flags.add_shared(parser, "model_dir", required=True)
    add("--batch", "--batch_size", **flags.NUMBER, default=1, help="images in a batch (default: 1)")
    add("--device", help="cpu, the default; gpu, or a GPU's id")
    flags.add_shared(parser, "import")
    add(
        "--use_coco_category",
        **BOOLEAN,
        help="in bbox.json, use the data set's category ids, and file names as image ids",
    )
    add("--task_type", choices=("Detection",), help="not needed: the export states its task")
    add("--use_fd_format", action="store_true", help="not needed: the format is detected")
    infer.add_prediction_arguments(parser)
    backend = parser.add_argument_group("backend")
    flags.add_shared(backend, "cpu_threads", "run_mode")
    add = backend.add_argument
    add("--enable_mkldnn", **BOOLEAN, help="run Paddle's format with oneDNN, if the results agree")
    for bound, word in (("min", "least"), ("opt", "usual"), ("max", "greatest")):
        text = f"for TensorRT on Paddle's format: the {word} side of an input that is not fixed"
        add(f"--trt_{bound}_shape", type=int, metavar="SIDE", help=text)
    flags.add_unsupported(parser, _UNSUPPORTED)


def run(args: Namespace) -> None:
    from ppdet_lite.runtime import BackendOptions

    config = options.config_from(args)
    backend = options.given_fields(args, BackendOptions)
    backend.update(device="gpu" if config.get("use_gpu") else "cpu", gpu_id=config.get("gpu_id", 0))
    ids = "coco" if args.use_coco_category else "indices"
    infer.run_prediction(args, config, ids, backend=BackendOptions(**backend))
