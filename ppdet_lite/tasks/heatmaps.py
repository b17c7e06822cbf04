"""Find the peak of each keypoint's heatmap, to a fraction of a pixel."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

_MIN_VALUE = 1e-10  # before the logarithm


def find_peaks(heatmaps: NDArray[Any], *, use_dark: bool) -> NDArray[np.float64]:
    """From [N, K, H, W], each peak's x and y in the heatmap's pixels, and its height: [N, K, 3].

    DARK (Zhang et al., 2020) fits a Gaussian to the peak. Otherwise the peak moves by a quarter of
    a pixel towards its higher neighbour. Peaks at the edge stay where they are.
    """
    count, points, height, width = heatmaps.shape
    maps = np.nan_to_num(heatmaps.reshape(-1, height, width), posinf=0, neginf=0)
    flat = maps.reshape(-1, height * width)
    scores = flat.max(axis=1)
    y, x = np.divmod(flat.argmax(axis=1) * (scores > 0), width)
    margin = 2 if use_dark else 1
    rows = np.flatnonzero((x > 1) & (x < width - margin) & (y > 1) & (y < height - margin))
    peaks = np.column_stack([x, y, scores]).astype(np.float64)
    padded = np.pad(maps[rows], ((0, 0), (3, 3), (3, 3)))
    windows = np.lib.stride_tricks.sliding_window_view(padded, (7, 7), axis=(1, 2))
    around = windows[np.arange(len(rows)), y[rows], x[rows]].astype(np.float64)
    peaks[rows, :2] += _dark_offsets(around) if use_dark else np.sign(_slopes(around, 3)) / 4
    return peaks.reshape(count, points, 3)


def _slopes(windows: NDArray[np.float64], centre: int) -> NDArray[np.float64]:
    lines = np.stack([windows[:, centre], windows[:, :, centre]], axis=1)
    return (lines[..., centre + 1] - lines[..., centre - 1]) / 2


def _dark_offsets(windows: NDArray[np.float64]) -> NDArray[np.float64]:
    """One step of Newton's method on the logarithm of each smoothed 7 x 7 window."""
    smooth = (windows[:, :-2] + 2 * windows[:, 1:-1] + windows[:, 2:]) / 4
    smooth = (smooth[..., :-2] + 2 * smooth[..., 1:-1] + smooth[..., 2:]) / 4
    log = np.log(smooth.clip(min=_MIN_VALUE))
    dx, dy = _slopes(log, 2).T
    dxx = (log[:, 2, 4] - 2 * log[:, 2, 2] + log[:, 2, 0]) / 4
    dyy = (log[:, 4, 2] - 2 * log[:, 2, 2] + log[:, 0, 2]) / 4
    dxy = (log[:, 3, 3] - log[:, 1, 3] - log[:, 3, 1] + log[:, 1, 1]) / 4
    determinant = (dxx * dyy - dxy**2)[:, None]
    steps = np.column_stack([dxy * dy - dyy * dx, dxy * dx - dxx * dy])
    return np.divide(steps, determinant, out=np.zeros_like(steps), where=determinant != 0)
