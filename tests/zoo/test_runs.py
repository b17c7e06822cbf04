"""The YOLOs under the real Trainer, with Mosaic and Mixup on."""

import numpy as np
import pytest

from benchmarks.upstream_configs import write_data
from ppdet_lite.config import load_config
from ppdet_lite.engine import Trainer
from ppdet_lite.engine.stopping import Interrupted
from tests.engine.project import At
from tests.modeling.scenes import CLASSES, TINY_MODELS

AUGMENTED = (
    "TrainReader.sample_transforms=[Mosaic: {input_dim: 96}, Mixup: {}, AugmentHSV: {}]",
    "TrainReader.batch_transforms=[BatchRandomResize: {target_size: [64, 96], keep_ratio: false},"
    " NormalizeImage: {}]",
    *("TrainReader.mosaic_epoch=2", "TrainReader.mixup_epoch=0", "TrainReader.batch_size=2"),
)


def trainer_of(name, root, run):
    config_name, shrink = TINY_MODELS[name]
    data = f"{{dataset_dir: {root}, image_dir: '', anno_path: coco.json}}"
    options = [
        *(f"TrainDataset={data}", f"EvalDataset={data}", f"save_dir={root / run}"),
        *("epoch=3", "eval_size=[64, 96]", "worker_num=0", "compute_threads=1", "use_gpu=false"),
    ]
    return Trainer(load_config(config_name, [*shrink, *AUGMENTED, *options]))


def interrupt(run, state):
    raise KeyboardInterrupt


@pytest.mark.slow
@pytest.mark.parametrize("name", ["yolov3", "ppyoloe_aux"])
def test_a_resumed_run_ends_with_the_same_weights(name, tmp_path):
    write_data(tmp_path, CLASSES)
    whole, cut = trainer_of(name, tmp_path, "whole"), trainer_of(name, tmp_path, "cut")
    state = whole.train(validate=True)
    assert (state.step, state.skipped_steps) == (3, 0)
    assert 0 <= state.scores["bbox_ap"] <= 1
    cut.register_callbacks([At(1, interrupt)])
    with pytest.raises((KeyboardInterrupt, Interrupted)):
        cut.train()
    resumed = trainer_of(name, tmp_path, "cut")
    assert resumed.resume_weights("auto")
    resumed.train()
    expected = whole.model.state_dict()
    for key, tensor in resumed.model.state_dict().items():
        np.testing.assert_array_equal(tensor, expected[key], key)


@pytest.mark.slow
def test_yolov3_exports(tmp_path):
    write_data(tmp_path, CLASSES)
    folder = trainer_of("yolov3", tmp_path, "run").export(tmp_path)  # which compares the boxes
    assert "arch: YOLO" in (folder / "infer_cfg.yml").read_text()
