"""`ppdet-lite demo`"""

from __future__ import annotations

import argparse
import json
import shlex
from pathlib import Path

from ppdet_lite.cli import main

_IMAGES = {"train": 400, "val": 40, "test": 60, "new": 6}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--output_dir", type=Path, default="output/demo", help="(default: %(default)s)")
    add(
        *("-o", "--opt"),
        nargs="*",
        action="extend",
        default=[],
        metavar="KEY=VALUE",
        help="override config keys",
    )


def run(args: argparse.Namespace) -> int:
    """Each stage is an ordinary command, printed so that it can be tried on other data."""
    from ppdet_lite.cli.demo_shapes import draw_split

    folder = args.output_dir.expanduser()
    _check_folder(folder)
    data = folder / "data"
    print(f"Drawing {sum(_IMAGES.values())} images of shapes in {data}.", flush=True)
    for split, count in _IMAGES.items():
        draw_split(data, split, count)
    places = [_option(f"{part}Dataset.dataset_dir", data) for part in ("Train", "Eval")]
    trained = ["-o", _option("weights", folder / "shapes" / "best_model")]
    held_out = ["EvalDataset.anno_path=test.json", "EvalDataset.image_dir=test"]
    stages = [
        [
            *("train", "-c", "shapes", "--eval", "--overwrite"),
            *("-o", _option("save_dir", folder), *places, *args.opt),
        ],
        ["eval", "--classwise", "--output_eval", folder / "shapes", *trained, *held_out],
        ["export", "--overwrite", "--output_dir", folder / "export", *trained],
        [
            *("predict", "--model_dir", folder / "export" / "shapes"),
            *("--image_dir", data / "new", "--output_dir", folder / "pictures"),
        ],
    ]
    for stage in stages:
        words = [str(word) for word in stage]
        print(f"\n$ ppdet-lite {shlex.join(words)}", flush=True)
        if status := main(words):
            return status
    print(f"\nDone. See what the exported model found in new images: {folder / 'pictures'}")
    return 0


def _check_folder(folder: Path) -> None:
    """Refuse a folder in which any stage would replace what no earlier demo wrote."""
    from ppdet_lite.cli.demo_shapes import split_files
    from ppdet_lite.outputs import OutputError, OutputFiles

    files, data = OutputFiles(), folder / "data"
    drawn = [path for split, count in _IMAGES.items() for path in split_files(data, split, count)]
    pictures = [folder / "pictures" / path.name for path in drawn if path.parent == data / "new"]
    files.check([*drawn, *pictures])
    for replaced in (folder / "shapes", folder / "export" / "shapes"):
        if any(replaced.glob("*")) and not files.is_ours(data / "train.json"):
            raise OutputError(
                f"The demo would replace {replaced}, which no earlier demo made. "
                "Move it, or choose another --output_dir."
            )


def _option(key: str, path: Path) -> str:
    """A value is YAML, in which an unusual path needs quotes."""
    is_plain = shlex.quote(str(path)) == str(path) and "/" in str(path)
    return f"{key}={path if is_plain else json.dumps(str(path), ensure_ascii=False)}"
