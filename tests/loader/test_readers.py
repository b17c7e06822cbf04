import json

import pytest
from PIL import Image

from ppdet_lite.config import Workspace, load_config
from ppdet_lite.datasets import COCODataSet, ImageFolder
from ppdet_lite.errors import ConfigError, DataError
from ppdet_lite.loader import EvalReader, TestReader, TrainReader
from ppdet_lite.loader.sampler import BatchIndex
from ppdet_lite.transforms.mixing import Cutmix
from tests.datasets.samples import annotation
from tests.loader.scenes import ids, one_image_with, reader_from, rows, train_reader, write_dataset


def test_a_batch_larger_than_the_data_set_is_refused(dataset):
    message = r"TrainReader\.batch_size is 6 .* 12 in all.* only 11 images.* to 5 or less"
    with pytest.raises(ConfigError, match=message):
        train_reader(batch_size=6)(dataset, 0, world_size=2)


@pytest.mark.parametrize(
    ("asked", "batch_size", "workers"), [(None, 1, 3), (8, 1, 3), (2, 1, 2), (0, 1, 0), (3, 6, 1)]
)
def test_worker_num_is_capped_by_the_cores_and_the_batches(dataset, asked, batch_size, workers):
    assert train_reader(batch_size=batch_size)(dataset, asked).worker_num == workers


def test_evaluation_refuses_missing_images_and_training_skips_them(dataset, tmp_path):
    dataset[2].path.unlink()
    dataset = COCODataSet(str(tmp_path), "pictures", "labels.json")
    with pytest.raises(DataError, match=r"pictures.3\.jpg"):
        EvalReader()(dataset, 0)
    assert len(ids(train_reader()(dataset, 0))) == 5


def test_a_test_reader_takes_a_folder(dataset, tmp_path):
    folder = ImageFolder(str(tmp_path), "pictures")
    assert ids(TestReader(batch_size=8)(folder, 0)) == [tuple(range(8)), (8, 9, 10)]


def test_training_clips_boxes_and_evaluation_does_not(tmp_path):
    dataset = one_image_with(tmp_path, (-5, 10, 200, 20), (120, 0, 5, 5))
    [trained], [evaluated] = TrainReader()(dataset, 0), EvalReader()(dataset, 0)
    assert trained.targets.boxes.tolist() == [[[0, 10, 100, 30]]]
    assert evaluated.targets.boxes.tolist() == [[[-5, 10, 195, 30], [120, 0, 125, 5]]]


def test_a_wrong_stated_size_does_not_cut_boxes(tmp_path):
    dataset = one_image_with(tmp_path, (120, 0, 5, 5))
    Image.new("RGB", (200, 100)).save(dataset[0].path)
    [batch] = TrainReader()(dataset, 0)
    assert batch.targets.boxes.tolist() == [[[120, 0, 125, 5]]]


@pytest.mark.parametrize(("load_crowd", "counts"), [(False, (0, 0)), (True, (1, 0))])
def test_crowds_and_batches_without_boxes(tmp_path, load_crowd, counts):
    crowd = [annotation(1, iscrowd=1)]
    dataset = write_dataset(tmp_path, 2, crowd, allow_empty=True, load_crowd=load_crowd)
    [batch] = train_reader(shuffle=False)(dataset, 1)
    assert batch.targets.counts == counts
    assert batch.targets.boxes.shape == [2, 1, 4]


def test_schedules_switch_on_time_despite_prefetching(dataset, tmp_path):
    reader = reader_from(
        tmp_path,
        """
        epoch: 4
        TrainReader:
          sample_transforms: [Resize: {target_size: [8, 8], keep_ratio: false}]
          batch_size: 11
          transform_schedulers: [Resize: {start_epoch: 1, stop_epoch: 75%}]
        """,
    )
    with reader(dataset, 2) as loader:
        batches = [batch for epoch in range(4) for batch in loader.epoch(epoch)]
    assert [batch.images.image.shape[2] for batch in batches] == [50, 8, 8, 50]
    assert [batch.epoch for batch in batches] == [0, 1, 2, 3]


@pytest.mark.parametrize(("epochs", "counts"), [(-1, [1, 1]), (0, [2, 2]), (1, [2, 1])])
def test_mixup_epoch(dataset, tmp_path, epochs, counts):
    text = f"TrainReader: {{sample_transforms: [Mixup: {{}}], mixup_epoch: {epochs}}}"
    loader = reader_from(tmp_path, text)(dataset, 0)
    assert [next(loader.epoch(epoch)).targets.counts[0] for epoch in (0, 1)] == counts


def test_a_schedule_for_a_misspelt_transform_is_refused(tmp_path):
    text = "TrainReader: {sample_transforms: [RandomFlip: {}], transform_schedulers: [Flip: {}]}"
    with pytest.raises(ConfigError, match=r"Flip is not among .*RandomFlip"):
        reader_from(tmp_path, text)


@pytest.mark.parametrize(
    ("name", "section", "message"),
    [
        ("TrainReader", {"batchsize": 2}, "Did you mean 'batch_size'"),
        ("TrainReader", {"batch_size": 0}, "at least 1"),
        ("TrainReader", {"transform_schedulers": [{"Mixup": {"stop": 1}}]}, "no key 'stop'"),
        ("TestReader", {"drop_last": True}, "drop_last: true. is not supported"),
        ("EvalReader", {"fuse_transforms": True}, "no key 'fuse_transforms'"),
    ],
)
def test_wrong_keys_are_refused(tmp_path, name, section, message):
    with pytest.raises(ConfigError, match=message):
        reader_from(tmp_path, json.dumps({name: section}), name)


@pytest.mark.parametrize(
    "config",
    [
        "picodet/picodet_s_320_coco_lcnet.yml",
        "ppyoloe/ppyoloe_plus_crn_s_80e_coco.yml",
        "yolov3/yolov3_mobilenet_v1_270e_coco.yml",
        "rtdetrv2/rtdetrv2_r18vd_120e_coco.yml",
        "mask_rcnn/mask_rcnn_r50_fpn_1x_coco.yml",
    ],
)
def test_paddledetections_readers_run_on_real_images(shared, config):
    workspace = Workspace(load_config(shared / "upstream-configs" / config))
    folder = shared / "data/coco-val-mini"
    [labels] = (folder / "annotations").glob("*.json")
    dataset = COCODataSet(str(folder), "val2017", str(labels), ["gt_poly"], sample_num=1)
    for name in ("TrainReader", "EvalReader", "TestReader"):
        reader = workspace.create(name)
        reader.batch_size = 1
        assert len(rows(reader(dataset, 0))) == 1


def test_cutmix_runs_until_cutmix_epoch():
    reader = TrainReader([Cutmix()], cutmix_epoch=1)
    assert [reader.pipeline.active("Cutmix", epoch) for epoch in (0, 1)] == [True, False]


def test_a_transform_is_told_how_many_images_came_before(dataset):
    seen = []

    def record(sample, context):
        seen.append(context.images_seen)
        return sample

    source = TrainReader([record], batch_size=2)(dataset, 0)._source
    source.load(BatchIndex(epoch=3, batch=1))
    assert seen == [3 * len(dataset) + 2, 3 * len(dataset) + 3]


def test_an_epoch_whose_order_would_not_fit_in_memory_is_refused(tmp_path):
    with pytest.raises(ConfigError, match=r"Lower TrainDataset\.repeat"):
        train_reader()(write_dataset(tmp_path, 1, repeat=2**63), 0)
