"""GPU-only code: its control flow on a CPU, and on real GPUs under the marker `gpu`."""

import pickle

import paddle
import pytest
from paddle import nn

from ppdet_lite.config import Config
from ppdet_lite.config.settings import DeviceSettings
from ppdet_lite.hardware import device
from ppdet_lite.modeling.normalization import convert_to_sync_norm
from ppdet_lite.weights import model_arrays
from tests.engine.launching import launcher, on_loopback, run
from tests.engine.project import same_weights


def test_sync_norm_keeps_names_values_and_frozen_layers():
    model = nn.Sequential(
        nn.BatchNorm2D(2), nn.Sequential(nn.BatchNorm2D(2, use_global_stats=True))
    )
    model[0]._mean.set_value(paddle.to_tensor([3.0, 4.0]))
    before = model_arrays(model)
    convert_to_sync_norm(model)
    assert [type(model[0]), type(model[1][0])] == [nn.SyncBatchNorm, nn.BatchNorm2D]
    assert same_weights(model_arrays(model), before)


@pytest.mark.parametrize(("use_gpu", "chosen"), [(None, "gpu:3"), (True, "gpu:3"), (False, "cpu")])
def test_a_rank_takes_the_gpu_that_the_launcher_gave_it(monkeypatch, use_gpu, chosen):
    monkeypatch.setenv("FLAGS_selected_gpus", "3")
    monkeypatch.setattr(device, "gpu_count", lambda: 4)
    monkeypatch.setattr(device, "require_working_gpu", (tested := []).append)
    assert device.choose_device(DeviceSettings(use_gpu=use_gpu), Config()) == chosen
    assert tested == ([] if chosen == "cpu" else [3])


@pytest.mark.gpu
@pytest.mark.needs("gpus")
@pytest.mark.parametrize("flags", [[], ["--fleet"], ["--amp", "--fleet"]], ids=str)
def test_two_gpus_train_with_sync_norm_and_end_with_equal_weights(project, flags):
    options = ("use_gpu=true", "norm_type=sync_bn", "epoch=12", "callbacks=[SaveEachRank]")
    command = [*project.command("train", *options, "TrainReader.batch_size=2"), "--eval", *flags]
    finished = run(on_loopback(launcher(command, "--gpus", "0,1")), project.root)
    assert finished.status == 0, finished.ending
    ranks = [pickle.loads((project.folder() / f"rank{n}.pickle").read_bytes()) for n in (0, 1)]
    assert same_weights(*ranks)
    assert project.rows("eval")[-1]["bbox_ap50"] > 0.5
