"""Columns stay with their objects through every transform that selects or mixes objects."""

from dataclasses import replace

import numpy as np
import pytest

from ppdet_lite.columns import Masks
from ppdet_lite.errors import ConfigError
from ppdet_lite.structures import Column, Objects
from ppdet_lite.transforms.cropping import RandomCrop, RandomSizeCrop
from ppdet_lite.transforms.mixing import Mixup
from ppdet_lite.transforms.mosaic import Mosaic
from ppdet_lite.transforms.pipeline import Pipeline
from tests.transforms.samples import batch_of, painted, seeded

MIXERS = [Mixup(), Mosaic(input_dim=64), Mosaic(input_dim=64, enable_mixup=False)]


def with_columns(sample, first_label=0):
    """Each object has its own label, from which its values follow."""
    labels = sample.objects.labels + first_label
    extra = {"id": Column(labels + 100), "offset": Column(labels[:, None] * [0.5, -2] + 1)}
    return replace(sample, objects=replace(sample.objects, labels=labels, extra=extra))


def assert_columns_match_labels(batch):
    labels, valid = batch.labels, batch.valid
    assert (batch.extra["id"].dtype, batch.extra["offset"].dtype) == (np.int64, np.float32)
    np.testing.assert_array_equal(batch.extra["id"], (labels + 100) * valid)
    offsets = (labels[..., None] * [0.5, -2] + 1) * valid[..., None]
    np.testing.assert_array_equal(batch.extra["offset"], offsets)


@pytest.mark.parametrize("fuse", [False, True])
@pytest.mark.parametrize("transform", [RandomCrop(), RandomSizeCrop(10, 60), *MIXERS])
def test_columns_follow_their_objects(transform, fuse):
    samples = [with_columns(painted())] * 8 + [with_columns(painted([]))]
    context = seeded(partner=with_columns(painted(), first_label=3))
    batch = batch_of(Pipeline([transform], fuse=fuse), samples, context)
    assert set(batch.counts[:-1]) != {3}
    assert_columns_match_labels(batch)


@pytest.mark.parametrize("transform", MIXERS)
def test_an_empty_image_needs_no_columns_to_be_mixed(transform):
    full, empty = with_columns(painted()), painted([])
    for sample, other in [(full, empty), (empty, full)]:
        batch = batch_of(Pipeline([transform]), [sample] * 4, seeded(partner=other))
        assert batch.valid.any()
        assert_columns_match_labels(batch)


def test_a_transform_that_drops_objects_but_not_their_columns_is_refused():
    def keep_first(sample, context):
        objects = sample.objects
        return replace(sample, objects=replace(objects.select([0]), extra=objects.extra))

    with pytest.raises(ConfigError, match=r"keep_first must return .* N rows in each column"):
        Pipeline([keep_first])([with_columns(painted())])


def test_a_thin_polygon_rotated_by_mosaic_gets_a_tight_box():
    diagonal = np.array([[20, 22], [22, 20], [44, 42], [42, 44]], float)
    objects = Objects.of([20, 20, 44, 44], [0], extra={"masks": Masks.of([[diagonal]])})
    sample = replace(painted([], (64, 64)), objects=objects)
    mosaic = Mosaic(
        input_dim=64, degrees=(45, 45), scale=(0.3, 0.3), shear=(0, 0), enable_mixup=False
    )
    heights = []
    for seed in range(5):
        result = mosaic(sample, seeded(seed, sample)).objects
        for box, [polygon] in zip(result.boxes, result.extra["masks"].values, strict=True):
            if box.min() > 0 and box.max() < 64:
                np.testing.assert_allclose(box, [*polygon.min(axis=0), *polygon.max(axis=0)])
                heights.append(box[3] - box[1])
    # The rotated corners of the old box would be 12 times as far apart.
    assert max(heights) == pytest.approx(0.3 * np.hypot(2, 2))


@pytest.mark.parametrize("seed", range(5))
def test_a_diagonal_polygon_that_the_edge_of_a_mosaic_cuts_gets_a_tight_box(seed):
    diagonal = np.array([[0, 2], [2, 0], [64, 62], [62, 64]], float)
    objects = Objects.of([0, 0, 64, 64], [0], extra={"masks": Masks.of([[diagonal]])})
    sample = replace(painted([], (64, 64)), objects=objects)
    mosaic = Mosaic(input_dim=64, degrees=(10, 10), scale=(1, 1), enable_mixup=False)
    result = mosaic(sample, seeded(seed, sample)).objects
    assert np.isin(result.boxes, (0, 64)).any()
    for box, [polygon] in zip(result.boxes, result.extra["masks"].values, strict=True):
        np.testing.assert_allclose(box, [*polygon.min(axis=0), *polygon.max(axis=0)], atol=1e-9)
