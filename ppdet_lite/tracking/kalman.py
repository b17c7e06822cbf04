"""A Kalman filter for a box that moves and grows at a steady rate."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Box = NDArray[np.float64]
"""x1, y1, x2, y2."""

# Standard deviations, as fractions of the box's width or height. Time is in seconds.
_MEASUREMENT = np.array([0.1, 0.1, 0.2, 0.2])
_FIRST_VELOCITY = np.array([3.0, 3.0, 0.3, 0.3])
_DRIFT = 0.27
_ACCELERATION = np.array([0.5, 0.5, 0.1, 0.1])


@dataclass(frozen=True)
class BoxFilter:
    """The centre, width and height are independent, so each has its own 2 by 2 covariance."""

    position: NDArray[np.float64]  # centre x, centre y, width, height
    velocity: NDArray[np.float64]
    position_variance: NDArray[np.float64]
    covariance: NDArray[np.float64]
    velocity_variance: NDArray[np.float64]

    @classmethod
    def of(cls, box: Box) -> BoxFilter:
        position, zeros = _centre_and_size(box), np.zeros(4)
        scale = _scale(position)
        return cls(position, zeros, scale * _MEASUREMENT**2, zeros, scale * _FIRST_VELOCITY**2)

    @property
    def box(self) -> Box:
        centre, half = self.position[:2], self.position[2:] / 2
        return np.concatenate([centre - half, centre + half])

    def predicted(self, seconds: float) -> BoxFilter:
        position = self.position + seconds * self.velocity
        position[2:] = np.maximum(position[2:], self.position[2:] / 2)
        noise = seconds * _scale(self.position)
        covariance = self.covariance + seconds * self.velocity_variance
        return BoxFilter(
            position,
            self.velocity,
            self.position_variance + seconds * (self.covariance + covariance) + noise * _DRIFT**2,
            covariance,
            self.velocity_variance + noise * _ACCELERATION**2,
        )

    def corrected(self, box: Box) -> BoxFilter:
        measured = _centre_and_size(box)
        total = self.position_variance + _scale(measured) * _MEASUREMENT**2
        gain, velocity_gain = self.position_variance / total, self.covariance / total
        error = measured - self.position
        return BoxFilter(
            self.position + gain * error,
            self.velocity + velocity_gain * error,
            (1 - gain) * self.position_variance,
            (1 - gain) * self.covariance,
            self.velocity_variance - velocity_gain * self.covariance,
        )


def _centre_and_size(box: Box) -> NDArray[np.float64]:
    return np.concatenate([(box[:2] + box[2:]) / 2, box[2:] - box[:2]])


def _scale(position: NDArray[np.float64]) -> NDArray[np.float64]:
    return position[[2, 3, 2, 3]] ** 2
