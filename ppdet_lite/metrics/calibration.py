"""Turn scores into the probability that a detection has a label: Platt scaling by class."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

_WEAK_PRIOR, _CLASS_PRIOR = 0.02, 0.2  # the precisions of the Gaussian priors


class Calibration:
    """A logistic curve for each class. A class with few detections stays near the curve of all."""

    def __init__(
        self,
        scores: NDArray[np.floating],
        labels: NDArray[np.integer],
        is_labelled: NDArray[np.bool_],
        classes: int,
    ) -> None:
        features = _features(scores)
        pooled = _fit(features, is_labelled, np.array([0.0, 1.0]), _WEAK_PRIOR)
        self._weights = np.tile(pooled, (classes, 1))
        for label in np.unique(labels):
            rows = labels == label
            self._weights[label] = _fit(features[rows], is_labelled[rows], pooled, _CLASS_PRIOR)

    def __call__(
        self, scores: NDArray[np.floating], labels: NDArray[np.integer]
    ) -> NDArray[np.float64]:
        return _sigmoid((_features(scores) * self._weights[labels]).sum(axis=1)) * (scores > 0)


def _features(scores: NDArray[np.floating]) -> NDArray[np.float64]:
    probabilities = scores.astype(np.float64).clip(1e-3, 1 - 1e-3)
    return np.column_stack([np.ones(len(scores)), np.log(probabilities / (1 - probabilities))])


def _sigmoid(logits: NDArray[np.float64]) -> NDArray[np.float64]:
    return (1 + np.tanh(logits / 2)) / 2


def _fit(
    features: NDArray[np.float64],
    targets: NDArray[np.bool_],
    prior: NDArray[np.float64],
    precision: float,
) -> NDArray[np.float64]:
    """Logistic regression. A higher score never gets a lower probability."""
    from scipy.optimize import minimize

    def loss(weights: NDArray[np.float64]) -> tuple[float, NDArray[np.float64]]:
        logits, offset = features @ weights, weights - prior
        value = (np.logaddexp(0, logits) - targets * logits).sum() + precision * offset @ offset / 2
        return value, features.T @ (_sigmoid(logits) - targets) + precision * offset

    return minimize(loss, prior, jac=True, bounds=[(None, None), (0.1, None)]).x
