"""A tiny model of each family. A new family adds a row, and test_families.py then tests it."""

from typing import NamedTuple

import ppdet_lite.modeling  # noqa: F401  Loads Paddle, and registers the architectures.

# isort: split
import paddle

from ppdet_lite.config import Workspace, load_config, register
from ppdet_lite.modeling import ShapeSpec
from ppdet_lite.modeling.layers import ConvNorm
from tests.modeling.scenes import CLASSES


class Family(NamedTuple):
    config: str
    arch: str  # in an export's infer_cfg.yml
    overrides: list[str]


@register
class PatchBackbone(paddle.nn.Layer):
    """Each output position depends only on its own patch of the image."""

    def __init__(self, strides=(8, 16, 32)):
        super().__init__()
        self.out_shape = [ShapeSpec(8, stride) for stride in strides]
        self.convs = paddle.nn.LayerList([ConvNorm(3, 8, act="relu") for _ in strides])

    def forward(self, image):
        pool = paddle.nn.functional.avg_pool2d
        return [conv(pool(image, self.out_shape[n].stride)) for n, conv in enumerate(self.convs)]


_SQUARE = "eval_size=[128,128]"
_PPYOLOE = [_SQUARE, "width_mult=0.125", "depth_mult=0.1"]
_PATCH_PPYOLOE = [*_PPYOLOE, "PPYOLOE.backbone=PatchBackbone"]
_YOLOV3 = [_SQUARE, "YOLOv3FPN.width_mult=0.125"]
_DETR = ["hidden_dim=16", "DETR.backbone=PatchBackbone"]
_DECODER = "num_queries: 12, num_decoder_layers: 2, nhead: 2, dim_feedforward: 16"
_RTDETR = [
    *_DETR,
    "eval_size=[96,128]",
    "HybridEncoder.hidden_dim=8",
    "depth_mult=0.34",
    "DETRPostProcess.num_top_queries=10",
    "TransformerLayer={nhead: 2, dim_feedforward: 16}",
]
_RCNN = [
    "RPNHead.train_proposal.post_nms_top_n=20",
    "RPNHead.test_proposal={pre_nms_top_n: 60, post_nms_top_n: 40}",
    "BBoxAssigner.batch_size_per_im=8",
    "MultiClassNMS.keep_top_k=20",
    *(
        f"{reader}.sample_transforms=[Decode: {{}}, "
        "Resize: {target_size: [128, 200], keep_ratio: true}, NormalizeImage: {}, Permute: {}]"
        for reader in ("EvalReader", "TestReader")
    ),
]
_TOWERS = [
    *_RCNN[-2:],
    "FPN.out_channel=8",
    "FCOSFeat={feat_in: 8, feat_out: 64, num_convs: 1}",
]
_LCNET_FPN = [*_RCNN, "LCNet={scale: 0.25, feature_maps: [2, 3, 4, 5]}", "FPN.out_channel=8"]
_MASKS = "MaskFeat={out_channel: 8, num_convs: 1}"

FAMILIES = {
    "picodet": Family("picodet_xs_320", "GFL", [_SQUARE, "PicoFeat.num_convs=1"]),
    "picodet_v1": Family(
        "picodet_v1_s_320",
        "GFL",
        [
            *(_SQUARE, "ESNet.scale=0.125", "CSPPAN.out_channels=16", "PicoHead.feat_in_chan=16"),
            "PicoFeat={feat_in: 16, feat_out: 16, num_convs: 1}",
            "PicoHead.prior_prob=0.6",  # scores weight the boxes, so low ones make the loss rise
        ],
    ),
    "ppyoloe_seg": Family(
        "ppyoloe_seg_s",
        "YOLO",
        [
            *_PATCH_PPYOLOE,
            "PPYOLOEInsHead={reg_max: 3, num_masks: 4}",
            "MultiClassNMS.keep_top_k=20",
        ],
    ),
    "gfl": Family(
        "gflv2_r50", "GFL", [*_TOWERS, "GFL.backbone=PatchBackbone", "GFLHead.reg_max=4"]
    ),
    "fcos": Family(  # random weights give boxes without area, whose IoU needs the added pixel
        "fcos_r50",
        "FCOS",
        [*_TOWERS, "FCOS.backbone=PatchBackbone", "MultiClassNMS.normalized=false"],
    ),
    "ppyoloe": Family("ppyoloe_plus_s", "YOLO", _PPYOLOE),
    "ppyoloe_aux": Family(
        "ppyoloe_plus_t", "YOLO", [*_PPYOLOE, "SimpleConvHead={feat_in: 96, feat_out: 32}"]
    ),
    "ppyoloe_pose": Family("ppyoloe_pose_s", "YOLO", [*_PPYOLOE, "KeypointHead.channels=8"]),
    "yolov3": Family("yolov3_mobilenet_v1", "YOLO", [*_YOLOV3, "MobileNet.scale=0.25"]),
    "ppyolo": Family(
        "ppyolov2_r50vd_dcn",
        "YOLO",
        [
            _SQUARE,
            "YOLOv3.backbone=PatchBackbone",
            "PPYOLOPAN={width_mult: 0.0625, conv_block_num: 2}",
        ],
    ),
    "yolox": Family(
        "yolox_tiny",
        "YOLOX",
        [
            *(_SQUARE, "width_mult=0.0625", "depth_mult=0.1", "MultiClassNMS.keep_top_k=100"),
            "YOLOXHead={feat_channels: 1024, depthwise: true}",
            *(
                f"{reader}.sample_transforms=[Resize: {{keep_ratio: true}}, Pad: {{size: 128}}]"
                for reader in ("EvalReader", "TestReader")
            ),
        ],
    ),
    "ssd": Family(
        "ssd_mobilenet_v1",
        "SSD",
        [
            *(_SQUARE, "SSD.backbone=PatchBackbone", "MultiClassNMS.keep_top_k=100"),
            "SSDHead={kernel_size: 3, padding: 1}",
            "AnchorGeneratorSSD={aspect_ratios: [[2], [2], [2, 3]], min_sizes: [12, 24, 48], "
            "max_sizes: [[], 48, 96]}",
        ],
    ),
    "retinanet": Family(
        "retinanet_r50",
        "RetinaNet",
        [
            *("RetinaNet.backbone=PatchBackbone", "FPN.out_channel=16", "RetinaHead.nms_pre=50"),
            "RetinaFeat={feat_in: 16, feat_out: 16, num_convs: 1}",
            "RetinaAnchorGenerator={octave_base_scale: 2, scales_per_octave: 1}",
            *_RCNN[-2:],
        ],
    ),
    "detr": Family(
        "detr_r50",
        "DETR",
        [
            *_DETR,
            "eval_size=[128,200]",
            "PatchBackbone.strides=[32]",
            f"DETRTransformer={{{_DECODER}, num_encoder_layers: 1}}",
        ],
    ),
    "rtdetr": Family(
        "rtdetr_r18", "DETR", [*_RTDETR, f"RTDETRTransformer={{{_DECODER}, num_denoising: 6}}"]
    ),
    "rtdetrv2": Family(
        "rtdetrv2_r18_dsp",
        "DETR",
        [*_RTDETR, f"RTDETRTransformerv2={{{_DECODER}, num_denoising: 6}}"],
    ),
    "dfine": Family(
        "deim_s",
        "DETR",
        [
            *(option.replace("HybridEncoder", "DFINEEncoder") for option in _RTDETR),
            f"DFINETransformer={{{_DECODER}, num_denoising: 6}}",
        ],
    ),
    "mask_rtdetr": Family(
        "mask_rtdetr_s",
        "DETR",
        [
            *(option.replace("HybridEncoder", "MaskHybridEncoder") for option in _RTDETR),
            "PatchBackbone.strides=[4,8,16,32]",
            "MaskHybridEncoder.mask_feat_channels=[8,8]",
            "num_prototypes=8",
            f"MaskRTDETR={{{_DECODER}, num_denoising: 6}}",
        ],
    ),
    "faster_rcnn": Family(
        "faster_rcnn_r50",
        "RCNN",
        [*_LCNET_FPN, "FasterRCNN.backbone=LCNet", "TwoFCHead.out_channel=16"],
    ),
    "mask_rcnn": Family(
        "mask_rcnn_r50",
        "RCNN",
        [
            *_RCNN,
            "ResNet.depth=18",
            "FPN.out_channel=16",
            "TwoFCHead.out_channel=32",
            "MaskFeat={out_channel: 16, num_convs: 1}",
        ],
    ),
    "cascade_mask": Family(
        "cascade_mask_rcnn_r50",
        "RCNN",
        [*_LCNET_FPN, "CascadeRCNN.backbone=LCNet", "CascadeTwoFCHead.out_channel=16", _MASKS],
    ),
}

# Other components of the same families. The slow tests leave these out.
VARIANTS = {
    "picodet_csp": Family(
        "picodet_xs_320",
        "GFL",
        ["PicoDet.neck={name: CSPPAN, out_channels: 96, num_features: 4, act: relu6}"],
    ),
    "ppyoloe_sod": Family(
        "ppyoloe_plus_sod_l",
        "YOLO",
        [*_PATCH_PPYOLOE, "CustomCSPPAN={num_layers: 1, nhead: 2, dim_feedforward: 16}"],
    ),
    "ppyoloe_r": Family("ppyoloe_r_s", "YOLO", _PPYOLOE),
    "yolov3_v3": Family("yolov3_mobilenet_v3", "YOLO", [*_YOLOV3, "MobileNetV3.scale=0.35"]),
    "mask_c4": Family(
        "faster_rcnn_r50_c4",
        "RCNN",
        [
            *_RCNN,
            "RPNHead.test_proposal.post_nms_top_n=12",
            "MultiClassNMS.keep_top_k=10",
            "ResNet.depth=18",
            "Res5Head.depth=18",
            "BBoxHead.roi_extractor.resolution=4",
            "FasterRCNN.mask_head=MaskHead",
            "MaskHead={head: MaskFeat, share_bbox_feat: true, roi_extractor: {resolution: 4}}",
            "MaskAssigner.mask_resolution=4",
            _MASKS,
        ],
    ),
}
TINY_MODELS = FAMILIES | VARIANTS


def tiny_config(name, *overrides):
    row = TINY_MODELS[name]
    return load_config(row.config, ["class_names=null", *row.overrides, *overrides])


def tiny_model(name, *overrides):
    config = tiny_config(name, f"num_classes={CLASSES}", *overrides)
    paddle.seed(0)
    return Workspace(config).create(config["architecture"])
