"""Check that each of PaddleDetection's configs can run a training step.

    python benchmarks/upstream_configs.py PaddleDetection/configs [NAME_PART ...] [--eval]

The files are read as they are. Overrides give them two synthetic images, a batch of at most two,
sizes of about a quarter, and no pretrained weights. A config may also be refused for naming a
component that we lack. Anything else is a failure, and makes the exit status 1.
"""

from __future__ import annotations

import argparse
import gc
import json
import logging
import re
import sys
import tempfile
import time
import traceback
from collections import Counter
from pathlib import Path
from typing import Any
from unittest import mock

from PIL import Image, ImageDraw

from ppdet_lite.config import Config, load_config, thaw
from ppdet_lite.config.workspace import UnknownComponentError
from ppdet_lite.engine import Callback, State, StopTraining, Trainer
from ppdet_lite.engine.checkpointer import Checkpointer

FAMILIES = (
    *("picodet", "ppyoloe", "yolov3", "detr", "rtdetr", "rtdetrv2"),
    *("faster_rcnn", "mask_rcnn", "cascade_rcnn"),
)
_SIZE_KEYS = (
    *("target_size", "short_side_sizes", "min_size", "max_size"),
    *("input_dim", "resizes", "cropsizes", "size"),
)
_WIDTH, _HEIGHT = 320, 240
_BOXES = ((20, 30, 170, 200), (190, 90, 300, 180))


def config_files(root: Path) -> list[Path]:
    return [file for family in FAMILIES for file in sorted((root / family).glob("*.yml"))]


def missing_component(error: UnknownComponentError) -> str:
    return re.findall(r"no component '(\w+)'", str(error))[0]


def write_data(folder: Path, classes: int) -> None:
    """Two images of two rectangles, labelled in COCO's format and in VOC's."""
    names = [f"class{number}" for number in range(classes)]
    images, annotations = [], []
    for index in (1, 2):
        image, objects = Image.new("RGB", (_WIDTH, _HEIGHT), (90 * index, 120, 140)), ""
        for label, (x1, y1, x2, y2) in enumerate(_BOXES):
            ImageDraw.Draw(image).rectangle((x1, y1, x2, y2), ("red", "yellow")[label])
            corners = f"<xmin>{x1}</xmin><ymin>{y1}</ymin><xmax>{x2}</xmax><ymax>{y2}</ymax>"
            objects += f"<object><name>{names[label]}</name><bndbox>{corners}</bndbox></object>"
            annotations.append(
                {
                    "image_id": index,
                    "category_id": label,
                    "bbox": [x1, y1, x2 - x1, y2 - y1],
                    "segmentation": [[x1, y1, x2, y1, x2, y2, x1, y2]],
                    "keypoints": [(x1 + x2) / 2, (y1 + y2) / 2, 2] * 17,
                }
            )
        image.save(folder / f"{index}.png")
        images.append(
            {"id": index, "file_name": f"{index}.png", "width": _WIDTH, "height": _HEIGHT}
        )
        size = f"<size><width>{_WIDTH}</width><height>{_HEIGHT}</height></size>"
        (folder / f"{index}.xml").write_text(f"<annotation>{size}{objects}</annotation>")
    categories = [{"id": number, "name": name} for number, name in enumerate(names)]
    coco = {"images": images, "annotations": annotations, "categories": categories}
    (folder / "coco.json").write_text(json.dumps(coco))
    (folder / "voc.txt").write_text("1.png 1.xml\n2.png 2.xml\n")
    (folder / "label_list.txt").write_text("\n".join(names))


def _shrink_sizes(value: Any, is_size: bool = False) -> Any:
    if isinstance(value, dict):
        return {key: _shrink_sizes(item, key in _SIZE_KEYS) for key, item in value.items()}
    if isinstance(value, list):
        return [_shrink_sizes(item, is_size) for item in value]
    return max(value // 128, 4) * 32 if is_size and isinstance(value, int) else value


def shrink_config(config: Config, folder: Path) -> Config:
    write_data(folder, config["num_classes"])
    labels = "voc.txt" if config["metric"] == "VOC" else "coco.json"
    data = {"dataset_dir": str(folder), "image_dir": "", "anno_path": labels}
    changes = {
        "TrainDataset": data,
        "EvalDataset": data | {"sample_num": 1},
        "TrainReader": _shrink_sizes(thaw(config["TrainReader"])),
        "EvalReader": _shrink_sizes(thaw(config["EvalReader"])),
        "TrainReader.batch_size": min(config["TrainReader"]["batch_size"], 2),
        "pretrain_weights": None,
        "save_dir": str(folder),
        "use_gpu": False,
        "worker_num": 0,
        "compute_threads": 1,
    }
    return config.override(changes)


class _OneStep(Callback):
    def on_step_end(self, state: State) -> None:
        raise StopTraining("one step is enough")


def try_config(file: Path, folder: Path, evaluate: bool) -> tuple[str, str]:
    """Return "steps" or "refused", and the details. A failure raises."""
    try:
        trainer = Trainer(shrink_config(load_config(file), folder))
    except UnknownComponentError as error:
        return "refused", f"lacks {missing_component(error)}"
    trainer.register_callbacks([_OneStep()])
    with mock.patch.object(Checkpointer, "at_exit"):  # saving takes longer than the step
        result = trainer.train().result
    if result is None or not result.applied or not result.gradient_norm > 0:
        raise ArithmeticError(f"the step made no update: {result}")
    details = f"loss {result.losses['loss']:.4g}"
    try:
        if evaluate:
            trainer.evaluate()
    except UnknownComponentError as error:
        details += f"; evaluation lacks {missing_component(error)}"
    return "steps", details


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("configs", type=Path, help="PaddleDetection's folder of that name")
    parser.add_argument("names", nargs="*", help="only files whose name contains one of these")
    parser.add_argument("--eval", action="store_true", help="also evaluate on one image")
    args = parser.parse_args()
    files = [
        file
        for file in config_files(args.configs)
        if any(part in file.name for part in args.names or [""])
    ]
    if not files:
        parser.error(f"{args.configs} has no such config of {', '.join(FAMILIES)}")
    logging.disable(logging.WARNING)
    outcomes: Counter[str] = Counter()
    for file in files:
        started = time.process_time()
        with tempfile.TemporaryDirectory() as folder:
            try:
                outcome, details = try_config(file, Path(folder), args.eval)
            except Exception as error:
                traceback.print_exc()
                outcome, details = "FAILED", type(error).__name__
        gc.collect()
        outcomes[outcome] += 1
        seconds = time.process_time() - started
        print(f"{file.stem:<52}{outcome:<9}{seconds:4.0f} CPU s  {details}", flush=True)
    print(f"Of {len(files)}: " + ", ".join(f"{n} {outcome}" for outcome, n in outcomes.items()))
    return 1 if outcomes["FAILED"] else 0


if __name__ == "__main__":
    sys.exit(main())
