"""`ppdet-lite infer`"""

from __future__ import annotations

import argparse
from pathlib import Path

from ppdet_lite.cli.options import add_config_arguments, boolean, config_from, input_images, refuse
from ppdet_lite.cli.slicing_flags import add_slicing_arguments, slicing_from
from ppdet_lite.errors import DataError, UserError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_config_arguments(parser)
    add = parser.add_argument
    add("--infer_img", metavar="FILE", help="an image")
    add("--infer_dir", metavar="DIR", help="a folder of images")
    add("--infer_list", metavar="FILE", help="a list of images, a line each, within --infer_dir")
    add("--output_dir", default="output", help="where the pictures go (default: %(default)s)")
    add("--draw_threshold", type=float, default=0.5, help="the least score drawn (default: 0.5)")
    add("--save_results", type=boolean, nargs="?", const=True, help="write bbox.json")
    add("--save_threshold", type=float, default=0.0, help="the least score in it (default: 0)")
    add(
        "--save_labels",
        choices=("voc", "yolo", "labelme"),
        help="copy the images to OUTPUT_DIR/<format>, with what is drawn as their labels",
    )
    add("--visualize", type=boolean, default=True, help="draw pictures (default: true)")
    add_slicing_arguments(parser)
    refuse(parser, "--slim_config", "--use_vdl", "--vdl_log_dir", "--do_eval", "--rtn_im_file")


def run(args: argparse.Namespace) -> None:
    for flag in ("draw_threshold", "save_threshold"):
        if not 0 <= getattr(args, flag) <= 1:
            raise UserError(f"--{flag} is {getattr(args, flag)}, but must be from 0 to 1.")
    config, slicing, images = config_from(args), slicing_from(args), _images(args)
    from ppdet_lite.engine import Trainer
    from ppdet_lite.runtime import Outputs, predict_files
    from ppdet_lite.runtime.label_files import LabelFolder

    trainer = Trainer(config, mode="test")
    trainer.load_weights(trainer.settings.model.weights)
    outputs = Outputs(
        Path(args.output_dir),
        save_images=args.visualize,
        draw_threshold=args.draw_threshold,
        save_results=bool(args.save_results),
        save_threshold=args.save_threshold,
    )
    predictor = trainer.predictor(slicing)
    if not args.save_labels:
        return predict_files(predictor, images, outputs)
    folder = outputs.folder / args.save_labels
    labels = LabelFolder(folder, args.save_labels, images, predictor.classes)
    try:
        predict_files(
            predictor, images, outputs, lambda result: labels.add(result.above(args.draw_threshold))
        )
    finally:
        labels.log()


def _images(args: argparse.Namespace) -> list[Path]:
    from ppdet_lite.files import read_text

    if args.infer_list and not args.infer_img:
        lines = read_text(Path(args.infer_list), DataError).splitlines()
        names = [line.strip().replace("\\", "/") for line in lines if line.strip()]
        return [Path(args.infer_dir or ".", name) for name in names]
    if source := args.infer_img or args.infer_dir:
        return input_images(Path(source), Path(args.output_dir))
    raise UserError("Name the images with --infer_img FILE or --infer_dir DIR.")
