"""`ppdet-lite demo`"""

from __future__ import annotations

import json
import shlex
from argparse import ArgumentParser, Namespace
from pathlib import Path

from ppdet_lite.cli import flags, main
from ppdet_lite.datasets.shapes import draw_split, split_files
from ppdet_lite.files import expand_home
from ppdet_lite.outputs import OutputError, OutputFiles

_IMAGES = {"train": 400, "val": 40, "test": 60, "new": 6}


def add_arguments(parser: ArgumentParser) -> None:
    flags.add_output_dir(parser, "for its data, run, export and pictures", "output/demo")
    flags.add_overrides(parser)


def run(args: Namespace) -> int:
    """Each stage is an ordinary command, printed so that it can be tried on other data."""
    folder = expand_home(args.output_dir)
    _check_folder(folder)
    data = folder / "data"
    print(f"Drawing {sum(_IMAGES.values())} images of shapes in {data}.", flush=True)
    for split, count in _IMAGES.items():
        draw_split(data, split, count)
    run_folder, exports, pictures = folder / "shapes", folder / "export", folder / "pictures"
    paths = [_override(f"{part}Dataset.dataset_dir", data) for part in ("Train", "Eval")]
    overrides = ["-o", _override("save_dir", folder), *paths, *args.opt]
    weights = ["--weights", run_folder / "best_model"]
    test_split = ["EvalDataset.anno_path=test.json", "EvalDataset.image_dir=test"]
    new_images = ["--image_dir", data / "new", "--output_dir", pictures]
    stages = [
        ["train", "-c", "shapes", "--eval", "--overwrite", *overrides],
        ["eval", "--classwise", "--output_dir", run_folder, *weights, "-o", *test_split],
        ["export", "--overwrite", "--output_dir", exports, *weights],
        ["predict", "--model_dir", exports / "shapes", *new_images],
    ]
    for stage in stages:
        words = [str(word) for word in stage]
        print(f"\n$ ppdet-lite {shlex.join(words)}", flush=True)
        if status := main(words):
            return status
    print(f"\nDone. See what the exported model found in new images: {pictures}")
    return 0


def _check_folder(folder: Path) -> None:
    """Refuse if a stage would replace a file that no earlier demo wrote."""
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


def _override(key: str, path: Path) -> str:
    """`key=path` for `-o`. The value is YAML, so an unusual path needs quotes."""
    is_plain = shlex.quote(str(path)) == str(path) and "/" in str(path)
    return f"{key}={path if is_plain else json.dumps(str(path), ensure_ascii=False)}"
