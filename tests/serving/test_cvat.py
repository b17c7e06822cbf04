"""CVAT's auto-annotation function, with CVAT's own library."""

from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

import ppdet_lite
from tests.runtime.patches import picture, square
from tests.serving import tasks

pytestmark = pytest.mark.needs("python3.11")


def annotate(model, pixels=tasks.BLANK, threshold=None, polygons=False):
    from ppdet_lite import cvat

    function = cvat.create(model)
    context = SimpleNamespace(conf_threshold=threshold, conv_mask_to_poly=polygons)
    return function.spec, function.detect(context, Image.fromarray(pixels))


@pytest.fixture
def as_model(model_dir):
    def make(predictor):
        model = ppdet_lite.load(model_dir)
        model._predictors._loaded[""] = predictor
        return model

    return make


def test_cvat_gets_rectangles_above_its_threshold(model_dir):
    pixels = picture(square(5)) + picture(square(0)) // 2
    spec, [shape] = annotate(str(model_dir), pixels)
    assert [(one.id, one.name) for one in spec.labels] == [(0, "red"), (1, "green")]
    assert (shape.type.value, shape.label_id, shape.points) == ("rectangle", *square(5))
    assert len(annotate(model_dir, pixels, threshold=0.0)[1]) == 2


def test_cvat_gets_the_shapes_of_each_task(predictor, as_model):
    from cvat_sdk.masks import decode_mask

    model = as_model(tasks.with_masks(predictor))
    _, [mask] = annotate(model)
    assert (decode_mask(mask.points, image_width=200, image_height=100) == tasks.MASK).all()
    _, [polygon] = annotate(model, polygons=True)
    points = np.reshape(polygon.points, (-1, 2))
    assert polygon.type.value == "polygon" and [*points.min(0), *points.max(0)] == tasks.BOX
    _, [box] = annotate(as_model(tasks.with_corners(predictor)))
    assert [*box.points, box.rotation] == pytest.approx([27.5, 22.5, 77.5, 47.5, 36.87], abs=0.01)
    _, [tag] = annotate(as_model(tasks.classifying(predictor)))
    assert tag.label_id == 1 and "points" not in tag
    spec, [skeleton] = annotate(as_model(tasks.with_keypoints(predictor)))
    assert [one.name for one in spec.labels[1].sublabels] == ["tip", "tail"]
    points = [(one.points, one.outside) for one in skeleton.elements]
    assert points == [([50, 20], False), ([70, 40], True)]
