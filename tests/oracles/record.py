"""Record what transformers and LibreYOLO compute from the inputs of seeded.py.

    python -m tests.oracles.record tests/oracles/recorded.npz

Run it in an environment with PyTorch, transformers and LibreYOLO. The file in the repository is
from transformers 5.27.1 and LibreYOLO 1.6.0.
"""

import json
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
import transformers
from safetensors.numpy import load_file, save_file

from tests.oracles.seeded import CLASSES, decoder_outputs, pixels, seeded

B0 = {
    "model_type": "hgnet_v2",
    "stem_channels": [3, 16, 16],
    "stage_in_channels": [16, 64, 256, 512],
    "stage_mid_channels": [16, 32, 64, 128],
    "stage_out_channels": [64, 256, 512, 1024],
    "hidden_sizes": [64, 256, 512, 1024],
    "stage_num_blocks": [1, 1, 2, 1],
    "stage_numb_of_layers": [3, 3, 3, 3],
    "use_learnable_affine_block": True,
    "out_indices": [3, 4],
}
R18 = {
    "model_type": "rt_detr_resnet",
    "depths": [2, 2, 2, 2],
    "hidden_sizes": [64, 128, 256, 512],
    "layer_type": "basic",
    "out_indices": [2, 3, 4],
}
RTDETR = {"backbone_config": R18, "hidden_expansion": 0.5, "decoder_layers": 3}
MODELS = {  # by the name of our config
    "dfine_n": {
        "model_type": "d_fine",
        "backbone_config": B0,
        "encoder_in_channels": [512, 1024],
        "decoder_in_channels": [128, 128],
        "feat_strides": [16, 32],
        "encode_proj_layers": [1],
        "num_feature_levels": 2,
        "decoder_n_points": [6, 6],
        "decoder_layers": 3,
        "hidden_expansion": 0.34,
        "depth_mult": 0.5,
        **dict.fromkeys(("d_model", "encoder_hidden_dim"), 128),
        **dict.fromkeys(("encoder_ffn_dim", "decoder_ffn_dim"), 512),
    },
    "rtdetr_r18": {"model_type": "rt_detr", **RTDETR},
    "rtdetrv2_r18": {"model_type": "rt_detr_v2", **RTDETR},
}


def record_model(settings, folder, size):
    """Have transformers save a model into `folder`, seed that file, and run it."""
    config = transformers.AutoConfig.for_model(**settings)
    transformers.AutoModelForObjectDetection.from_config(config).save_pretrained(folder)
    tensors = load_file(folder / "model.safetensors")
    shapes = {name: one.shape for name, one in tensors.items() if one.dtype == np.float32}
    kept = {name: tensors[name].tolist() for name in shapes if name.endswith("points_scale")}
    tensors |= {name: seeded(name, shape) for name, shape in shapes.items() if name not in kept}
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    model = transformers.AutoModelForObjectDetection.from_pretrained(folder).eval()
    with torch.no_grad():
        outputs = model(torch.tensor(pixels(*size)))
    stated = json.loads((folder / "config.json").read_text())
    model_file = json.dumps({"config": stated, "shapes": shapes, "kept": kept})
    return {"file": model_file.encode(), "logits": outputs.logits, "boxes": outputs.pred_boxes}


def record_loss(kind, counts=(3, 0, 2), groups=2):
    """The terms of the criterion, and the gradients of their sum."""
    from libreyolo.models.deim.loss import DEIMCriterion
    from libreyolo.models.dfine.loss import DFINECriterion
    from libreyolo.models.dfine.matcher import HungarianMatcher

    given = {key: torch.tensor(array) for key, array in decoder_outputs(counts).items()}
    leaves = {key: given[key].requires_grad_() for key in ("boxes", "logits", "edge_logits")}
    noisy = 2 * groups * max(counts)

    def layers(part):
        boxes, logits, edges = (one[:, :, part] for one in leaves.values())
        plain = [{"pred_boxes": a, "pred_logits": b} for a, b in zip(boxes, logits, strict=True)]
        last = {"teacher_corners": edges[-1].flatten(2), "teacher_logits": logits[-1]}
        for layer, corners in zip(plain[2:], edges, strict=True):
            layer |= {"pred_corners": corners.flatten(2), "ref_points": boxes[1], **last}
        return plain

    main, denoising = layers(slice(noisy, None)), layers(slice(noisy))
    starts = torch.arange(groups)[:, None] * 2 * max(counts)
    outputs = {
        **{key: value for key, value in main[-1].items() if "teacher" not in key},
        "up": torch.tensor([0.5]),
        "reg_scale": torch.tensor([4.0]),
        "enc_aux_outputs": main[:1],
        "enc_meta": {"class_agnostic": False},
        "pre_outputs": main[1],
        "aux_outputs": main[2:-1],
        "dn_pre_outputs": denoising[1],
        "dn_outputs": denoising[2:],
        "dn_meta": {
            "dn_positive_idx": [(starts + torch.arange(n)).flatten() for n in counts],
            "dn_num_group": groups,
        },
    }
    targets = [
        {"boxes": given["gt_boxes"][image, :n], "labels": given["labels"][image, :n]}
        for image, n in enumerate(counts)
    ]
    weights = {f"loss_{kind}": 1, "loss_bbox": 5, "loss_giou": 2, "loss_fgl": 0.15, "loss_ddf": 1.5}
    criterion = (DEIMCriterion if kind == "mal" else DFINECriterion)(
        HungarianMatcher({"cost_class": 2, "cost_bbox": 5, "cost_giou": 2}),
        weights,
        [kind, "boxes", "local"],
        alpha=0.75,
        gamma=1.5 if kind == "mal" else 2,
        num_classes=CLASSES,
    )
    terms = criterion(outputs, targets)
    sum(terms.values()).backward()
    values = json.dumps({name.replace(kind, "class"): term.item() for name, term in terms.items()})
    gradients = {key: leaf.grad for key, leaf in leaves.items()}
    gradients["edge_logits"] = gradients["edge_logits"] @ torch.linspace(-1, 1, 33) ** 3
    return {"terms": values.encode(), **gradients}


def main(path):
    records = {kind: record_loss(kind) for kind in ("vfl", "mal")}
    for name, settings in MODELS.items():
        with tempfile.TemporaryDirectory() as folder:
            small = settings | {"num_labels": CLASSES, "num_queries": 20}
            records[name] = record_model(small, Path(folder), (96, 128))
    arrays = {f"{name}/{key}": one[key] for name, one in records.items() for key in one}
    np.savez_compressed(path, **arrays)


if __name__ == "__main__":
    main(sys.argv[1])
