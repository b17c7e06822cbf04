"""`ppdet-lite serve-data`"""

from __future__ import annotations

from argparse import ArgumentParser, Namespace

from ppdet_lite.cli import options, serve
from ppdet_lite.errors import import_extra


def add_arguments(parser: ArgumentParser) -> None:
    options.add_config_arguments(parser)
    options.add_short_flags(parser, "epochs", "batch", "imgsz", "weights")
    options.add_data_arguments(parser, several=True)
    add = parser.add_argument
    add(
        "--workers",
        dest="worker_num",
        type=int,
        metavar="N",
        help="loader processes (default: one for each usable core)",
    )
    add(
        "--max_queue",
        type=int,
        default=256,
        metavar="N",
        help="the most requests in hand (default: 256)",
    )
    add("--fake_data", action="store_true", help="repeat one batch, to measure the network alone")
    serve.add_address_arguments(parser, port=8100)


def run(args: Namespace) -> None:
    import_extra("safetensors", "train")
    with serve.listen(args) as listener:
        from ppdet_lite.jobs.data_serving import load_supplier
        from ppdet_lite.serving.data import make_app

        config, data = options.config_from(args), options.data_from(args)
        with load_supplier(config, data, fake_data=args.fake_data) as supplier:
            listener.serve(make_app(supplier, args.max_queue))
