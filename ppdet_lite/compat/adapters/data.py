"""`ppdet.data`: data sets, and loaders whose batches are dicts."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import paddle
from paddle.distributed import get_rank, get_world_size

from ppdet_lite.batches import Batch, Images, Targets
from ppdet_lite.compat.adapters import samples, scripts
from ppdet_lite.compat.adapters.samples import Dict
from ppdet_lite.compat.adapters.transforms import Compose, Decode, PadBox, PadGT
from ppdet_lite.config import Workspace, load_config
from ppdet_lite.datasets.classes import COCO_IDS
from ppdet_lite.datasets.evaluation_sets import evaluation_dataset
from ppdet_lite.datasets.folder import ImageFolder
from ppdet_lite.datasets.paths import find_images
from ppdet_lite.errors import DataError
from ppdet_lite.loader.readers import TrainReader
from ppdet_lite.structures import Objects
from ppdet_lite.transforms.pipeline import stack_objects

__all__ = ["Compose", "get_categories"]


def get_categories(metric_type: str, anno_file: Any = None, arch: Any = None) -> tuple[Any, Any]:
    """Each label's category id, and each id's name. They are COCO's if there is no file."""
    classes: Any = ImageFolder(anno_path=anno_file).classes
    if not classes and metric_type.upper() != "COCO":
        raise DataError(f"The label list {anno_file} does not exist. Correct anno_path.")
    names = dict(classes or zip(COCO_IDS, load_config("picodet_s_320").class_names, strict=True))
    return dict(enumerate(names)), names


class Dataset:
    """The data set of a config's section, whose keys are attributes. It is read on first use."""

    def __init__(self, workspace: Workspace, section: str) -> None:
        self.dataset_dir, self.image_dir, self.anno_path = "", "", None
        vars(self).update(workspace.config.get(section) or {})
        self._workspace, self._section = workspace, section
        self._paths: list[str] = []
        self.epoch: int | None = None

    @cached_property
    def native(self) -> Any:
        if self._section == "EvalDataset":
            return evaluation_dataset(self._workspace)
        return self._workspace.create(self._section)

    @cached_property
    def roidbs(self) -> tuple[Dict, ...]:
        """The images' records, only to read."""
        return tuple(samples.record_of(self.native.training_sample(n)) for n in range(len(self)))

    @property
    def catid2clsid(self) -> dict[int, int]:
        return {one.id: label for label, one in enumerate(self.native.classes)}

    @property
    def cname2cid(self) -> dict[str, int]:
        return {one.name: label for label, one in enumerate(self.native.classes)}

    def __call__(self) -> Dataset:
        return self

    parse_dataset = check_or_download_dataset = __call__

    def __len__(self) -> int:
        return len(self.native)

    def get_anno(self) -> str | None:
        return self.anno_path and str(Path(self.dataset_dir or "", self.anno_path))

    def get_imid2path(self) -> dict[int, str]:
        return dict(enumerate(self._paths)) or {s.image_id: str(s.path) for s in self.native}

    def set_epoch(self, epoch_id: int) -> None:
        self.epoch = epoch_id

    def set_images(self, images: Any) -> None:
        """Replace the images by these files, and by the images in these folders."""
        given = [images] if isinstance(images, str | Path) else images
        found = (find_images(Path(one)) if Path(one).is_dir() else [one] for one in given)
        self._paths = [str(path) for paths in found for path in paths]
        self.native = ImageFolder(image_dir=self._paths)
        vars(self).pop("roidbs", None)


class BatchDict(Dict):
    layout: Collection[str]  # of its boxes, which a model must know


class Loader:
    """Call it with a data set. Each pass is the next epoch, unless the data set was told one."""

    def __init__(self, reader: Any) -> None:
        self._reader, self.batch_size = reader, reader.batch_size

    def __call__(
        self,
        dataset: Dataset,
        worker_num: int = 0,
        batch_sampler: Any = None,
        return_list: bool = False,
    ) -> Loader:
        self.dataset, self._epoch, reader = dataset, 0, self._reader
        self._batches: Iterator[Batch] | None = None
        if batch_sampler is not None:
            self.batch_size = reader.batch_size = batch_sampler.batch_size
        options = {"seed": scripts.engine_config(dataset._workspace.config).get("seed") or 0}
        if isinstance(reader, TrainReader):
            options.update(rank=get_rank(), world_size=get_world_size())
        elif reader.pixel_scale is None:
            reader.pipeline = replace(reader.pipeline, pixel_scale=Decode.pixel_scale)
        self._loader = reader(dataset.native, worker_num, **options)
        return self

    def __len__(self) -> int:
        return len(self._loader)

    def __iter__(self) -> Loader:
        self._batches = None
        return self

    def __next__(self) -> BatchDict:
        if self._batches is None:
            epoch = self._epoch if self.dataset.epoch is None else self.dataset.epoch
            self._batches, self._epoch = self._loader.epoch(epoch), epoch + 1
        if (batch := next(self._batches, None)) is None:
            self._batches = None
            raise StopIteration
        return batch_to_dict(batch, self._reader, self.dataset.native)


def batch_to_dict(batch: Batch, reader: Any, dataset: Any = None) -> BatchDict:
    """The labels are padded if the reader has a transform for that, and are otherwise lists."""
    steps = reader.pipeline.steps
    data, targets = BatchDict(batch.images._asdict()), batch.targets
    data.layout = layout = samples.layout_of(steps)
    data["im_id"] = paddle.to_tensor(np.array(batch.image_ids)[:, None])
    data["curr_epoch"] = paddle.full([len(batch.image_ids)], batch.epoch, "int64")
    rows = [dict(one) for one in batch.metadata]
    if not isinstance(dataset, ImageFolder):
        arrays = [
            one.numpy() for one in (targets.boxes, targets.labels, targets.crowd, targets.weights)
        ]
        for n, (row, size) in enumerate(zip(rows, batch.images.im_shape.numpy(), strict=True)):
            boxes, labels, crowd, weights = (array[n, : targets.counts[n]] for array in arrays)
            extra = {k: v[n] for k, v in targets.extra.items() if isinstance(v, tuple)}
            objects = Objects.of(boxes, labels, crowd=crowd, weights=weights, extra=extra)
            shown = objects if isinstance(reader, TrainReader) else objects.select(~crowd)
            row |= samples.objects_to_dict(shown, layout, size)
            del row["difficult"]  # a batch does not carry it
        if "PadGT" in layout:
            PadGT()(rows)
        elif "PadBox" in layout:
            limits = [getattr(getattr(one, "op", one), "num_max_boxes", 0) for one in steps]
            PadBox(max(*limits, *targets.counts))(rows)
    is_padded = reader.collate_batch or "PadGT" in layout
    for key in {key: None for row in rows for key in row}:
        is_label = key.startswith("gt_") or key in samples.LABEL_KEYS
        data[key] = _collate([row.get(key) for row in rows], is_padded or not is_label)
    return data


def _collate(values: Sequence[Any], stack: bool) -> Any:
    if not all(isinstance(value, np.ndarray | np.number | int | float) for value in values):
        return values
    if stack and len({np.shape(value) for value in values}) == 1:
        return paddle.to_tensor(np.stack(values))
    return [paddle.to_tensor(value) for value in values]


def images_from_dict(data: Dict) -> Images:
    count, _, *size = data["image"].shape
    given: Dict = {"im_shape": [size] * count, "scale_factor": [[1, 1]] * count} | data
    values = (given[key] for key in Images._fields)
    tensors = (one if isinstance(one, paddle.Tensor) else paddle.to_tensor(one) for one in values)
    return Images(*(tensor.astype("float32") for tensor in tensors))


def batch_from_dict(data: Dict, layout: Collection[str]) -> Batch:
    if "gt_bbox" not in data:
        raise DataError("A model in training mode needs gt_bbox. To predict, call model.eval().")
    images, layout = images_from_dict(data), getattr(data, "layout", layout)
    keys = data.keys() & {"gt_bbox", "gt_poly", "pad_gt_mask", *samples.LABEL_KEYS}
    objects = [
        samples.objects_from_dict({key: data[key][n] for key in keys}, layout, size)
        for n, size in enumerate(images.im_shape.numpy())
    ]
    fields = stack_objects(objects)
    fields |= {k: paddle.to_tensor(v) for k, v in fields.items() if isinstance(v, np.ndarray)}
    return Batch(images, Targets(**fields), int(data.get("epoch_id", 0)))
