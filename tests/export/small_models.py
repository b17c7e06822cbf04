"""A tiny data set, and tiny models whose random weights give varied detections on it."""

import json
import math

import numpy as np

from ppdet_lite.config import load_config
from ppdet_lite.paddle_api import load_paddle
from ppdet_lite.runtime.comparison import synthetic_samples
from ppdet_lite.transforms.image_writing import write_image
from tests.zoo.families import TINY_MODELS

paddle = load_paddle()

CATEGORIES = [{"id": 3, "name": "yes"}, {"id": 5, "name": "交通: 1e3"}, {"id": 9, "name": "010"}]


def write_dataset(folder):
    """Three images of different sizes, with labels in COCO JSON."""
    images, annotations = [], []
    for number, sample in enumerate(synthetic_samples(), 1):
        write_image(folder / "images" / f"{number}.png", sample.image[::-1].copy())
        height, width = sample.image.shape[:2]
        images.append(
            {"id": number, "file_name": f"{number}.png", "height": height, "width": width}
        )
        annotations.append(
            {
                "id": number,
                "image_id": number,
                "category_id": CATEGORIES[number - 1]["id"],
                "bbox": [20, 30, 100, 80],
                "segmentation": [[20, 30, 120, 30, 120, 110]],
            }
        )
    labels = {"images": images, "annotations": annotations, "categories": CATEGORIES}
    (folder / "labels.json").write_text(json.dumps(labels))
    return folder


def overrides(family, dataset):
    place = {"dataset_dir": str(dataset), "image_dir": "images", "anno_path": "labels.json"}
    common = ["class_names=null", "worker_num=0", "compute_threads=1", "use_gpu=false"]
    return [*TINY_MODELS[family].overrides, *common, f"EvalDataset={json.dumps(place)}"]


def lively_trainer(family, dataset, *more):
    """A trainer with random weights. A new model would give every box the same score."""
    from ppdet_lite.engine import Trainer

    config = load_config(TINY_MODELS[family].config, [*overrides(family, dataset), *more])
    trainer = Trainer(config, mode="eval")
    rng = np.random.default_rng(0)
    for name, parameter in trainer.model.named_parameters():
        if not parameter.stop_gradient:
            parameter.set_value(_random(name, parameter.shape, rng).astype(np.float32))
    norms = [one for one in trainer.model.sublayers() if isinstance(one, paddle.nn.BatchNorm2D)]
    hooks = [norm.register_forward_pre_hook(_learn_statistics) for norm in norms]
    detect(trainer.predictor(reader="EvalReader"), dataset, batch_size=3)
    for hook in hooks:
        hook.remove()
    return trainer


def detect(predictor, dataset, batch_size):
    predictor.batch_size = batch_size
    return [result.unclipped for result in predictor.predict(sorted(dataset.glob("images/*")))]


def _random(name, shape, rng):
    noise = rng.standard_normal(shape, np.float32)
    if len(shape) < 2:
        return 0.1 * noise + (0 if name.endswith("bias") else 0.6)
    gain = 0.3 if "delta" in name else 1
    return gain * noise / math.sqrt(shape[0] if len(shape) == 2 else math.prod(shape[1:]))


def _learn_statistics(norm, inputs):
    values = inputs[0].numpy()
    norm._mean.set_value(values.mean(axis=(0, 2, 3)))
    norm._variance.set_value(values.var(axis=(0, 2, 3)) + np.float32(0.01))
