"""`ppdet-lite serve-data`"""

from __future__ import annotations

from argparse import ArgumentParser, Namespace

from ppdet_lite.cli import flags, options, serve
from ppdet_lite.errors import import_extra


def add_arguments(parser: ArgumentParser) -> None:
    flags.add_config(parser, "epochs", "batch", "imgsz", "weights")
    flags.add_data(parser)
    add = parser.add_argument
    text = "loader processes (default: one for each usable core)"
    add("--workers", dest="worker_num", **flags.NUMBER, help=text)
    text = "the most requests in flight (default: %(default)s)"
    add("--max_queue", **flags.NUMBER, default=256, help=text)
    add("--fake_data", action="store_true", help="repeat one batch, to measure the network alone")
    flags.add_address(parser, port=8100)


def run(args: Namespace) -> None:
    import_extra("safetensors", "train")
    with serve.listen(args) as listener:
        from ppdet_lite.jobs.data_serving import load_supplier
        from ppdet_lite.serving.data import make_app

        config, data = options.config_from(args), options.data_from(args)
        with load_supplier(config, data, fake_data=args.fake_data) as supplier:
            listener.serve(make_app(supplier, args.max_queue))
