"""As a script, this is `ppdet-lite predict`. Imported, it gives PaddleDetection's `Detector`."""

import sys

if __name__ == "__main__":
    from ppdet_lite.cli import main

    sys.exit(main(["predict", *sys.argv[1:]]))

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from ppdet_lite.columns import MASKS
from ppdet_lite.compat.adapters.results import draw, from_arrays, to_arrays
from ppdet_lite.config import thaw
from ppdet_lite.errors import UserError
from ppdet_lite.outputs import OutputFiles
from ppdet_lite.runtime import Predictor
from ppdet_lite.runtime.backends import BackendOptions
from ppdet_lite.runtime.exported import graph_inputs
from ppdet_lite.runtime.manifest import Manifest
from ppdet_lite.runtime.sources import Source, open_source, source_path
from ppdet_lite.runtime.writers import mirror_paths
from ppdet_lite.structures import Category, Detections
from ppdet_lite.transforms.host_batch import detect_by_size
from ppdet_lite.transforms.image_writing import encode_image

Result = dict[str, Any]
"""`boxes` [N, 6] as label, score, x1, y1, x2, y2; `boxes_num` for each image; any `masks`."""

_KEYS = {"bbox": "boxes", "bbox_num": "boxes_num", "mask": "masks"}


class PredictConfig:
    """The contents of an export's infer_cfg.yml."""

    def __init__(self, model_dir: str | Path, use_fd_format: bool = False) -> None:
        manifest = Manifest.read(Path(model_dir).expanduser())
        self.arch = manifest.arch
        self.labels = [category.name for category in manifest.classes]
        self.preprocess_infos = thaw(manifest.Preprocess)
        self.min_subgraph_size = manifest.min_subgraph_size
        self.use_dynamic_shape = manifest.use_dynamic_shape
        self.mask = MASKS in manifest.task.columns
        self.nms = thaw(manifest.NMS)


class Detector:
    """Runs an export of either format. An image is a path or an RGB array."""

    def __init__(
        self,
        model_dir: str | Path,
        device: str = "CPU",
        run_mode: str = "paddle",
        batch_size: int = 1,
        trt_min_shape: int = 1,
        trt_max_shape: int = 1280,
        trt_opt_shape: int = 640,
        trt_calib_mode: bool = False,
        cpu_threads: int | None = None,
        enable_mkldnn: bool = False,
        enable_mkldnn_bfloat16: bool = False,
        output_dir: str = "output",
        threshold: float = 0.5,
        delete_shuffle_pass: bool = False,
        use_fd_format: bool = False,
    ) -> None:
        _refuse(trt_calib_mode=trt_calib_mode, enable_mkldnn_bfloat16=enable_mkldnn_bfloat16)
        _refuse(delete_shuffle_pass=delete_shuffle_pass)
        shapes = (trt_min_shape, trt_opt_shape, trt_max_shape)
        options = BackendOptions(device.lower(), cpu_threads, run_mode, enable_mkldnn, *shapes)
        self.predictor = Predictor.from_export(model_dir, options, batch_size=batch_size)
        self.pred_config = PredictConfig(model_dir)
        self.device, self.batch_size = device, batch_size
        self.output_dir, self.threshold = output_dir, threshold

    def preprocess(self, image_list: Sequence[Source]) -> dict[str, Any]:
        """Prepare the batch that `predict` runs, and return the graph's inputs."""
        pipeline = self.predictor.pipeline
        samples = [open_source(one, n, pipeline.pixel_scale) for n, one in enumerate(image_list)]
        self._batch = pipeline(samples)
        return graph_inputs(self._batch)

    def predict(self, repeats: int = 1, run_benchmark: bool = False) -> Result:
        batch, network = self._batch, self.predictor.network
        for _ in range(repeats):
            found = detect_by_size(batch.padded_sizes, lambda *part: network(batch.select(*part)))
        return {_KEYS[key]: one for key, one in to_arrays(found, self.pred_config.arch).items()}

    def postprocess(self, inputs: dict[str, Any], result: Result) -> Result:
        return result

    def predict_image(
        self,
        image_list: Sequence[Source],
        run_benchmark: bool = False,
        repeats: int = 1,
        visual: bool = True,
        save_results: bool = False,
    ) -> Result:
        """All the images' boxes. With several batches, `masks` is a list of each batch's."""
        _refuse(run_benchmark=run_benchmark)
        if isinstance(image_list, str | Path) or not len(image_list):
            raise UserError("predict_image takes a list of one or more images.")
        batches, found = [], []
        for start in range(0, len(image_list), self.batch_size):
            inputs = self.preprocess(image_list[start : start + self.batch_size])
            batches.append(self.postprocess(inputs, self.predict()))
            if visual or save_results:
                found += _detections(batches[-1])
        if visual:
            _save_pictures(
                image_list, found, self.pred_config.labels, self.output_dir, self.threshold
            )
        if save_results:
            self._save_records(image_list, found)
        return self.merge_batch_result(batches)

    def merge_batch_result(self, batch_result: Sequence[Result]) -> Result:
        if len(batch_result) == 1:
            return batch_result[0]
        parts = {key: [result[key] for result in batch_result] for key in batch_result[0]}
        return {key: one if key == "masks" else np.concatenate(one) for key, one in parts.items()}

    def filter_box(self, result: Result, threshold: float) -> Result:
        """The boxes that score over `threshold`, without masks."""
        is_kept, counts = result["boxes"][:, 1] > threshold, result["boxes_num"]
        images = np.repeat(np.arange(len(counts)), counts)[is_kept]
        return {
            "boxes": result["boxes"][is_kept],
            "boxes_num": np.bincount(images, minlength=len(counts)),
        }

    def _save_records(self, image_list: Sequence[Source], found: Sequence[Detections]) -> None:
        task = self.predictor.task
        classes = tuple(Category(*pair) for pair in enumerate(self.pred_config.labels))
        images = [
            task.records(one, classes, lambda _, n=n: n, file_name=path.name)
            for n, (one, path) in enumerate(zip(found, _paths(image_list), strict=True))
        ]
        for name in task.record_keys():
            records = [record for image in images for record in image[name]]
            OutputFiles().write(Path(self.output_dir, name), json.dumps(records).encode())


def visualize_box_mask(
    im: Source, results: Result, labels: Sequence[str], threshold: float = 0.5
) -> Image.Image:
    """One image, with its boxes and masks that score `threshold` or more."""
    [found] = _detections(results | {"boxes_num": [len(results["boxes"])]})
    return draw(open_source(im, 0, None).image, found.above(threshold), labels)


def _detections(result: Result) -> list[Detections]:
    return from_arrays(*map(result.get, _KEYS.values()))


def _paths(image_list: Sequence[Source]) -> list[Path]:
    return [source_path(one) or Path(f"{n}.jpg") for n, one in enumerate(image_list)]


def _save_pictures(
    image_list: Sequence[Source],
    found: Sequence[Detections],
    labels: Sequence[str],
    output_dir: str,
    threshold: float,
) -> None:
    files, paths = OutputFiles(), _paths(image_list)
    pictures = {path: Path(output_dir, path.name) for path in paths}
    pictures |= mirror_paths(list(filter(None, map(source_path, image_list))), Path(output_dir))
    files.check(pictures.values(), inputs=paths)
    for image, one, path in zip(image_list, found, paths, strict=True):
        drawn = draw(open_source(image, 0, None).image, one.above(threshold), labels)
        files.write(pictures[path], encode_image(pictures[path], np.asarray(drawn)))


def _refuse(**options: bool) -> None:
    for name in filter(options.get, options):
        raise UserError(f"PaddleDetection's {name} is not supported. Leave it out.")
