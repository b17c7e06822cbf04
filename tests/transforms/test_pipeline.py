import pickle
from dataclasses import replace

import cv2
import numpy as np
import pytest

from ppdet_lite.config import Config, Workspace, dump_yaml, parse_yaml
from ppdet_lite.errors import ConfigError, DataError
from ppdet_lite.transforms.base import describe
from ppdet_lite.transforms.geometric import Pad, RandomFlip
from ppdet_lite.transforms.layout import (
    BboxXYXY2XYWH,
    Decode,
    NormalizeBox,
    PadBatch,
    PadBox,
    PadGT,
    Permute,
)
from ppdet_lite.transforms.mixing import Mixup
from ppdet_lite.transforms.photometric import NormalizeImage, RandomDistort
from ppdet_lite.transforms.pipeline import Pipeline, RandomSelect
from ppdet_lite.transforms.resizing import BatchRandomResize, Resize
from tests.transforms.samples import batch_of, painted, seeded, waves

PHOTO = replace(painted(), image=waves())
NORMALIZE = NormalizeImage()
NORMALIZED = (PHOTO.image / 255 - NORMALIZE.mean) / NORMALIZE.std


def build(step, top="epoch: 1"):
    return Workspace(parse_yaml(top, "a.yml")).blueprint(parse_yaml(step, "a.yml"))()


def test_a_batch_is_uint8_and_its_padding_is_zero_after_normalisation():
    pipeline = Pipeline([Decode(), NORMALIZE, Permute()], [PadBatch(32), PadGT()])
    batch = pickle.loads(pickle.dumps(pipeline([PHOTO, painted([], (100, 50))])))
    assert (batch.pixels.dtype, batch.pixels.shape) == (np.uint8, (2, 128, 128, 3))
    expected = np.pad(NORMALIZED, ((0, 38), (0, 8), (0, 0))).transpose(2, 0, 1)
    np.testing.assert_allclose(batch.image()[0], expected, atol=1e-6)
    assert batch.im_shape.tolist() == [[90, 120], [100, 50]]
    assert batch.valid.tolist() == [[True] * 3, [False] * 3]
    assert (batch.counts, batch.image_ids, batch.extra) == ((3, 0), (7, 7), {})


def test_a_batch_with_no_objects_has_one_empty_row():
    batch = Pipeline([])([painted([])])
    assert batch.boxes.tolist() == [[[0, 0, 0, 0]]]
    assert not batch.valid.any()


def test_layout_transforms_leave_boxes_as_corners_in_pixels():
    batch = Pipeline([], [NormalizeBox(), PadBox(2), BboxXYXY2XYWH()])([PHOTO])
    np.testing.assert_array_equal(batch.boxes[0], PHOTO.objects.boxes)


def test_transforms_after_normalisation_work_on_its_result():
    image = Pipeline([NORMALIZE, Resize(64), Pad(70, fill_value=-1)])([PHOTO]).image()
    expected = np.pad(
        cv2.resize(NORMALIZED, (64, 64)), ((0, 6), (0, 6), (0, 0)), constant_values=-1
    )
    np.testing.assert_allclose(image[0], expected.transpose(2, 0, 1), atol=1e-4)
    with pytest.raises(ConfigError, match="Move NormalizeImage"):
        Pipeline([NORMALIZE, Resize(64), RandomDistort()])([PHOTO])


def test_images_normalised_differently_can_share_a_batch():
    select = RandomSelect([NORMALIZE], [])
    tops = batch_of(Pipeline([select]), [PHOTO] * 12, seeded()).image().max(axis=(1, 2, 3))
    assert np.unique(tops) == pytest.approx([NORMALIZED.max(), PHOTO.image.max()])


def test_a_schedule_turns_transforms_off():
    pipeline = Pipeline(
        [Resize(32)],
        [BatchRandomResize([16], keep_ratio=False)],
        active=lambda name, epoch: epoch < {"Resize": 2, "BatchRandomResize": 1}[name],
    )
    heights = [batch_of(pipeline, [PHOTO], seeded(epoch=e)).pixels.shape[1] for e in range(3)]
    assert heights == [16, 32, 90]


def invert_in_place(sample, context):
    sample.image[:] = 255 - sample.image
    sample.objects.boxes[:] += 1
    return sample


def invert_all(samples, context):
    return [invert_in_place(sample, context) for sample in samples]


@pytest.mark.parametrize("fuse", [False, True])
@pytest.mark.parametrize(
    ("for_samples", "for_batch"),
    [
        ([invert_in_place], []),
        ([RandomSelect([invert_in_place], [], p=1)], []),
        ([], [invert_in_place]),
        ([], [invert_all]),
    ],
)
def test_a_users_transform_gets_a_copy_of_the_computed_pixels(fuse, for_samples, for_batch):
    sample = replace(painted(), image=waves())
    pipeline = Pipeline([RandomFlip(1), *for_samples], [PadBatch(32), *for_batch], fuse=fuse)
    batch = pipeline([sample])
    assert batch.pixels.shape == (1, 96, 128, 3)
    np.testing.assert_array_equal(batch.pixels[0, :90, :120], 255 - waves()[:, ::-1])
    Pipeline(for_samples, for_batch, fuse=fuse)([sample])
    np.testing.assert_array_equal(sample.image, waves())
    np.testing.assert_array_equal(sample.objects.boxes, painted().objects.boxes)


def test_a_users_transform_after_normalisation_sees_it():
    image = Pipeline([NORMALIZE, invert_in_place])([PHOTO]).image()
    np.testing.assert_allclose(image[0], 255 - NORMALIZED.transpose(2, 0, 1), atol=1e-4)


@pytest.mark.parametrize("in_batch", [False, True])
def test_a_subclass_of_a_built_in_transform_may_override_call(in_batch):
    class FlipAndInvert(RandomFlip):
        def __call__(self, sample, context):
            return invert_in_place(super().__call__(sample, context), context)

    class ResizeAndInvert(BatchRandomResize):
        def __call__(self, samples, context):
            return invert_all(super().__call__(samples, context), context)

    steps = ([], [ResizeAndInvert([(90, 120)], False)]) if in_batch else ([FlipAndInvert(0)], [])
    np.testing.assert_array_equal(Pipeline(*steps)([PHOTO]).pixels[0], 255 - waves())


def test_misplaced_and_misbehaving_transforms_are_named():
    def forgetful(sample, context):
        pass

    with pytest.raises(ConfigError, match="forgetful must return a Sample"):
        Pipeline([forgetful])([PHOTO])
    with pytest.raises(ConfigError, match="PadBatch works on a whole batch"):
        Pipeline([PadBatch()])
    with pytest.raises(DataError, match=r"painted\.png must be an array \[height, width, 3\]"):
        Pipeline([])([replace(PHOTO, image=PHOTO.image[..., 0])])


def test_mixed_in_images_are_read_at_the_pipelines_pixel_scale(tmp_path):
    cv2.imwrite(str(path := tmp_path / "a.png"), waves()[..., ::-1].astype(np.uint16) * 4)
    pipeline = Pipeline([Mixup()], fuse=True, pixel_scale=1023)
    bare = replace(PHOTO, path=path, image=None)
    batch = batch_of(pipeline, [bare], seeded(partner=bare))
    np.testing.assert_array_equal(batch.pixels[0], waves())


def test_a_damaged_image_fails_before_collation(tmp_path):
    (path := tmp_path / "cut.jpg").write_bytes(cv2.imencode(".jpg", waves())[1][:1500])
    pipeline = Pipeline([RandomFlip()], [BatchRandomResize([16], False)], fuse=True)
    with pytest.raises(DataError, match=r"cut\.jpg"):
        pipeline.prepare(replace(PHOTO, path=path, image=None), seeded())


def test_resize_defaults_to_eval_size():
    assert build("Resize: {}", "eval_size: [32, 48]") == Resize((32, 48))
    assert build("Resize: {target_size: 16}", "eval_size: [32, 48]") == Resize((16, 16))


def test_random_select_builds_its_lists():
    select = build("RandomSelect: {transforms1: [Resize: {target_size: 8}], transforms2: [], p: 1}")
    assert select(PHOTO, seeded()).image.shape == (8, 8, 3)


@pytest.mark.parametrize(
    "transform", [Resize(eval_size=(8, 9), interp=2), NORMALIZE, Pad(64), Permute()]
)
def test_describe_round_trips(transform):
    keys = describe(transform)
    assert "eval_size" not in keys
    assert build(dump_yaml({keys.pop("type"): keys})) == transform


@pytest.mark.parametrize(
    ("step", "named"),
    [
        ("Resize: {}", "eval_size"),
        ("Resize: {target_size: 0}", "target_size"),
        ("Resize: {target_size: 8, interp: 9}", "interp"),
        ("BatchRandomResize: {target_size: 8, keep_ratio: false}", "a list of sizes"),
        ("RandomResize: {target_size: [8, 9, 10], random_size: false}", "one size"),
        ("RandomResize: {target_size: [[9, 9], [8, 9]], random_range: true}", "random_range"),
        ("RandomShortSideResize: {short_side_sizes: []}", "short_side_sizes"),
        ("RandomCrop: {scaling: [1, 0.3]}", "scaling"),
        ("RandomSizeCrop: {min_size: 9, max_size: 8}", "min_size"),
        ("RandomFlip: {prob: 50}", "prob"),
        ("NormalizeImage: {std: [1, 0, 1]}", "std"),
        ("Pad: {pad_mode: -1}", "offsets"),
        ("PadGT: {return_gt_mask: false}", "return_gt_mask"),
        ("RandomSelect: {transforms1: Permute, transforms2: []}", "transforms1"),
        ("RandomSelect: {transforms1: null, transforms2: []}", "transforms1"),
        (
            "Gt2YoloTarget: {anchors: [], anchor_masks: [], downsample_ratios: [], iou_thresh: 2}",
            "iou_thresh",
        ),
    ],
)
def test_a_wrong_argument_is_named_with_its_line(step, named):
    with pytest.raises(ConfigError, match=rf"a\.yml:1.*{named}"):
        build(step)


@pytest.mark.parametrize(
    "name, arguments",
    [
        ("Resize", {"target_size": [65536, 65536]}),
        ("Pad", {"size": 10**6}),
        ("PadBatch", {"pad_to_stride": 10**6}),
        ("NormalizeImage", {"std": [1e-300, 1, 1]}),
        ("NormalizeImage", {"mean": [float("inf"), 0, 0]}),
    ],
)
def test_a_size_or_a_normalization_that_no_model_can_use_is_refused(name, arguments):
    with pytest.raises(ConfigError, match=next(iter(arguments))):
        Workspace(Config()).blueprint({"name": name, **arguments})()
