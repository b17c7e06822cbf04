import pickle
import random
from dataclasses import replace
from pathlib import Path

import albumentations as A
import numpy as np
import pytest

from ppdet_lite.columns import Masks
from ppdet_lite.columns.masks import encode_mask
from ppdet_lite.config import Workspace
from ppdet_lite.datasets.polygons import rectangle
from ppdet_lite.errors import ConfigError
from ppdet_lite.structures import Column, IgnoreRegions, Objects, Sample
from ppdet_lite.transforms import Context, RandomFlip
from ppdet_lite.transforms.albumentations import Albumentations
from ppdet_lite.transforms.from_python import as_entries

BOXES = np.array([[4 * n, n, 4 * n + 4, n + 6] for n in range(10)])


class Points(Column):
    def warp(self, matrix, size):
        return Points(self.values @ matrix[:, :2].T + matrix[:, 2])


def scene(**extra):
    """Ten boxes, each filled with its own grey and by its mask: a polygon or an RLE."""
    image, masks = np.zeros((20, 40, 3), np.uint8), []
    for n, (x1, y1, x2, y2) in enumerate(BOXES):
        image[y1:y2, x1:x2] = n + 1
        rle = encode_mask(np.ones((6, 4)), 20, 40, x1, y1)
        masks.append(rle if n % 2 else [rectangle(*BOXES[n])])
    columns = {"masks": Masks.of(masks), "track": Column(np.arange(10)), **extra}
    return Sample(0, Path("scene.png"), None, Objects.of(BOXES, range(10), extra=columns), image)


def run(transform, sample, seed=0):
    return transform(sample, Context(rng=np.random.default_rng(seed)))


def rebuilt(*transforms):
    with as_entries(transforms) as [entry]:
        return Workspace({}).blueprint(entry)()


@pytest.mark.parametrize(
    ("transform", "labels"),
    [
        (A.HorizontalFlip(p=1), range(10)),
        (A.OneOf([A.Transpose(p=1)], p=1), range(10)),
        (A.Crop(10, 0, 40, 20), range(2, 10)),
        (
            A.Compose([A.Crop(10, 0, 40, 20)], A.BboxParams("yolo", min_visibility=0.6)),
            range(3, 10),
        ),
        (A.Crop(0, 18, 40, 20), []),
    ],
)
def test_boxes_masks_and_columns_follow_the_pixels(transform, labels):
    moved = run(rebuilt(transform), scene())
    objects, grey = moved.objects, moved.image[..., 0]
    assert objects.labels.tolist() == objects.extra["track"].values.tolist() == list(labels)
    masks = objects.extra["masks"].to_numpy(grey.shape)
    for label, box, mask in zip(objects.labels, objects.boxes, masks, strict=True):
        np.testing.assert_array_equal(mask, grey == label + 1)
        y, x = np.nonzero(mask)
        np.testing.assert_allclose(box, [x.min(), y.min(), x.max() + 1, y.max() + 1], atol=1e-3)
    assert len(run(rebuilt(transform), Sample(0, moved.path, image=scene().image)).objects) == 0


def test_the_result_depends_only_on_the_contexts_generator():
    transform = rebuilt(A.Affine(rotate=(-30, 30), p=1), A.SomeOf([A.GaussNoise(p=1), A.Blur(p=1)]))
    first, other, again = (run(transform, scene(), seed).image for seed in (1, 2, 1))
    in_worker = run(pickle.loads(pickle.dumps(transform)), scene(), 1).image
    assert np.array_equal(first, again) and np.array_equal(first, in_worker)
    assert not np.array_equal(first, other)


class Noisy(A.ImageOnlyTransform):
    def apply(self, image, **parameters):
        return image + np.random.randint(100) + random.randrange(100)


def noisy(sample, context):
    return replace(sample, image=Noisy().apply(sample.image))


@pytest.mark.parametrize("own", [Noisy(p=1), noisy])
def test_a_users_transform_may_use_the_global_generators_and_leaves_them_as_they_were(own):
    transform, before = rebuilt(own), (random.getstate(), np.random.get_state()[1].tobytes())
    first, other, again = (run(transform, scene(), seed).image for seed in (1, 2, 1))
    assert np.array_equal(first, again) and not np.array_equal(first, other)
    assert before == (random.getstate(), np.random.get_state()[1].tobytes())


@pytest.mark.parametrize("count", [0, 10])
def test_ignore_regions_follow_the_pixels(count):
    sample = scene()
    outside, cut_off, kept = [50, 0, 60, 5], [32, 0, 38, 5], [2, 4, 12, 9]
    regions = IgnoreRegions(np.array([outside, cut_off, kept], float), np.eye(3, dtype=bool))
    objects = replace(sample.objects.select(np.arange(count)), ignored=regions)
    transform = rebuilt(A.HorizontalFlip(p=1), A.Crop(10, 0, 40, 20))
    moved = run(transform, replace(sample, objects=objects)).objects
    np.testing.assert_allclose(moved.ignored.boxes, [[18, 4, 28, 9]], atol=1e-3)
    assert moved.ignored.classes.tolist() == [[False, False, True]]
    assert moved.labels.tolist() == list(range(min(count, 8)))


def test_coordinates_that_it_cannot_move_are_refused_unless_only_pixels_change():
    sample = scene(points=Points(np.zeros((10, 2))))
    assert run(rebuilt(A.InvertImg(p=1)), sample).objects is sample.objects
    with pytest.raises(ConfigError, match="cannot move the column 'points'"):
        run(rebuilt(A.HorizontalFlip()), sample)


@pytest.mark.parametrize(
    "transform",
    [
        A.RGBShift(r_shift_limit=50, p=1),
        A.ColorJitter(hue=0.1, p=1),
        A.SelectiveChannelTransform([A.InvertImg(p=1)], channels=[0]),
        A.SomeOf([A.VerticalFlip(p=1), A.InvertImg(p=1), A.ToSepia(p=1)], n=2, replace=True),
    ],
)
def test_a_stored_transform_does_what_its_object_does(transform):
    stored, live = rebuilt(transform), Albumentations([transform])
    assert isinstance(stored, Albumentations)
    np.testing.assert_array_equal(run(stored, scene()).image, run(live, scene()).image)


def test_pixels_must_stay_uint8():
    with pytest.raises(ConfigError, match="Leave out Normalize"):
        run(rebuilt(A.Normalize()), scene())


def test_entries_are_data_and_code_is_only_named():
    def mine(sample, context):
        return sample

    dark = A.Lambda(image=mine, name="dark")
    given = [RandomFlip(0.25), A.VerticalFlip(p=1), mine, mine, dark, "RandomShift"]
    with as_entries(given) as entries:
        assert entries == [
            {"RandomFlip": {"prob": 0.25, "vertical_prob": 0}},
            {"Albumentations": {"transforms": [{"VerticalFlip": {"p": 1}}]}},
            *({"PythonTransform": {"label": label}} for label in ("mine", "mine (2)", "Lambda")),
            "RandomShift",
        ]
    with pytest.raises(ConfigError, match="'mine' as a Python object"):
        Workspace({}).blueprint(entries[2])()


@pytest.mark.filterwarnings("ignore:Argument")
@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ("Blurr", "Did you mean 'Blur'"),
        ({"load": {"filepath_or_buffer": "a.json"}}, "no transform 'load'"),
        ({"Blur": {"limit": 3}}, "'limit' are not valid"),
        ({"Blur": {"p": 2}}, "less than or equal to 1"),
        (3, "names no transform"),
    ],
)
def test_mistakes_in_a_config_are_named(entry, message):
    with pytest.raises(ConfigError, match=message):
        Albumentations([entry])
