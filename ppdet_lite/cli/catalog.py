"""What helps to choose a bundled detector. `benchmarks/zoo.py` writes the figures."""

from __future__ import annotations

from pathlib import Path
from typing import NamedTuple

import yaml

FIGURES_FILE = Path(__file__).with_name("catalog.yml")
HEADER = ("Input", "M params", "GFLOPs", "AP", "Mask AP", "CPU ms")
BY_NEED = {
    "A first try, or a CPU or phone": ("picodet_s_320", "picodet_m_416"),
    "The most accurate for its size": ("dfine_n", "dfine_s", "dfine_x"),
    "Only convolutions, for a GPU or NPU": ("ppyoloe_plus_s", "ppyoloe_plus_l"),
    "Small objects": ("ppyoloe_plus_sod_l",),
    "Fast masks": ("ppyoloe_seg_s",),
    "Accurate masks": ("mask_rtdetr_s", "mask_rtdetr_l"),
    "Rotated boxes": ("ppyoloe_r_s",),
    "Keypoints": ("ppyoloe_pose_s",),
    "One class for a whole image": ("resnet18_cls",),
}


class Figures(NamedTuple):
    """The APs are the published ones, and the rest is measured."""

    ap: float
    mask_ap: float | None = None
    on_voc: bool = False
    size: str = ""
    parameters: float = 0.0  # in millions
    gflops: float = 0.0
    milliseconds: int = 0

    def cells(self) -> list[str]:
        """In the order of `HEADER`."""
        counts = f"{self.parameters:.1f}", f"{self.gflops:.1f}"
        aps = f"{'VOC ' * self.on_voc}{self.ap}", str(self.mask_ap or "")
        return [self.size, *counts, *aps, str(self.milliseconds)]


class Catalog(NamedTuple):
    processor: str
    figures: dict[str, Figures]  # by the name of the config


def read_catalog() -> Catalog:
    stored = yaml.safe_load(FIGURES_FILE.read_bytes())
    figures = {name: Figures(**values) for name, values in stored["figures"].items()}
    return Catalog(stored["processor"], figures)
