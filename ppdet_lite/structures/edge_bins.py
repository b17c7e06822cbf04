"""The bins over which D-FINE predicts the offset of a box's edge."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray


def edge_bins(reg_max: int, reg_scale: float, reach: float = 0.5) -> NDArray[np.float32]:
    """`reg_max` + 1 rising offsets, as fractions of the box's width or height.

    They grow exponentially from 0 to plus and minus `reach`. The outermost two are twice that.
    """
    steps = np.linspace(0, 1, reg_max // 2)
    outwards = np.append(((reach * reg_scale + 1) ** steps - 1) / reg_scale, 2 * reach)
    return np.concatenate([-outwards[:0:-1], outwards]).astype(np.float32)
