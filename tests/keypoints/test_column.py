"""The skeleton, and what transforms do to keypoints."""

import pickle
from dataclasses import replace

import numpy as np
import pytest

from ppdet_lite.columns import Keypoints, Skeleton
from ppdet_lite.columns.skeleton import COCO_SKELETON
from ppdet_lite.datasets import DataFolder
from ppdet_lite.errors import ConfigError
from ppdet_lite.transforms import Context, Mosaic, RandomFlip, RandomRotate90, read_sample
from ppdet_lite.transforms.cropping import RandomSizeCrop
from tests.keypoints.figures import COLOURS, NAMES, SKELETON


def first_sample(figures, skeleton=SKELETON):
    columns = {"keypoints": Keypoints.for_skeleton(skeleton)}
    return read_sample(DataFolder(str(figures)).with_columns(columns)[0])


def colours_at_points(sample):
    points = sample.objects.extra["keypoints"].values[0]
    return [tuple(sample.image[int(y), int(x)]) for x, y, _ in points]


@pytest.mark.parametrize(
    ("names", "pairs"),
    [
        ("nose left_eye right_eye", ((1, 2),)),
        ("RightEar tail LeftEar", ((0, 2),)),
        ("L_Eye R_Eye L_F_Paw R_F_Paw Neck", ((0, 1), (2, 3))),
        ("lwrist rwrist ribs", ((0, 1),)),
        ("top-left top-right bottom-right bottom-left", ((0, 1), (2, 3))),
        ("LEFT_HIP RIGHT_HIP", ((0, 1),)),
        ("左眼 右眼 鼻", ((0, 1),)),
        ("head tail", None),
        ("0 1 2", None),
        ("left_eye right_eye left_ear", None),
        ("left_eye right_eye paw1 paw2", None),
    ],
)
def test_names_give_the_flip_pairs_only_if_they_leave_no_doubt(names, pairs):
    assert Skeleton(tuple(names.split())).completed().flip_pairs == pairs


def test_cocos_points_get_its_sigmas_and_edges_in_any_order():
    skeleton = Skeleton(COCO_SKELETON.names[::-1]).completed()
    assert skeleton.sigmas == COCO_SKELETON.sigmas[::-1]
    assert len(skeleton.edges) == 19 and len(skeleton.flip_pairs) == 8


@pytest.mark.parametrize(
    "keys", [{"sigmas": (1, 1)}, {"flip_pairs": ((0, 3),)}, {"flip_pairs": ((0, 1), (1, 2))}]
)
def test_a_skeleton_that_does_not_fit_its_names_is_refused(keys):
    with pytest.raises(ConfigError):
        Skeleton(NAMES, **keys)


@pytest.mark.parametrize("flip", [RandomFlip(1), RandomFlip(0, vertical_prob=1)])
def test_a_flip_swaps_left_and_right(figures, flip):
    sample = first_sample(figures)
    top, left, right = COLOURS
    assert colours_at_points(sample) == [top, left, right]
    flipped = flip(sample, Context())
    assert colours_at_points(flipped) == [top, right, left]
    values = flipped.objects.extra["keypoints"].values
    assert values[0, :, 2].tolist() == [2, 1, 2] and not values[2].any()


@pytest.mark.parametrize("turn", [RandomFlip(1, vertical_prob=1), RandomRotate90(1)])
def test_a_rotation_swaps_nothing(figures, turn):
    sample = first_sample(figures)
    turned = turn(sample, Context())
    assert not np.array_equal(turned.image, sample.image)
    assert colours_at_points(turned) == list(COLOURS)


def test_without_known_pairs_there_is_no_flip(figures):
    sample = first_sample(figures, Skeleton(NAMES))
    np.testing.assert_array_equal(RandomFlip(1)(sample, Context()).image, sample.image)
    mosaic = Mosaic(input_dim=96, degrees=(0, 0), shear=(0, 0), scale=(1, 1))
    for seed in range(6):
        mixed = mosaic(sample, Context(rng=np.random.default_rng(seed), draw=lambda: sample))
        left, right = mixed.objects.extra["keypoints"].values[:, 1:].swapaxes(0, 1)
        assert (left[:, 0] > right[:, 0])[(left[:, 2] > 0) & (right[:, 2] > 0)].all()
    flipped = RandomFlip(1)(first_sample(figures, Skeleton(NAMES, ())), Context())
    assert colours_at_points(flipped) == list(COLOURS)
    np.testing.assert_array_equal(flipped.image, sample.image[:, ::-1])


def test_a_point_that_is_cropped_away_loses_its_label(figures):
    sample = first_sample(figures)
    sample = replace(sample, objects=sample.objects.select([0, 1]))
    contexts = (Context(rng=np.random.default_rng(seed)) for seed in range(5))
    crops = [RandomSizeCrop(30, 30)(sample, context) for context in contexts]
    points = np.concatenate([crop.objects.extra["keypoints"].values for crop in crops])
    is_labelled = points[..., 2] > 0
    assert 0 < is_labelled.mean() < 1 and not points[~is_labelled].any()
    assert points.min() >= 0 and points.max() <= 30


def test_a_column_keeps_its_skeleton_in_another_process():
    for cls in (Keypoints, Keypoints.for_skeleton(SKELETON, one_per_sample=True)):
        assert type(pickle.loads(pickle.dumps(cls.of([])))) is cls
