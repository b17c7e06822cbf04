"""PaddleDetection's keys and classes that we lack, and what becomes of each."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal


@dataclass(frozen=True)
class Only:
    """We implement just this value of the key."""

    value: Any
    remedy: str = "Remove the key."


UNREAD: Literal["unread"] = "unread"
"""PaddleDetection takes the key, but overwrites it or never uses it."""
UNREAD_IF_TRUE: Literal["unread if true"] = "unread if true"
"""PaddleDetection behaves as if the key were false, which most configs state."""
SAME_RESULT: Literal["same result"] = "same result"
"""The key chooses between two ways to one result, or repeats what the model knows."""

Rule = Only | Literal["unread", "unread if true", "same result"]

_NCHW = Only("NCHW")
_AT_TOP = Only(False, "Set it at the top level instead.")
_NO_MASKS = Only(False, "For masks, use a Mask RT-DETR.")
_CLASSES: Mapping[str, Rule] = {"num_classes": SAME_RESULT}
_ONNX: Mapping[str, Rule] = {"export_onnx": SAME_RESULT}
_ON_CPU: Mapping[str, Rule] = {"assign_on_cpu": SAME_RESULT}
_TRT: Mapping[str, Rule] = {"trt": SAME_RESULT}
_LAYOUT: Mapping[str, Rule] = {"data_format": _NCHW}

TOP_LEVEL: Mapping[str, Rule] = {
    **dict.fromkeys(
        ("use_gcu", "use_dcu", "use_iluvatar_gpu", "use_metax_gpu"),
        Only(False, "Models run on CPUs and CUDA GPUs."),
    ),
    **dict.fromkeys(("use_wandb", "wandb"), Only(False, "Use use_vdl or use_tensorboard.")),
    **dict.fromkeys(("slim_type", "ssod_method", "hpi_config_path"), Only(None)),
    **dict.fromkeys(("use_cot", "save_proposals", "export_eb"), Only(False)),
    **_ONNX,
    **_ON_CPU,
    "IouType": Only("bbox"),
    "bias": Only(False),
    "data_format": _NCHW,
    "for_distill": SAME_RESULT,
    "fp16": Only(False, "Use amp."),
    "save_threshold": Only(0, "Pass --save_threshold to infer."),
    "slim": Only(None, "Pass a file for distillation as --slim_config."),
    "unstructured_prune": Only(False, "Use pruning."),
    "use_fused_allreduce_gradients": SAME_RESULT,
    "use_shared_conv": SAME_RESULT,
    "with_mask": SAME_RESULT,
}

_PICO_PAN: Mapping[str, Rule] = {"spatial_scales": Only([1 / 8, 1 / 16, 1 / 32])}
_MEAN: Mapping[str, Rule] = {"reduction": Only("mean")}

# A class also has the rules of its bases, unless None lifts one. A dot reaches into a mapping.
BY_CLASS: Mapping[str, Mapping[str, Rule | None]] = {
    "_Reader": {"inputs_def.fields": UNREAD, "pre_img_epoch": Only(-1)},
    "EvalReader": {"shuffle": UNREAD_IF_TRUE, "drop_last": UNREAD_IF_TRUE},
    "TestReader": {"shuffle": SAME_RESULT, "drop_last": Only(False)},
    "RandomResizeCrop": {"allow_no_crop": UNREAD_IF_TRUE},
    "OptimizerBuilder": {
        "optimizer.lazy_mode": SAME_RESULT,
        "optimizer.multi_precision": SAME_RESULT,
        "optimizer.use_multi_tensor": SAME_RESULT,
        "optimizer.rescale_grad": Only(1),
    },
    "KeypointTopDownCocoDataset": {
        **dict.fromkeys(("num_joints", "trainsize", "pixel_std", "image_thre"), SAME_RESULT),
        "use_gt_bbox": Only(True, "To score a detector's boxes, use eval --detector."),
        "bbox_file": SAME_RESULT,
        "center_scale": Only(None),
    },
    "RandomFlipHalfBodyTransform": dict.fromkeys(("flip_pairs", "pixel_std"), SAME_RESULT),
    "Decode": {"rtn_im_file": SAME_RESULT},
    "Mosaic": {"remove_outside_box": Only(False)},
    "PadGT": {"pad_img": SAME_RESULT, "minimum_gtnum": SAME_RESULT},
    "CSPResNet": {**_TRT, "use_checkpoint": Only(False)},
    "DarkNet": {"data_format": _NCHW},
    "ResNet": {"ch_in": Only(64), "std_senet": Only(False)},
    "CSPPAN": _PICO_PAN,
    "LCPAN": _PICO_PAN,
    "CustomCSPPAN": {
        **_TRT,
        "norm_type": UNREAD,
        "stage_fn": Only("CSPStage"),
        "block_fn": Only("BasicBlock"),
        "data_format": _NCHW,
        "eval_size": SAME_RESULT,
    },
    "HybridEncoder": {**_TRT, "eval_size": SAME_RESULT},
    **dict.fromkeys(("YOLOv3FPN", "PPYOLOFPN", "PPYOLOTinyFPN", "PPYOLOPAN"), _LAYOUT),
    "CSPDarkNet": _TRT,
    "YOLOCSPPAN": {**_TRT, **_LAYOUT, "in_channels": UNREAD},
    "YOLOX": {"for_mot": Only(False), "random_interval": SAME_RESULT},
    "YOLOXHead": {**_TRT, "exclude_nms": _AT_TOP, "in_channels": UNREAD},
    "SSDBox": {"is_normalized": Only(True), "use_fuse_decode": SAME_RESULT},
    "RetinaAnchorGenerator": {"variance": UNREAD},
    "MatrixNMS": {"background_label": Only(-1, "No class is background. Remove the key.")},
    "PicoDet": {"nms_cpu": SAME_RESULT},
    "PicoHead": {"dgqp_module": Only(None), "nms_pre": UNREAD, "eval_size": SAME_RESULT},
    "PicoHeadV2": {"dgqp_module": Only(None), "nms_pre": UNREAD},
    "GFLHead": {"feat_in_chan": SAME_RESULT, "nms_pre": UNREAD},
    "FCOS": {"ssod_loss": UNREAD},
    "FCOSHead": _TRT,
    "YOLOv3": {"data_format": _NCHW, "for_mot": Only(False)},
    "YOLOv3Head": _LAYOUT,
    "PPYOLOE": {
        "for_distill": SAME_RESULT,
        "feat_distill_place": UNREAD,
        "ssod_loss": UNREAD,
        "with_mask": SAME_RESULT,
    },
    "PPYOLOEHead": {
        **_TRT,
        "exclude_nms": _AT_TOP,
        "exclude_post_process": _AT_TOP,
        "for_distill": SAME_RESULT,
        "use_shared_conv": SAME_RESULT,
    },
    "DistillPPYOLOELoss": dict.fromkeys(
        ("teacher_width_mult", "student_width_mult", "feat_out_channels"), SAME_RESULT
    ),
    "PPYOLOERHead": {
        **_TRT,
        **_ONNX,
        "static_assigner": UNREAD,
        "static_assigner_epoch": Only(-1, "Set it to -1, as the published configs do."),
    },
    "ATSSAssigner": {**_CLASSES, "eps": UNREAD, "sm_use": Only(False)},
    "GIoULoss": {"eps": Only(1e-10), "reduction": Only("none")},
    "SIoULoss": {"reduction": Only("none")},
    "SimOTAAssigner": _CLASSES,
    "QualityFocalLoss": _MEAN,
    "VarifocalLoss": _MEAN,
    "DistributionFocalLoss": _MEAN,
    "MultiClassNMS": {**_TRT, "return_index": SAME_RESULT, "return_rois_num": Only(True)},
    "BBoxPostProcess": {**_ONNX, "export_eb": Only(False)},
    "JDETracker": {
        **_CLASSES,
        **dict.fromkeys(("det_thresh", "tracked_thresh", "r_tracked_thresh"), UNREAD),
        **dict.fromkeys(("unconfirmed_thresh", "input_size", "motion", "metric_type"), UNREAD),
    },
    "RPNHead": {
        **_ONNX,
        "in_channel": UNREAD,
        "anchor_generator.variance": UNREAD,
        "rpn_target_assign.assign_on_cpu": SAME_RESULT,
    },
    "BBoxAssigner": {**_CLASSES, **_ON_CPU},
    "BBoxHead": {
        "in_channel": UNREAD,
        "use_cot": Only(False),
        "cot_classes": UNREAD,
        "loss_cot": UNREAD,
    },
    "CascadeHead": {"in_channel": UNREAD},
    "RCNNBox": {**_CLASSES, **_ONNX, "code_type": UNREAD, "box_normalized": UNREAD},
    "MaskAssigner": _CLASSES,
    "MaskHead": _ONNX,
    "MaskPostProcess": {**_ONNX, **_ON_CPU},
    "DETR": {
        "exclude_post_process": _AT_TOP,
        "post_process_semi": Only(None),
        "with_mask": SAME_RESULT,
    },
    "RTDETRTransformer": {"eval_size": SAME_RESULT},
    "MaskRTDETR": {"eval_size": SAME_RESULT},
    "DETRHead": {"nhead": UNREAD, "fpn_dims": UNREAD, "with_mask_head": _NO_MASKS},
    "DINOHead": {"eval_idx": Only(-1, "Set the transformer's eval_idx instead.")},
    "DETRLoss": {
        **_CLASSES,
        "use_uni_match": Only(False),
        "vfl_iou_type": Only("bbox"),
        **dict.fromkeys(("uni_match_ind", "loss_coeff.mask", "loss_coeff.dice"), UNREAD),
    },
    "MaskDINOLoss": {"loss_coeff.mask": None, "loss_coeff.dice": None},
    "HungarianMatcher": {"num_sample_points": UNREAD},
    "DETRPostProcess": {
        **_CLASSES,
        "dual_queries": Only(False),
        "dual_groups": UNREAD,
        "mask_stride": Only(4),
        "use_avg_mask_score": Only(False),
    },
}
TAKE_ANY_KEY = {"_Reader", "ImageFolder", "CSPResNet"}
"""In PaddleDetection these classes have `**kwargs`, so they ignore every other key."""

MISSING_CLASSES = frozenset(
    """
    BlazeFace CenterNet DeepSORT FairMOT JDE SOLOv2 TOOD TTFNet YOLOF
    ConvNeXt FocalNet HRNet Res2Net SENet SwinTransformer
    VisionTransformer
    BiFPN ESPAN HRFPN
    DeformableDETRHead DeformableTransformer DINOTransformer
    PPYOLOEContrastHead
    BBoxLibraAssigner
    AutoAugment DecodeCache MultiscaleTestResize PhotoMetricDistortion RandomSelects
    SemiCOCODataSet SlicedCOCODataSet SniperCOCODataSet
    """.split()  # noqa: SIM905
)
"""The ones that configs most often name. They are not misspellings of ours."""
