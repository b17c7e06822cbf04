"""The NMS in NumPy, in ONNX and in our kernel keep the same boxes as Paddle's."""

import numpy as np
import paddle
import pytest
from onnx import TensorProto, helper

from ppdet_lite.batches import Candidates
from ppdet_lite.export.onnx.builder import Builder
from ppdet_lite.export.onnx.conversion import OPERATORS
from ppdet_lite.modeling.matrix_nms import MatrixNMS
from ppdet_lite.modeling.nms import MultiClassNMS
from ppdet_lite.runtime import nms as runtime
from ppdet_lite.runtime.backends.onnx_runtime import load_onnxruntime
from ppdet_lite.runtime.backends.openvino import shared_core
from ppdet_lite.runtime.nms import NMS
from ppdet_lite.tasks import Task

SETTINGS = [
    {},
    {"keep_top_k": -1},
    {"keep_top_k": 7, "nms_top_k": 5},
    {"nms_top_k": 20, "score_threshold": 0.9},  # some classes have fewer candidates
    {"nms_top_k": 150, "score_threshold": 0.9},
    {"normalized": False, "nms_threshold": 0.2},
    {"score_threshold": 1.0},
    {"nms_eta": 0.9, "nms_threshold": 0.8},
]


def in_onnx(operator, settings, **inputs):
    declared = [
        helper.make_tensor_value_info(
            name,
            TensorProto.FLOAT,
            ["batch", *array.shape[1:]] if name != "weight" else array.shape,
        )
        for name, array in inputs.items()
    ]
    graph = helper.make_graph([], "nms", declared, [])
    outputs = OPERATORS[operator](Builder(graph), *inputs, **settings)
    graph.output.extend(map(helper.make_empty_tensor_value_info, filter(None, outputs)))
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 16)], ir_version=8)
    yield load_onnxruntime().InferenceSession(model.SerializeToString()).run(None, inputs)
    core = shared_core()  # with the batch size left open, as other programs read it
    settings = {"INFERENCE_PRECISION_HINT": "f32"}
    graph = core.compile_model(core.read_model(model.SerializeToString()), "CPU", settings)
    yield graph(inputs).to_tuple()


def rows_by_image(rows, counts):
    found = Task().decode([rows, counts], range(3), np.ones((3, 2)))
    return [np.column_stack([one.labels, one.scores, one.boxes]).tolist() for one in found]


def random_candidates():
    rng = np.random.default_rng(0)
    corners = rng.uniform(0, 30, (3, 200, 2))
    boxes = np.dstack([corners, corners + rng.uniform(2, 30, (3, 200, 2))]).astype(np.float32)
    scores = rng.random((3, 4, 200), np.float32)
    scores[1] = scores[2, 0] = 0  # an image and a class with nothing
    return boxes, scores


@pytest.mark.parametrize("settings", SETTINGS, ids=str)
def test_the_same_boxes_are_kept(settings):
    boxes, scores = random_candidates()
    reference = MultiClassNMS(**settings).suppress(
        paddle.to_tensor(boxes), paddle.to_tensor(scores)
    )
    expected = rows_by_image(reference.rows.numpy(), reference.counts.numpy())
    assert bool(expected[0]) == (settings.get("score_threshold") != 1)
    assert rows_by_image(*NMS(**settings)(boxes, scores)) == expected
    ours = MultiClassNMS(**settings)(Candidates(*map(paddle.to_tensor, (boxes, scores))))
    assert rows_by_image(ours.rows.numpy(), ours.counts.numpy()) == expected
    if "nms_eta" not in settings:
        attributes = vars(NMS(**settings))
        for rows, index, counts in in_onnx(
            "multiclass_nms3", attributes, boxes=boxes, scores=scores
        ):
            assert rows_by_image(rows, counts) == expected
            assert np.array_equal(boxes.reshape(-1, 4)[index[:, 0]], rows[:, 2:])


@pytest.mark.parametrize(
    "settings",
    [
        {"keep_top_k": 10},
        {"keep_top_k": -1, "post_threshold": 0.3},
        {"nms_top_k": 20, "use_gaussian": True, "normalized": True},
        {"score_threshold": 1.0},
    ],
    ids=str,
)
@pytest.mark.parametrize("images", [[0, 1, 2], [0, 2, 0]], ids=["one empty", "all full"])
def test_matrix_nms_gives_the_same_scores(settings, images):
    boxes, scores = (array[images] for array in random_candidates())
    boxes[:, 1] = boxes[:, 2] = boxes[:, 0]  # equal boxes decay by 0 / 0
    nms, tensors = MatrixNMS(**settings), [*map(paddle.to_tensor, (boxes, scores))]
    expected = paddle.vision.ops.matrix_nms(*tensors, background_label=-1, **vars(nms))[:2]
    assert bool(len(expected[0])) == (settings.get("score_threshold") != 1)
    for rows, counts in [
        nms(Candidates(*tensors))[:2],
        runtime.MatrixNMS(**settings)(boxes, scores),
        *in_onnx("matrix_nms", vars(nms), boxes=boxes, scores=scores),
    ]:
        np.testing.assert_array_equal(counts, expected[1])
        np.testing.assert_allclose(rows, expected[0], atol=1e-5)


@pytest.mark.parametrize(("stride", "groups"), [(1, 1), (2, 2)])
def test_a_deformable_convolution_in_onnx_equals_paddles(stride, groups):
    rng, out = np.random.default_rng(0), (6 // stride, 8 // stride)
    shapes = {"x": (2, 4, 6, 8), "offsets": (2, 18, *out), "weight": (6, 4 // groups, 3, 3)}
    inputs = {name: rng.standard_normal(shape, np.float32) for name, shape in shapes.items()}
    inputs["mask"] = rng.random((2, 9, *out), np.float32)
    *tensors, mask = map(paddle.to_tensor, inputs.values())
    expected = paddle.vision.ops.deform_conv2d(*tensors, None, stride, 1, groups=groups, mask=mask)
    pairs = {"strides": stride, "paddings": 1, "dilations": 1}
    settings = {key: [{"D": value}] * 2 for key, value in pairs.items()} | {"groups": groups}
    for [found] in in_onnx("deformable_conv", settings, **inputs):
        np.testing.assert_allclose(found, expected, atol=1e-4)
