import numpy as np
import paddle
import pytest
from paddle import nn

from ppdet_lite.compat.core.workspace import create, load_config, merge_config, register
from ppdet_lite.compat.metrics import get_infer_results
from ppdet_lite.compat.modeling import CustomCSPPAN, HybridEncoder, LCNet, ResNet, ShapeSpec
from ppdet_lite.config import Workspace, thaw
from ppdet_lite.errors import ConfigError, DataError
from ppdet_lite.hardware.device import seeded
from ppdet_lite.objectives.base import with_total
from tests.export.small_models import write_dataset
from tests.zoo.families import TINY_MODELS, tiny_config

LAYOUTS = {
    "picodet": ["PadGT"],
    "yolov3": ["NormalizeBox", "PadBox", "BboxXYXY2XYWH"],
    "rtdetr": ["NormalizeBox", "BboxXYXY2XYWH"],
    "cascade_mask": [],
}


def load_tiny(name, *overrides):
    load_config(TINY_MODELS[name].config)
    return merge_config(thaw(tiny_config(name, "num_classes=3", *overrides)))


@pytest.mark.slow
@pytest.mark.parametrize("name", LAYOUTS)
def test_a_model_takes_the_dicts_of_its_reader(name, tmp_path):
    cfg = load_tiny(name)
    place = {"dataset_dir": str(write_dataset(tmp_path)), "image_dir": "images"}
    cfg.TrainDataset = {"name": "COCODataSet", "anno_path": "labels.json", **place}
    cfg.TrainDataset["data_fields"] = ["image", "gt_poly"]
    steps = [{"Resize": {"target_size": [96, 128]}}, {"NormalizeImage": {}}]
    cfg.TrainReader = {
        "batch_size": 2,
        "sample_transforms": steps,
        "collate_batch": name != "rtdetr",
    }
    cfg.TrainReader["batch_transforms"] = [{step: {}} for step in LAYOUTS[name]]
    model, dataset = create(cfg.architecture), create("TrainDataset")()
    data = next(create("TrainReader")(dataset, 0))
    assert (data["gt_bbox"][0].max() <= 1) == ("NormalizeBox" in LAYOUTS[name])

    batch = next(iter(Workspace(cfg).create("TrainReader")(dataset.native, 0)))
    with seeded(0):
        expected = with_total(model(batch), {})
    with seeded(0):
        losses = model(dict(data))
    assert losses.keys() == expected.keys() and not losses["loss"].stop_gradient
    assert losses["loss"].item() == pytest.approx(expected["loss"].item(), rel=1e-4)
    with pytest.raises(DataError, match=r"model\.eval"):
        model({"image": data["image"]})

    model.eval()
    outputs = model(data)
    with paddle.no_grad():  # as above: some kernels are only for inference, and round differently
        rows = model.predict(batch.images).rows.numpy()
    assert sorted(outputs["bbox"][:, 1].tolist()) == sorted(rows[rows[:, 0] >= 0, 1].tolist())
    records = get_infer_results(outputs | {"im_id": data["im_id"]}, {0: 5, 1: 6, 2: 7})
    assert len(records["bbox"]) == outputs["bbox_num"].sum()
    if name == "cascade_mask":
        sizes = {one.image_id: list(one.size) for one in dataset.native}
        assert len(records["mask"]) == len(outputs["mask"]) > 0
        assert all(one["segmentation"]["size"] == sizes[one["image_id"]] for one in records["mask"])


@register
class GatedLCNet(LCNet):
    def __init__(self, gain=1.0, **options):
        super().__init__(**options)
        self.gain = gain

    @classmethod
    def from_config(cls, cfg):
        return {}

    def forward(self, inputs):
        return super().forward({"image": self.gain * inputs["image"]})

    @property
    def out_shape(self):
        return super().out_shape


@register
class PointwiseNeck(nn.Layer):
    def __init__(self, in_channels, width=4):
        super().__init__()
        self.convs = nn.LayerList([nn.Conv2D(one, width, 1) for one in in_channels[::-1]])
        self.out_shape = [ShapeSpec(channels=width)] * len(in_channels)

    @classmethod
    def from_config(cls, cfg, input_shape):
        return {"in_channels": [one.channels for one in input_shape]}

    def forward(self, blocks, for_mot):
        return [conv(block) for conv, block in zip(self.convs, blocks[::-1], strict=True)]


def test_own_parts_under_a_built_in_head():
    cfg = load_tiny("yolov3")
    cfg.YOLOv3.update(backbone="GatedLCNet", neck="PointwiseNeck")
    cfg["GatedLCNet"].update(gain=0.0, scale=0.25)
    model = create("YOLOv3")
    model.eval()
    one, other = (model({"image": paddle.rand([1, 3, 64, 64])})["bbox"].numpy() for _ in "12")
    np.testing.assert_array_equal(one, other)
    assert [level.stride for level in model.backbone.out_shape] == [8, 16, 32]
    assert "backbone.conv1.conv.weight" in model.state_dict()
    assert len(create("LCNet")({"image": paddle.rand([1, 3, 32, 32])})) == 3


def test_an_rtdetr_without_denoising_names_those_losses_and_padding_is_no_object():
    load_tiny("rtdetr", "RTDETRTransformer.num_denoising=0")
    model = create("DETR")
    boxes = paddle.to_tensor([[[0.5, 0.5, 0.2, 0.2], [0.3, 0.3, 0.1, 0.1]]])
    data = {"image": paddle.rand([1, 3, 96, 96]), "gt_class": paddle.zeros([1, 2, 1], "int32")}
    losses = model(data | {"gt_bbox": boxes, "pad_gt_mask": paddle.to_tensor([[[1.0], [0.0]]])})
    assert [one.item() for name, one in losses.items() if name.endswith("_dn")] == [0] * 6
    alone = model(data | {"gt_bbox": boxes[:, :1], "gt_class": data["gt_class"][:, :1]})
    assert losses["loss"].item() == pytest.approx(alone["loss"].item())


@register
class EncoderOfOptions(HybridEncoder):
    def __init__(self, **options):
        super().__init__(**options)


@register
class EncoderOfNames(HybridEncoder):
    def __init__(self, in_channels, feat_strides, hidden_dim, encoder_layer="TransformerLayer"):
        super().__init__(in_channels, feat_strides, hidden_dim, encoder_layer=encoder_layer)


@pytest.mark.parametrize("neck", ["EncoderOfOptions", "EncoderOfNames"])
def test_a_subclass_passes_on_an_injected_part(neck):
    cfg = load_tiny("rtdetr")
    cfg[neck] = {"hidden_dim": 32, "encoder_layer": {"name": "TransformerLayer", "d_model": 32}}
    built = create(neck, input_shape=[ShapeSpec(8, stride=stride) for stride in (8, 16, 32)])
    assert len(built([paddle.rand([1, 8, side, side]) for side in (8, 4, 2)])) == 3


def test_built_in_parts_take_paddledetections_arguments():
    neck = CustomCSPPAN([8, 8], [8, 16], "bn", "relu", block_num=1, trt=False, data_format="NCHW")
    assert [level.channels for level in neck.out_shape] == [8, 16]
    with pytest.raises(ConfigError, match="ch_in"):
        ResNet(18, 32)
