"""What the manual's examples take a user to have, as small as can be."""

import json
from pathlib import Path

import numpy as np
import paddle
from PIL import Image

from ppdet_lite.config import Workspace, bundled_configs, load_config
from tests.classification.colours import OneConv, write_classes
from tests.engine import toy
from tests.images.commands import edit_labels
from tests.keypoints.figures import write_figures
from tests.runtime.videos import write_video
from tests.zoo.families import PatchBackbone

_QUICK = {
    **dict.fromkeys(["weights", "pretrain_weights"]),
    **{"epoch": 1, "worker_num": 0, "plot_results": False, "eval_report": False},
}
_RESIZE = {"BatchRandomResize": {"target_size": [64], "keep_ratio": False}}
_PPYOLOE = {"width_mult": 0.125, "depth_mult": 0.1, "eval_size": [64, 64]}
_UPRIGHT = _PPYOLOE | {"TrainReader": {"batch_transforms": [_RESIZE, "NormalizeImage"]}}
_PATCHES = {"backbone": PatchBackbone.__name__}
_PICODET = {
    "eval_size": [128, 128],
    "PicoDet": _PATCHES,
    "LCPAN": {"out_channels": 8},
    "PicoFeat": {"feat_in": 8, "feat_out": 8, "num_convs": 1},
    "PicoHeadV2": {"feat_in_chan": 8},
}
_ONE_CONV = {"backbone": OneConv.__name__}
_TOP_DOWN = {
    "TopDownHRNet": {"backbone": {"name": PatchBackbone.__name__, "strides": [4]}, "width": 8},
    "weights": "people.pdparams",
}

TOYS = ("picodet_s_320", "ppyoloe_plus_s")
"""The toy detector stands in for these bundled configs."""
SHRUNK = {
    "picodet_xs_320": ("shapes", _PICODET),
    "picodet_l_320": ("shapes", _PICODET),
    "ppyoloe_seg_s": ("ppyoloe_seg_s", _UPRIGHT | {"PPYOLOE": _PATCHES}),
    "ppyoloe_r_s": ("ppyoloe_r_s", _PPYOLOE | {"PPYOLOE": _PATCHES, "crop_size": 64}),
    "ppyoloe_pose_s": ("ppyoloe_pose_s", _UPRIGHT | {"PPYOLOEPose": _PATCHES}),
    "tinypose_128x96": ("tinypose_128x96", _TOP_DOWN),
    "lcnet_cls": ("lcnet_cls", {"Classifier": _ONE_CONV}),
    "lcnet_probe": ("lcnet_probe", {"Classifier": _ONE_CONV}),
    "moco_v2_lcnet": ("moco_v2_lcnet", {"Encoder": _ONE_CONV}),
}
"""And for each of these a bundled config, with keys that shrink it and train it for one epoch."""

_TOY = toy.CONFIG.format(data="my_data", save_dir="output").replace(
    "Resize: {target_size: [32, 32], keep_ratio: false}", "Resize: {}"
)
_TOY += "eval_size: [32, 32]\npretrain_weights:\n"


def write_stand_ins(folder):
    """Returns the bundled configs by name, with the stand-ins in their places."""
    bundled = bundled_configs()
    texts = dict.fromkeys(TOYS, _TOY)
    for name, (base, keys) in SHRUNK.items():
        texts[name] = json.dumps({"_BASE_": [str(bundled[base])], **_QUICK, **keys})
    for name, text in texts.items():
        (folder / f"{name}.yml").write_text(text)
    return bundled | {name: folder / f"{name}.yml" for name in texts}


def write_users_files():
    """In the current folder."""
    Path("my.yml").write_text(_TOY)
    _write_data("my_data", ["person", "car"], train=16, val=7, test=3)
    _write_data("more_data", ["person", "bus"], train=4, val=2)
    _write_data("streets", ["car", "truck", "person"], train=6, val=3)
    for name in ("cats", "dogs"):
        _write_data(name, [name], **{f"train_{name}": 4, f"val_{name}": 2})
    _write_data("aerial", ["ship"], train=2, val=1)
    _write_data("outlines", ["ship"], train=2, val=1)
    write_figures(Path("poses"), [("train", 4), ("val", 1)])
    write_classes(Path("my_classes"), 4)
    people = Workspace(load_config("tinypose_128x96")).create("TopDownHRNet")
    paddle.save(people.state_dict(), _TOP_DOWN["weights"])

    toy.write_split(Path("photos"), "new", 8)
    Path("photos/new.json").unlink()
    for name in ("photo.jpg", "street.jpg"):
        Image.open("my_data/val_0.png").save(name)
    write_video("street.mp4", 2, images=list(np.zeros((2, 480, 640, 3), np.uint8)))
    for name, track in (("det.txt", -1), ("gt.txt", 1)):
        Path(name).write_text("".join(f"{n},{track},9,9,20,40,1,-1,-1,-1\n" for n in range(1, 6)))


def _write_data(folder, names, **counts):
    """The objects have these classes in turn, and in two of the folders slanted polygons."""

    def relabel(labels):
        labels["categories"] = [{"id": n, "name": name} for n, name in enumerate(names, start=1)]
        for n, one in enumerate(labels["annotations"]):
            x, y, width, height = one["bbox"]
            corners = [x + 4, y, x + width, y + 4, x + width - 4, y + height, x, y + height - 4]
            one["category_id"] = n % len(names) + 1
            if folder in ("aerial", "outlines"):
                one["segmentation"] = [corners]

    for split, count in counts.items():
        toy.write_split(Path(folder), split, count)
        edit_labels(Path(folder, f"{split}.json"), relabel)
