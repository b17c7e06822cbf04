"""A data server's batches are those that the run would load itself."""

import shutil
from dataclasses import replace

import numpy as np
import pytest

from ppdet_lite.autoconfig import fitting
from ppdet_lite.autoconfig.recipe import Machine
from ppdet_lite.columns import Masks
from ppdet_lite.config import load_config
from ppdet_lite.datasets import COCODataSet
from ppdet_lite.datasets.completeness import require_columns
from ppdet_lite.datasets.sources import DataSources
from ppdet_lite.engine import Trainer
from ppdet_lite.errors import ConfigError
from ppdet_lite.jobs.data_serving import load_supplier
from ppdet_lite.loader.encoding import decode, encode
from ppdet_lite.loader.transform_schedule import EpochRange
from ppdet_lite.structures import Column
from ppdet_lite.transforms.photometric import NormalizeImage
from tests.classification.colours import write_classes
from tests.data_server.servers import contents, load, serving, serving_reader
from tests.datasets.samples import annotation
from tests.keypoints.figures import write_figures
from tests.loader.scenes import train_reader, write_dataset


def test_one_server_feeds_any_rank_seed_schedule_and_position(dataset, tmp_path):
    shutil.copytree(tmp_path / "data", tmp_path / "copy")
    copy = COCODataSet(dataset_dir="copy", image_dir="pictures", anno_path="labels.json")
    schedule = [{"RandomDistort": EpochRange(stop_epoch=4)}]
    options = {"batch_size": 3, "drop_last": False, "transform_schedulers": schedule}
    dataset.repeat = 2
    with serving_reader(train_reader(), copy) as server:
        for rank in range(2):
            place = {"epochs": (3, 4), "start": 1, "seed": 7, "rank": rank, "world_size": 2}
            before = server.batches
            fed = load(train_reader(servers=[server.address], **options), dataset, **place)
            assert fed == load(train_reader(**options), dataset, **place)
            assert server.batches - before >= len(fed) == 6


def test_the_run_states_the_normalization_that_its_weights_need(dataset):
    def reader(**options):
        steps = [*train_reader().sample_transforms[:-1], NormalizeImage((0, 0, 0), (1, 2, 3))]
        return replace(train_reader(**options), sample_transforms=steps)

    with serving_reader(train_reader(), dataset) as server:
        assert load(reader(servers=[server.address]), dataset) == load(reader(), dataset)
        assert server.batches >= 5


def test_masks_columns_and_metadata_keep_their_types(dataset):
    batch = next(train_reader()(dataset, 0).host_batches(0))
    rle = {"size": [4, 4], "counts": b"0\xff1"}
    masks = (Masks.of([[np.ones((3, 2))], rle, []]), Masks.of([]))
    extra = {"masks": masks, "own": (Column(np.arange(6)[::2]), Column(np.zeros((0, 2))))}
    metadata = ({"tuple": ("array", "0"), 1: [np.float32(0.1), None, True]}, {"a": np.array(2)})
    batch = replace(batch, extra=extra, metadata=metadata)
    assert contents(decode(encode(batch), batch.paths)) == contents(batch)
    with pytest.raises(ConfigError, match="holds a set, which a data server cannot send"):
        encode(replace(batch, metadata=({"own": {1}}, {})))


def write_polygons(folder):
    polygon = [[10, 5, 60, 10, 55, 40, 5, 35]]
    objects = [annotation(n, bbox=(5, 5, 55, 35), segmentation=polygon) for n in range(1, 9)]
    write_dataset(folder, 8, objects)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "write", "field"),
    [
        ("picodet_xs_320", write_polygons, "boxes"),
        ("ppyoloe_seg_s", write_polygons, "masks"),
        ("ppyoloe_r_s", write_polygons, "corners"),
        ("tinypose_128x96", write_figures, "keypoints"),
        ("lcnet_cls", lambda folder: write_classes(folder, 3), "image_labels"),
        ("moco_v2_lcnet", lambda folder: write_classes(folder, 2), "metadata"),
    ],
)
def test_each_task_is_fed_from_a_folder(tmp_path, monkeypatch, name, write, field):
    """The run derives its recipe for a GPU, and the server for a CPU."""
    write(tmp_path / "data")
    data = DataSources.of("data", None)
    with serving(load_supplier(load_config(name, ["worker_num=1"]), data)) as server:
        monkeypatch.setattr(Machine, "detect", lambda _: Machine(on_gpu=True))
        config = fitting.for_training(load_config(name, ["epoch=2"]), data)
        trainer = Trainer(config)
        dataset = require_columns(trainer.dataset, trainer.model.task.columns)
        local, fed = (trainer.workspace.create("TrainReader") for _ in range(2))
        fed.servers = [server.address]
        batches = load(fed, dataset, epochs=(0, 1))
        assert batches == load(local, dataset, epochs=(0, 1))
        assert server.batches >= len(batches) > 1
    batch = next(local(dataset, 0).host_batches(0))
    assert len((vars(batch) | batch.extra)[field]) == len(batch.pixels)
