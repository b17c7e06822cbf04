"""A hand-built ONNX export that detects pure red or green cells of a 4 by 4 grid."""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from ppdet_lite.transforms.image_writing import write_image

SIDE, CELL = 32, 8

MANIFEST = """\
arch: YOLO
format_version: 1
outputs: candidates
NMS: {name: MultiClassNMS, score_threshold: 0.1}
Preprocess:
- {type: Resize, target_size: [32, 32], keep_ratio: false, interp: 0}
- {type: NormalizeImage, norm_type: none}
- {type: Permute}
label_list: [red, green]
category_ids: [4, 7]
"""


def write_export(folder):
    corners = [(x, y) for y in range(0, SIDE, CELL) for x in range(0, SIDE, CELL)]
    constants = {
        "colours": np.eye(3, dtype=np.float32).reshape(3, 3, 1, 1),
        "means": np.eye(2, 3, dtype=np.float32)[..., None, None] * np.full((CELL, CELL), 0.9 / 64),
        "cells": np.array([[(x, y, x + CELL, y + CELL) for x, y in corners]], np.float32),
        "rows": np.array([0, 2, -1]),
        "xyxy": np.array([[1, 0, 1, 0]]),
    }
    constants["means"] = constants["means"].astype(np.float32)
    nodes = [
        helper.make_node("Conv", ["image", "colours"], ["features"], "first"),
        helper.make_node("Conv", ["features", "means"], ["maps"], "last", strides=[CELL, CELL]),
        helper.make_node("Reshape", ["maps", "rows"], ["scores"], "flatten"),
        helper.make_node("Gather", ["scale_factor", "xyxy"], ["scales"], "spread", axis=1),
        helper.make_node("Div", ["cells", "scales"], ["boxes"], "scale"),
    ]

    def tensors(**shapes):
        return [
            helper.make_tensor_value_info(name, TensorProto.FLOAT, ["batch", *shape])
            for name, shape in shapes.items()
        ]

    graph = helper.make_graph(
        nodes,
        "patches",
        tensors(image=[3, SIDE, SIDE], scale_factor=[2]),
        tensors(boxes=[16, 4], scores=[2, 16]),
        [numpy_helper.from_array(array, name) for name, array in constants.items()],
    )
    folder.mkdir()
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 16)], ir_version=8)
    onnx.save(model, folder / "model.onnx")
    (folder / "infer_cfg.yml").write_text(MANIFEST)
    return folder


def picture(*squares, height=64, width=64):
    """Each square is a label and a box."""
    image = np.zeros((height, width, 3), np.uint8)
    for label, (x1, y1, x2, y2) in squares:
        image[y1:y2, x1:x2, label] = 255
    return image


def square(number):
    """The label and box of one of the 16 cells of a 64 by 64 picture."""
    x, y = 16 * (number % 4), 16 * (number // 4)
    return number % 2, [x, y, x + 16, y + 16]


def write_pictures(folder, count):
    for number in range(count):
        write_image(folder / f"{number}.png", picture(square(number)))
    return sorted(folder.glob("*.png"))


def squares_in(result):
    found = result.detections
    return list(zip(found.labels.tolist(), found.boxes.tolist(), strict=True))
