import json
from pathlib import Path

import cv2
import numpy as np
import paddle
import pytest
from PIL import Image

from ppdet_lite import engine
from ppdet_lite.compat.core.workspace import create
from ppdet_lite.compat.data.source.category import get_categories
from ppdet_lite.compat.data.transform import Decode
from ppdet_lite.compat.engine import Trainer
from ppdet_lite.compat.engine.callbacks import Callback
from ppdet_lite.compat.metrics import COCOMetric, Metric, get_infer_results
from ppdet_lite.compat.metrics.coco_utils import json_eval_results
from ppdet_lite.compat.utils.checkpoint import load_pretrain_weight, load_weight
from ppdet_lite.compat.utils.visualizer import save_result, visualize_results
from ppdet_lite.config import Workspace
from ppdet_lite.errors import ConfigError, UserError
from ppdet_lite.weights import Weights, model_arrays
from ppdet_lite.weights.pdparams import write_weights


class Recorder(Callback):
    def __init__(self, model):
        super().__init__(model)
        self.seen = []

    def on_step_end(self, status):
        self.seen.append(f"{status['mode']} {status['step_id']}")
        if status["mode"] == "train":
            assert self.model.optimizer.get_lr() == pytest.approx(status["learning_rate"])
            self.loss = status["training_staus"].get()["loss"]

    def on_epoch_end(self, status):
        self.seen.append(f"{status['mode']} end")
        self.weights = model_arrays(self.model.model)
        self.results = [metric.get_results() for metric in self.model._metrics]


class CountBoxes(Metric):
    def __init__(self):
        self.reset()

    def reset(self):
        self.labelled = self.found = 0

    def update(self, inputs, outputs):
        self.labelled += sum(len(boxes) for boxes in inputs["gt_bbox"])
        self.found += outputs["bbox_num"].sum().item()

    def get_results(self):
        return self.labelled, self.found


def observed(cfg, mode):
    trainer = Trainer(cfg, mode)
    trainer.register_callbacks([recorder := Recorder(trainer)])
    trainer.register_metrics([CountBoxes()])
    return trainer, recorder


EVALUATION = ["eval 0", "eval 1", "eval 2", "eval 3", "eval end"]


def test_callbacks_and_metrics_in_training(cfg):
    cfg.epoch = 1
    trainer, recorder = observed(cfg, "train")
    trainer.train(validate=True)
    assert recorder.seen == ["train 0", "train 1", "train 2", "train 3", "train end", *EVALUATION]
    assert len(recorder.results[0]["bbox"]) == 12 and recorder.results[1] == (7, 7)
    assert float(recorder.loss) > 0

    native = engine.Trainer(cfg.override({"save_dir": "native"}))
    native.train()
    saved = create(cfg.architecture)
    load_weight(saved, "output/toy/model_final")
    for model in (native.model, saved):
        np.testing.assert_equal(model_arrays(model), recorder.weights)
    resumed = Trainer(cfg)
    resumed.resume_weights("output/toy/model_final")
    assert resumed.start_epoch == 1


def test_callbacks_and_metrics_in_evaluation(cfg, caplog):
    trainer, recorder = observed(cfg, "eval")
    trainer.evaluate()
    assert recorder.seen == EVALUATION and recorder.results[1] == (7, 7)
    caplog.clear()
    with caplog.at_level("INFO"):
        json_eval_results("COCO", None, create("EvalDataset")())
    assert f"= {recorder.results[0]['bbox'][0]:.3f}" in caplog.text


class RedOnly(COCOMetric):
    def accumulate(self):
        self.results["bbox"] = [one for one in self.results["bbox"] if one["category_id"] == 1]
        super().accumulate()


class Wrapper(Metric):
    def __init__(self, inner):
        self.update, self.accumulate = inner.update, inner.accumulate
        self.get_results = inner.get_results


def test_metrics_that_subclass_or_wrap_cocos(cfg):
    trainer, recorder = observed(cfg, "eval")
    labels = trainer.dataset.get_anno()
    red = RedOnly(labels, output_eval="red")
    trainer._metrics = [Wrapper(trainer._metrics[0]), Wrapper(COCOMetric(labels)), red]
    trainer.evaluate()
    built_in, plain, filtered = (one["bbox"] for one in recorder.results)
    np.testing.assert_allclose(plain, built_in)
    assert len(filtered) == 12
    assert {one["category_id"] for one in json.loads(Path("red/bbox.json").read_text())} <= {1}


@pytest.mark.parametrize("loaded_by", ["trainer", "load_weight"])
def test_16_bit_images_get_the_pixel_scale_of_the_weights(cfg, loaded_by):
    model = create("Toy")
    with Path("deep.pdparams").open("wb") as file:
        trained = Workspace(cfg.override({"pixel_scale": 4095})).config
        write_weights(file, Weights(model_arrays(model), config=trained))
    pixels = np.full((32, 32, 3), 819, np.uint16)
    cv2.imwrite("deep.png", pixels)
    if loaded_by == "trainer":
        Trainer(cfg, "test").load_weights("deep.pdparams")
    else:
        load_weight(model, "deep.pdparams")
    for given in ({"im_file": "deep.png"}, {"image": Path("deep.png").read_bytes()}):
        assert np.unique(Decode()(given)["image"]).tolist() == [51]
    cfg.TestReader.sample_transforms = [{"Decode": {}}]
    dataset = create("TestDataset")()
    dataset.set_images(["deep.png"])
    assert next(create("TestReader")(dataset, 0, return_list=True))["image"].max().item() == 51


def test_what_a_trainer_would_ignore_is_refused(cfg):
    trainer = Trainer(cfg)
    with pytest.raises(UserError, match="optimizer"):
        trainer.optimizer = None
    trainer.cfg.epoch = 9
    with pytest.raises(ConfigError, match="epoch"):
        trainer.train()


@pytest.mark.slow
@pytest.mark.parametrize("parts", ["create", "trainer"])
def test_an_own_loop_trains_as_the_trainer_does(cfg, parts):
    cfg.update(epoch=2, use_ema=False, Toy={"plain": True})
    cfg.OptimizerBuilder.update(clip_grad_by_norm=0.1, optimizer={"type": "Momentum"})
    trainer = Trainer(cfg)
    paddle.save(trainer.model.state_dict(), "first.pdparams")
    trainer.train()
    if parts == "create":
        model, loader = create("Toy"), create("TrainReader")(create("TrainDataset")(), 0)
        lr = create("LearningRate")(len(loader))
        optimizer = create("OptimizerBuilder")(lr, model)
    else:
        other = Trainer(cfg)
        model, loader, lr, optimizer = other.model, other.loader, other.lr, other.optimizer
    load_pretrain_weight(model, "first")
    for _ in range(cfg.epoch):
        for data in loader:
            model(data)["loss"].backward()
            optimizer.step()
            lr.step()
            optimizer.clear_grad()
    for name, array in model_arrays(trainer.model).items():
        np.testing.assert_allclose(model_arrays(model)[name], array, atol=1e-6)


def test_predict_equals_an_own_loop(cfg):
    cfg.TestReader.batch_size = 2
    images = [f"data/val_{n}.png" for n in (2, 0, 1)]
    trainer = Trainer(cfg, "test")
    batches = trainer.predict(images, output_dir="drawn", save_results=True)
    dataset = create("TestDataset")()
    dataset.set_images(images)
    ids, names = get_categories(cfg.get("metric", "COCO"), dataset.get_anno())
    records = []
    for data, batch in zip(create("TestReader")(dataset, 0), batches, strict=True):
        outputs = trainer.model(data) | data
        np.testing.assert_equal(batch, {key: outputs[key].numpy() for key in batch})
        records += get_infer_results(batch, ids)["bbox"]
    saved = json.loads(Path("drawn/bbox.json").read_text())
    assert records == [{key: one[key] for key in records[0]} for one in saved]
    assert dataset.get_imid2path() == dict(enumerate(images))

    drawn = visualize_results(Image.open(images[1]), records, None, None, None, None, 1, names, 0)
    np.testing.assert_array_equal(drawn, Image.open("drawn/val_0.png"))
    save_result("found.txt", {"im_id": 0, "bbox_res": records[:1]}, names, 0)
    assert Path("found.txt").read_text().split()[0] == names[records[0]["category_id"]]


def test_categories_and_records(cfg):
    ids, names = get_categories("COCO")
    assert (ids[79], names[90], names[13]) == (90, "toothbrush", "stop sign")
    dataset = create("TrainDataset")()
    dataset.parse_dataset()
    assert dataset.cname2cid == {"red": 0, "blue": 1} and dataset.catid2clsid == {1: 0, 2: 1}
    assert len(dataset) == 16 and dataset.roidbs[1]["gt_class"].tolist() == [[1]]
