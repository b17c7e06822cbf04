"""RetinaNet's anchors, its choice of candidates and its partial labels."""

import numpy as np
import paddle

from ppdet_lite.modeling.anchors import RetinaAnchorGenerator
from tests.modeling.scenes import masked_batch, random_images, total
from tests.modeling.test_partial_labels import EVERYWHERE, LAST_CLASS, gradients
from tests.zoo.families import tiny_model


def test_a_levels_anchors_divide_an_octave():
    anchors = RetinaAnchorGenerator(aspect_ratios=[1], strides=[8])(0, paddle.zeros([1, 1, 1, 1]))
    np.testing.assert_allclose(anchors[:, 2] * 2, 32 * 2 ** (np.arange(3) / 3), rtol=1e-6)


def test_each_image_sends_its_own_best_anchors_to_nms():
    model, images = tiny_model("retinanet", "RetinaHead.nms_pre=2"), random_images(2)
    level = model.compute_outputs(masked_batch((1, 1))).head[0]
    logits = np.zeros(level.logits.shape, np.float32)
    logits[0, [7, 3], 1] = logits[1, [20, 5], 2] = 2, 1
    level = level._replace(logits=paddle.to_tensor(logits), deltas=paddle.zeros_like(level.deltas))
    boxes, scores = model.head.candidates([level], images)
    np.testing.assert_allclose(boxes, level.anchors.numpy()[[[7, 3], [20, 5]]], atol=1e-4)
    assert scores.argmax(axis=1).tolist() == [[1, 1], [2, 2]]


def test_an_unlabelled_class_is_learnt_only_on_objects():
    model, batch = tiny_model("retinanet"), masked_batch((3, 2))
    with paddle.no_grad():
        level = model.compute_outputs(batch).head[0]

    def loss_of(logits, batch):
        return total(model.head.loss([level._replace(logits=logits)], batch))

    full, partial = gradients(loss_of, level.logits, batch, (EVERYWHERE, LAST_CLASS))
    is_free = (full[1] >= 0).all(axis=1)
    assert full[1, is_free, 2].any() and not is_free.all()
    full *= partial[0, 0, 0] / full[0, 0, 0]  # the normaliser has grown
    full[..., 2] *= 2  # half of the batch labels it
    full[1, is_free, 2] = 0
    np.testing.assert_allclose(partial, full, rtol=1e-5)
