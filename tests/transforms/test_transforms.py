from dataclasses import replace

import cv2
import numpy as np
import pytest
from PIL import Image, ImageEnhance

from ppdet_lite.columns import Masks
from ppdet_lite.errors import ConfigError
from ppdet_lite.structures import Objects
from ppdet_lite.transforms.cropping import RandomCrop, RandomSizeCrop
from ppdet_lite.transforms.geometric import Pad, RandomExpand, RandomFlip, RandomRotate90
from ppdet_lite.transforms.mixing import Mixup
from ppdet_lite.transforms.mosaic import Mosaic
from ppdet_lite.transforms.photometric import NormalizeImage, RandomDistort
from ppdet_lite.transforms.pipeline import Pipeline
from ppdet_lite.transforms.resizing import (
    BatchRandomResize,
    RandomResize,
    RandomShortSideResize,
    Resize,
)
from tests.transforms.samples import batch_of, difference, extent, mask_of, painted, seeded, waves

PHOTO = replace(painted(), image=waves())
NEVER = dict.fromkeys(("hue", "saturation", "contrast", "brightness"), (0, 0, 1))


def outcomes(transform, sample=PHOTO, count=200):
    context = seeded(partner=sample)
    return [transform(sample, context) for _ in range(count)]


@pytest.mark.parametrize("interp", range(5))
def test_resize_matches_opencv(interp):
    result = Resize((64, 48), interp=interp)(PHOTO, seeded())
    expected = cv2.resize(PHOTO.image, None, fx=48 / 120, fy=64 / 90, interpolation=interp)
    np.testing.assert_array_equal(result.image, expected)


@pytest.mark.parametrize(
    ("size", "expected"),
    [((375, 1242), (402, 1333)), ((640, 427), (1199, 800)), ((1, 4000), (1, 1333))],
)
def test_keep_ratio_rounds_and_reports_the_true_scale(size, expected):
    result = Resize((800, 1333), keep_ratio=True)(painted([], size), seeded())
    assert result.image.shape[:2] == expected
    assert result.scale_factor == (expected[0] / size[0], expected[1] / size[1])


def test_random_sizes():
    def sizes(transform):
        return {result.image.shape[:2] for result in outcomes(transform, count=40)}

    assert sizes(RandomResize([(30, 99), (60, 99)])) == {(30, 40), (60, 80)}
    assert sizes(RandomResize((30, 50), keep_ratio=False, random_size=False)) == {(30, 50)}
    ranged = RandomResize([(30, 99), (32, 99)], random_range=True)
    assert sizes(ranged) == {(30, 40), (31, 41), (32, 43)}
    assert sizes(RandomShortSideResize([30, 90], max_size=70)) == {(30, 40), (52, 70)}
    assert sizes(RandomSizeCrop(100, 101)) == {(90, 100), (90, 101)}


def test_a_batch_gets_one_size():
    resize = BatchRandomResize([32, (48, 64)], keep_ratio=False)
    batches = [resize([PHOTO, painted([], (20, 30))], seeded(seed)) for seed in range(10)]
    shapes = {tuple(sample.image.shape[:2] for sample in batch) for batch in batches}
    assert shapes == {((32, 32),) * 2, ((48, 64),) * 2}


def test_flips_and_rotations():
    np.testing.assert_array_equal(RandomFlip(1)(PHOTO, seeded()).image, PHOTO.image[:, ::-1])
    np.testing.assert_array_equal(RandomFlip(0, 1)(PHOTO, seeded()).image, PHOTO.image[::-1])
    turns = [np.rot90(PHOTO.image, count).tobytes() for count in range(4)]
    seen = [turns.index(result.image.tobytes()) for result in outcomes(RandomRotate90())]
    assert np.bincount(seen).min() > 35


def test_expands_prob_is_the_probability_of_skipping():
    widths = np.array([result.image.shape[1] for result in outcomes(RandomExpand(2, prob=0.8))])
    assert (widths == 120).mean() == pytest.approx(0.8, abs=0.08)
    assert 200 < widths.max() <= 240


@pytest.mark.parametrize(
    ("options", "x", "y"),
    [
        ({}, 0, 0),
        ({"pad_mode": 1}, 4, 3),
        ({"pad_mode": 2}, 8, 6),
        ({"pad_mode": -1, "offsets": (5, 1)}, 5, 1),
    ],
)
def test_pad_places_the_image_on_its_exact_fill(options, x, y):
    batch = Pipeline([Pad(**options)])([PHOTO])
    expected = np.full((96, 128, 3), 127.5)
    expected[y : y + 90, x : x + 120] = PHOTO.image
    np.testing.assert_array_equal(batch.image()[0], expected.transpose(2, 0, 1))
    np.testing.assert_array_equal(batch.boxes[0], PHOTO.objects.boxes + np.array([x, y, x, y]))
    assert batch.im_shape.tolist() == [[90 + y, 120 + x]]


def test_pad_refuses_an_image_that_does_not_fit():
    with pytest.raises(ConfigError, match=r"painted\.png is 120 x 90"):
        Pad(100)(PHOTO, seeded())


def test_crop_keeps_its_scale_its_shape_and_an_object():
    results = outcomes(RandomCrop(thresholds=[0], scaling=(0.5, 0.8), allow_no_crop=False))
    height, width = (np.array([result.image.shape[:2] for result in results]) / (90, 120)).T
    assert np.sqrt(height * width).mean() == pytest.approx(0.65, abs=0.03)
    assert 0.48 < (width / height).min() < 0.6 and 1.8 < (width / height).max() < 2.08
    assert all(len(result.objects) for result in results)


def test_crop_meets_its_threshold_or_is_skipped():
    whole = RandomCrop(thresholds=[1], ioumode="iof", cover_all_box=True, allow_no_crop=False)
    results = outcomes(whole, painted([(40, 30, 60, 50), (55, 40, 80, 60)]), 30)
    for result in results:
        assert result.image.size < PHOTO.image.size
        assert np.diff(result.objects.boxes[:, ::2]).tolist() == [[20], [25]]
    hopeless = RandomCrop(thresholds=[0.9], allow_no_crop=False)
    assert hopeless(painted([(1, 1, 4, 4)]), seeded()).image.shape == (90, 120, 3)


def test_size_crop_without_keep_empty_keeps_an_object():
    corner = painted([(0, 0, 5, 5)])
    assert not all(len(r.objects) for r in outcomes(RandomSizeCrop(20, 30), corner, 20))
    assert all(len(r.objects) for r in outcomes(RandomSizeCrop(20, 30, False), corner, 20))


def test_an_uncompressed_rle_is_flipped():
    mask = {"size": [2, 3], "counts": [0, 2, 4]}
    sample = replace(
        painted([], (2, 3)),
        objects=Objects.of([0, 0, 1, 2], [0], extra={"masks": Masks.of([mask])}),
    )
    [flipped] = RandomFlip(1)(sample, seeded()).objects.extra["masks"].values
    assert mask_of(flipped, (2, 3)).tolist() == [[0, 0, 1]] * 2


@pytest.mark.parametrize("amount", [0.5, 1.5])
@pytest.mark.parametrize(
    ("kind", "enhancer"),
    [
        ("brightness", ImageEnhance.Brightness),
        ("contrast", ImageEnhance.Contrast),
        ("saturation", ImageEnhance.Color),
    ],
)
def test_colour_changes_match_pillow(kind, enhancer, amount):
    result = RandomDistort(**NEVER | {kind: (amount, amount, 0)})(PHOTO, seeded())
    expected = np.array(enhancer(Image.fromarray(PHOTO.image)).enhance(amount))
    assert difference(result.image, expected).max() <= 2


@pytest.mark.parametrize("amount", [-18, 11])
def test_hue_shift_matches_pillow(amount):
    result = RandomDistort(**NEVER | {"hue": (amount, amount, 0)})(PHOTO, seeded())
    hue, *rest = Image.fromarray(PHOTO.image).convert("HSV").split()
    expected = Image.merge("HSV", [hue.point(lambda h: (h + amount) % 256), *rest]).convert("RGB")
    assert difference(result.image, np.array(expected)).mean() < 2


def test_distort_can_shuffle_channels():
    shuffle = RandomDistort(**NEVER, random_apply=False, random_channel=True)
    corners = {tuple(result.image[0, 0]) for result in outcomes(shuffle)}
    assert len(corners) == 6
    assert all(sorted(corner) == sorted(PHOTO.image[0, 0]) for corner in corners)


def test_mixup_weights_objects_by_the_blend_ratio():
    partner = painted([(0, 95, 9, 99)], (100, 60), "masks")
    result = Mixup()(painted(segments="masks"), seeded(partner=partner))
    ratio = result.objects.weights[0]
    assert result.objects.weights == pytest.approx([ratio] * 3 + [1 - ratio])
    assert result.image[[10, 97], [12, 2], 0] == pytest.approx(255 * np.r_[ratio, 1 - ratio], abs=1)
    for box, segment in zip(
        result.objects.boxes, result.objects.extra["masks"].values, strict=True
    ):
        assert segment["size"] == [100, 120]
        np.testing.assert_array_equal(extent(mask_of(segment, (100, 120))), box)


@pytest.mark.slow
@pytest.mark.parametrize("segments", ["polygons", "masks"])
@pytest.mark.parametrize("mixup", [False, True])
def test_mosaic_keeps_objects_aligned_with_the_image(segments, mixup):
    mosaic = Mosaic(input_dim=(96, 128), scale=(0.5, 1), enable_mixup=mixup)
    results = outcomes(mosaic, painted(segments=segments), 15)
    assert max(len(result.objects) for result in results) >= 9
    for result in results:
        assert result.image.shape == (96, 128, 3)
        objects = result.objects
        for box, label, segment in zip(
            objects.boxes, objects.labels, objects.extra["masks"].values, strict=True
        ):
            mask = mask_of(segment, (96, 128)) > 0
            if mask.sum() > 100:
                assert np.median(result.image[mask, label]) >= (127 if mixup else 255)
                assert ((extent(mask) - box) * (1, 1, -1, -1) > -1.5).all()


@pytest.mark.parametrize("mix", [Mixup(), Mosaic(input_dim=64)])
def test_mixing_may_come_after_normalisation(mix):
    before, after = (
        batch_of(Pipeline(chain), [PHOTO], seeded(1, painted())).image()
        for chain in ([mix, NormalizeImage()], [NormalizeImage(), mix])
    )
    np.testing.assert_array_equal(before, after)
    with pytest.raises(ConfigError, match="TrainReader only"):
        Pipeline([mix])([PHOTO])


def test_resized_boxes_are_products_of_float32_numbers():
    box = np.array([10.01, 20.03, 70.07, 80.09])
    sample = replace(PHOTO, objects=Objects.of(box, [0]))
    resized = Resize((77, 91))(sample, seeded()).objects.boxes[0]
    assert resized.tolist() == (np.float32(box) * np.float32([91 / 120, 77 / 90] * 2)).tolist()
