"""Detections as PaddleDetection's arrays and records, and drawing. It needs no Paddle."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from ppdet_lite.columns import MASKS, Masks
from ppdet_lite.columns.masks import decode_mask, encode_mask
from ppdet_lite.errors import UserError
from ppdet_lite.metrics.records import Record, coco_records
from ppdet_lite.structures import Category, Detections
from ppdet_lite.tasks import InstanceSegmentation, Task
from ppdet_lite.tasks.drawing import colour_of

__all__ = ["colormap", "save_result", "visualize_results"]


def to_arrays(found: Sequence[Detections], arch: str) -> dict[str, Any]:
    """A batch's `bbox`, `bbox_num` and `mask`, which is -1 outside each image."""
    if arch != "DETR":  # NMS gives its rows class by class
        found = [one.select(np.argsort(one.labels, kind="stable")) for one in found]
    rows = np.concatenate([np.column_stack([one.labels, one.scores, one.boxes]) for one in found])
    arrays = {"bbox": rows.astype("float32"), "bbox_num": np.array(list(map(len, found)), "int32")}
    if MASKS in found[0].extra:
        rles = [rle for one in found for rle in one.extra[MASKS].values]
        size = np.max([(1, 1), *(rle["size"] for rle in rles)], axis=0)
        arrays["mask"] = np.full((len(rles), *size), -1, np.int32)
        for mask, rle in zip(arrays["mask"], rles, strict=True):
            mask[: rle["size"][0], : rle["size"][1]] = decode_mask(rle)
    return arrays


def from_arrays(bbox: Any, bbox_num: Any, mask: Any = None) -> list[Detections]:
    found, table, counts = [], np.asarray(bbox), np.ravel(bbox_num)
    for n, (count, end) in enumerate(zip(counts, np.cumsum(counts), strict=True)):
        rows = [row for row in range(end - count, end) if table[row, 0] >= 0]
        planes = [] if mask is None else [np.asarray(mask[row]) for row in rows]
        rles = (encode_mask(m, (m[:, 0] >= 0).sum(), (m[0] >= 0).sum()) for m in planes)
        extra = {} if mask is None else {MASKS: Masks.of(rles)}
        own = table[rows].reshape(-1, 6)
        found.append(Detections(n, own[:, 2:], own[:, 1], own[:, 0].astype(int), extra))
    return found


def get_infer_results(outs: Any, catid: Any, bias: int = 0, save_threshold: float = 0) -> Any:
    """COCO's records of a batch, as `bbox` and `mask`."""
    classes = tuple(Category(catid[label], "") for label in range(len(catid)))
    records: dict[str, list[Record]] = {key: [] for key in ("bbox", "mask") if key in outs}
    images = from_arrays(outs["bbox"], outs["bbox_num"], outs.get("mask"))
    for found, image_id in zip(images, np.ravel(outs["im_id"]).tolist(), strict=True):
        found.boxes[:, 2:] += bias
        records["bbox"] += coco_records(found.above(save_threshold), classes, ["bbox"], image_id)
        if "mask" in outs:
            records["mask"] += coco_records(found, classes, [MASKS], image_id)
    return records


def draw(image: Any, found: Detections, names: Sequence[str]) -> Image.Image:
    task = InstanceSegmentation() if MASKS in found.extra else Task()
    classes = tuple(Category(*pair) for pair in enumerate(map(str, names)))
    return Image.fromarray(task.draw(np.array(image), found, classes))


def visualize_results(
    image: Image.Image,
    bbox_res: Any,
    mask_res: Any,
    segm_res: Any,
    keypoint_res: Any,
    pose3d_res: Any,
    im_id: int,
    catid2name: Mapping[int, str],
    threshold: float = 0.5,
) -> Image.Image:
    """Draw one image's records on it."""
    if segm_res or keypoint_res or pose3d_res:
        raise UserError("visualize_results draws only bbox_res and mask_res.")
    boxed, masked = (
        [one for one in records or () if one["image_id"] == im_id and one["score"] >= threshold]
        for records in (bbox_res, mask_res)
    )
    masks, shown = Masks.of(one["segmentation"] for one in masked), masked or boxed
    boxes = np.array([one["bbox"] for one in boxed], float).reshape(-1, 4)
    boxes[:, 2:] += boxes[:, :2]
    found = Detections(
        im_id,
        boxes if len(boxes) == len(shown) else masks.bounds(np.zeros((len(shown), 4))),
        np.array([one["score"] for one in shown]),
        np.array([list(catid2name).index(one["category_id"]) for one in shown], int),
        {MASKS: masks} if masked else {},
    )
    image.paste(draw(image.convert("RGB"), found, list(catid2name.values())))
    return image


def save_result(save_path: str, results: Any, catid2name: Any, threshold: float) -> None:
    """Write a line for each box: its class, its score, x, y, width and height."""
    kept = [one for one in results.get("bbox_res") or () if one["score"] >= threshold]
    rows = [[catid2name[one["category_id"]], one["score"], *one["bbox"]] for one in kept]
    Path(save_path).write_text("".join(" ".join(map(str, row)) + "\n" for row in rows), "utf-8")


def colormap(rgb: bool = False) -> Any:
    colours = np.array([colour_of(label) for label in range(80)], np.float32)
    return colours if rgb else colours[:, ::-1]
