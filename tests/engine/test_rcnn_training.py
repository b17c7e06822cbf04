"""A detector with random sampling and masks, through the engine."""

import pickle

import pytest
import yaml

from tests.engine import toy
from tests.engine.launching import on_two_ranks
from tests.engine.project import Project, same_weights
from tests.images.commands import edit_labels

PREPARE = [{"Resize": {"target_size": 64}}, {"NormalizeImage": {}}, {"Permute": {}}]


def segment_the_first(labels):
    x, y, width, height = labels["annotations"][0]["bbox"]
    labels["annotations"][0]["segmentation"] = [[x, y, x + width, y, x, y + height]]


@pytest.fixture
def rcnn(project: Project):
    """The toy's data: most objects have no segmentation, and half the images are empty."""
    toy.write_split(project.data, "train", 8, empty=range(2, 6))
    for name in ("train.json", "val.json"):
        edit_labels(project.data / name, segment_the_first)
    data = {"dataset_dir": str(project.data), "image_dir": "."}
    config = {
        "_BASE_": ["cascade_mask_rcnn_r50"],
        "pretrain_weights": None,
        "class_names": None,
        "CascadeRCNN": {"backbone": "LCNet"},
        "LCNet": {"scale": 0.25, "feature_maps": [2, 3, 4, 5]},
        "FPN": {"out_channel": 8},
        "CascadeTwoFCHead": {"out_channel": 8},
        "MaskFeat": {"out_channel": 8, "num_convs": 0},
        "BBoxAssigner": {"batch_size_per_im": 8},
        "TrainDataset": data | {"anno_path": "train.json"},
        "EvalDataset": data | {"anno_path": "val.json", "sample_num": 3},
        "TrainReader": {"batch_size": 1, "sample_transforms": [{"RandomFlip": {}}, *PREPARE]},
        "EvalReader": {"batch_size": 2, "sample_transforms": PREPARE},
        "epoch": 2,
        "worker_num": 0,
        "compute_threads": 1,
    }
    project.config_file.write_text(yaml.safe_dump(config))
    return project


@pytest.mark.slow
def test_a_resumed_run_ends_as_an_uninterrupted_one(rcnn):
    rcnn.train("TrainReader.batch_size=4", run="uninterrupted")
    rcnn.train("TrainReader.batch_size=4", run="resumed", resume=rcnn.folder("uninterrupted") / "0")
    assert not same_weights(
        rcnn.weights("0.pdparams", "uninterrupted"), rcnn.weights(run="uninterrupted")
    )
    assert same_weights(rcnn.weights(run="resumed"), rcnn.weights(run="uninterrupted"))


@pytest.mark.slow
def test_two_ranks_stay_together_without_boxes_and_score_masks(rcnn):
    command = rcnn.command("train", "callbacks=[SaveEachRank]", "epoch=1")
    finished = on_two_ranks([*command, "--eval"], rcnn.root)
    assert finished.status == 0, finished.ending
    files = [rcnn.folder() / f"rank{rank}.pickle" for rank in (0, 1)]
    assert same_weights(*(pickle.loads(file.read_bytes()) for file in files))
    assert "mask_ap" in str(rcnn.rows("eval"))


@pytest.mark.slow
def test_the_validation_loss_reads_masks_that_the_data_set_does_not_ask_for(rcnn):
    trainer = rcnn.trainer("eval_loss=true", "RPNHead.test_proposal.post_nms_top_n=8", mode="eval")
    assert trainer.evaluate()["loss_mask"] > 0
