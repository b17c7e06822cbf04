"""MoCo: its loss, its key encoder and queue, a resume, two ranks, and the use of its weights."""

import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import paddle
import pytest

import ppdet_lite
from ppdet_lite.config import dump_yaml, register
from ppdet_lite.engine import Callback, MoCo
from ppdet_lite.errors import UserError
from ppdet_lite.loader.device import to_device
from ppdet_lite.modeling.architectures.classifier import Encoder
from ppdet_lite.modeling.normalization import running_statistics
from ppdet_lite.structures import Sample
from ppdet_lite.transforms import NormalizeImage, Pipeline, RandomResizedCrop, TwoViews
from ppdet_lite.weights import load_pretrained, model_arrays, read_pdparams
from tests.classification.colours import CLASSIFIER, MOCO, OneConv
from tests.engine.launching import on_two_ranks
from tests.engine.project import ROOT, same_weights
from tests.gpu_rules.autocast import autocast
from tests.gpu_rules.kernels import gpu_kernels
from tests.zoo.families import tiny_model


@register
class SaveKeys(Callback):
    """Saves the queue, and the error of this rank's keys when they are shuffled over all ranks."""

    main_rank_only = False

    def on_train_end(self, state):
        moco, rank = self.run.objective, self.run.strategy.rank
        images = paddle.split(state.batches[0].images.image, 2, axis=2)[1]
        moco.key_encoder.eval()  # so that a key depends on neither the other images nor the rank
        self.run.strategy.copy_from_main(running_statistics(moco.key_encoder))
        with paddle.no_grad():
            shuffled = moco._keys_of_all_ranks(images)[moco._own_rows(images)]
            error = (shuffled - moco._embed(*moco.key_encoder, images)).abs().max()
        np.savez(f"rank{rank}", queue=moco.queue.numpy(), keys=shuffled.numpy(), error=error.item())


def two_views(count=8):
    pixels = np.random.default_rng(0).integers(0, 255, (count, 2, 2, 3), np.uint8)
    pipeline = Pipeline([TwoViews([RandomResizedCrop(8)]), NormalizeImage()])
    images = pixels.repeat(8, axis=1).repeat(8, axis=2)
    return to_device(pipeline([Sample(n, Path("x"), image=one) for n, one in enumerate(images)]))


def unit(encoder, head, images):
    vectors = head(encoder.features(images)).numpy()
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


@pytest.mark.parametrize(("mlp", "temperature"), [(False, 0.07), (True, 0.2)], ids=["v1", "v2"])
def test_the_loss_is_infonce_and_keeps_a_gpus_rules(mlp, temperature):
    moco = MoCo(Encoder(OneConv()), 4, 12, temperature=temperature, mlp=mlp, norm_groups=1)
    batch = two_views()
    first, second = paddle.split(batch.images.image, 2, axis=2)
    assert first.shape == [8, 3, 8, 8] and (first != second).any()
    queries, keys = (unit(moco.model, moco.head, view) for view in (first, second))
    logits = np.c_[(queries * keys).sum(axis=1), queries @ moco.queue.numpy().T] / temperature
    expected = (np.log(np.exp(logits).sum(axis=1)) - logits[:, 0]).mean()
    with gpu_kernels():
        assert moco(batch).terms["loss_contrast"].item() == pytest.approx(expected, rel=1e-4)
    with autocast("O1") as faults:
        assert moco(batch).terms["loss_contrast"].dtype == paddle.float32
    assert not faults


def test_an_update_moves_the_key_encoder_and_queues_only_its_own_keys():
    moco, batch = MoCo(Encoder(OneConv()), 4, 12, momentum=0.75, norm_groups=1), two_views()
    before, weight = moco.queue.numpy(), moco.model.backbone.conv.conv.weight
    keys = unit(moco.model, moco.head, paddle.split(batch.images.image, 2, axis=2)[1])
    moco(two_views(4))  # as in a step that is skipped
    moco(batch)
    weight.set_value((start := weight.numpy()) + 1)
    moco.after_update(SimpleNamespace(batches=[batch], step=1))
    np.testing.assert_allclose(moco.queue.numpy(), np.r_[keys, before[:4]], atol=1e-5)
    averaged = moco.key_encoder[0].backbone.conv.conv.weight.numpy()
    np.testing.assert_allclose(averaged, start + 0.25, atol=1e-6)


def test_keys_are_normalised_in_other_groups_than_their_queries():
    moco, images = MoCo(Encoder(OneConv()), 4, 12), two_views().images.image
    in_order = moco._embed(moco.model, moco.head, images).numpy()
    assert not np.allclose(moco._keys_of_all_ranks(images).numpy(), in_order, atol=1e-2)


@pytest.fixture(scope="module")
def pretrained(colours, tmp_path_factory):
    model = ppdet_lite.load("moco_v2_lcnet", save_dir=str(tmp_path_factory.mktemp("run")), **MOCO)
    return model.train(colours, epochs=2)


def test_a_resume_is_exact(pretrained, colours):
    model = ppdet_lite.load("moco_v2_lcnet", **MOCO)
    resumed = model.train(colours, epochs=2, resume=pretrained.parent / "0")
    assert model.run.config["MoCo"]["queue_size"] == 12
    assert resumed != pretrained
    assert same_weights(read_pdparams(resumed).arrays, read_pdparams(pretrained).arrays)


def test_the_weights_start_a_classifier_that_is_scored_on_the_same_images(pretrained, colours):
    with pytest.raises(UserError, match="as pretrain_weights"):
        ppdet_lite.load(pretrained)(colours / "val/red/0.png")
    probe = ppdet_lite.load("lcnet_probe", **CLASSIFIER)
    trained = probe.train(colours / "train", epochs=1, pretrain_weights=str(pretrained))
    backbone, whole = read_pdparams(pretrained).arrays, read_pdparams(trained).arrays
    assert same_weights(backbone, {key: whole[key] for key in whole if "head" not in key})
    assert "top1" in probe.run.best_scores


@pytest.mark.slow
def test_version_1_trains_and_its_weights_start_a_detector(colours):
    settings = {**MOCO, "eval_size": [32, 32], "Encoder.backbone": "LCNet", "LCNet.scale": 0.35}
    weights = read_pdparams(ppdet_lite.load("moco_v1_r50", **settings).train(colours, epochs=1))
    load_pretrained(detector := tiny_model("picodet"), weights)
    arrays = model_arrays(detector)
    assert same_weights(weights.arrays, {k: v for k, v in arrays.items() if "backbone." in k})


@pytest.mark.slow
def test_two_ranks_keep_the_same_queue_and_get_their_own_keys_back(colours):
    settings = {**MOCO, "epoch": 1, "TrainReader.batch_size": 4, "callbacks": ["SaveKeys"]}
    options = [f"{key}={dump_yaml(value, one_line=True)}" for key, value in settings.items()]
    command = [sys.executable, str(ROOT / "tools/train.py"), "--import", __name__]
    command += ["-c", "moco_v2_lcnet", "--data", str(colours), "-o", *options]
    finished = on_two_ranks(command, Path.cwd())
    assert finished.status == 0, finished.ending
    one, other = (np.load(f"rank{rank}.npz") for rank in range(2))
    np.testing.assert_array_equal(one["queue"], other["queue"])
    assert len(np.unique(one["queue"], axis=0)) == 12
    assert max(one["error"], other["error"]) < 1e-5 < np.abs(one["keys"] - other["keys"]).max()
