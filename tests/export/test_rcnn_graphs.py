"""R-CNN graphs give the same detections as live models, for any batch and image size."""

import numpy as np
import paddle
import pytest

from ppdet_lite.columns.patches import BOX_MASK_LEVELS
from ppdet_lite.export import ExportOptions
from ppdet_lite.export.graph import GraphInputs, deployable_copy, save_graph
from ppdet_lite.export.onnx.conversion import convert_to_onnx
from ppdet_lite.modeling.detector import output_tensors
from ppdet_lite.runtime.comparison import compare_detections
from tests.modeling.rcnns import uneven_images, with_calm_weights
from tests.zoo.families import tiny_model

pytestmark = pytest.mark.slow

ALL_LEVELS = "roi_extractor.canonical_size=32"  # so that small images use the coarse FPN levels
OTHER_NMS = "MultiClassNMS={nms_top_k: 3, normalized: false}"
CASES = {
    "cascade_mask": [f"CascadeHead.{ALL_LEVELS}", f"MaskHead.{ALL_LEVELS}", OTHER_NMS],
    "mask_c4": [],
}


def paddle_runner(graph):
    config = paddle.inference.Config(str(graph), str(graph.with_suffix(".pdiparams")))
    config.disable_mkldnn()
    config.disable_glog_info()
    predictor = paddle.inference.create_predictor(config)

    def run(images):
        inputs = [getattr(images, name).clone() for name in predictor.get_input_names()]
        return [output.numpy() for output in predictor.run(inputs)]

    return run


def onnx_runner(graph):
    import onnx
    import onnxruntime as runtime

    convert_to_onnx(graph)
    model = onnx.load(graph.with_suffix(".onnx"))
    onnx.checker.check_model(model)
    options = runtime.SessionOptions()
    options.intra_op_num_threads = 1
    session = runtime.InferenceSession(model.SerializeToString(), options)
    return lambda images: session.run(None, {k: v.numpy() for k, v in images._asdict().items()})


@pytest.fixture(scope="module", params=CASES)
def model_and_runners(request, tmp_path_factory):
    model = with_calm_weights(tiny_model(request.param, *CASES[request.param]))
    inputs = GraphInputs(model.export_traits.inputs, None)
    folder = tmp_path_factory.mktemp("graph")
    graph = save_graph(
        deployable_copy(model, fuse=True), inputs, "detections", ExportOptions(), folder
    )
    return model, [paddle_runner(graph), onnx_runner(graph)]


@pytest.mark.parametrize("sizes", [[(64, 96)], [(70, 50), (33, 90), (61, 61)]])
def test_a_graph_finds_what_the_model_finds(model_and_runners, sizes):
    model, runners = model_and_runners
    images = uneven_images(sizes)
    names = range(len(sizes)), (images.im_shape / images.scale_factor).numpy()
    with paddle.no_grad():
        expected = model.task.decode([one.numpy() for one in output_tensors(model, images)], *names)
    for run in runners:
        for one, other in zip(expected, model.task.decode(run(images), *names), strict=True):
            difference = compare_detections(one, other)
            assert len(one) == len(other) > 3
            assert difference.unmatched == 0
            assert difference.box < 0.01


def test_a_negative_scale_factor_asks_for_box_masks(model_and_runners):
    model, runners = model_and_runners
    images = uneven_images([(70, 50), (33, 90)])
    with paddle.no_grad():
        expected = [one.numpy() for one in output_tensors(model, images)]
    for run in runners:
        rows, _, levels = run(images._replace(scale_factor=-images.scale_factor))
        whole_rows, _, whole = run(images)
        np.testing.assert_array_equal(rows, whole_rows)
        assert (whole.dtype, whole.shape[1:], set(np.unique(whole))) == (
            "int32",
            (140, 270),
            {0, 1},
        )
        assert levels.shape == expected[2][:, 0].shape
        sums = levels.sum(axis=(1, 2)) / BOX_MASK_LEVELS, expected[2].sum(axis=(1, 2, 3))
        np.testing.assert_allclose(*map(np.sort, sums), rtol=1e-3)


def test_a_graph_can_find_nothing(model_and_runners):
    """Images so small that no proposal is left."""
    _, runners = model_and_runners
    images = uneven_images([(32, 32)] * 2)._replace(im_shape=paddle.zeros([2, 2]) + 0.4)
    images = images._replace(scale_factor=paddle.full([2, 2], 0.1))
    for run in runners:
        rows, counts, masks = run(images)
        assert len(rows) == len(masks) == counts.sum()
        assert np.all(rows[:, 0] == -1)
