"""AugmentHSV."""

import cv2
import numpy as np

from ppdet_lite.transforms.photometric import AugmentHSV
from ppdet_lite.transforms.pipeline import Pipeline
from tests.transforms.samples import batch_of, painted, seeded

HSV = (2, 150, 200)  # a red, so that the hue wraps round


def drawn(transform):
    sample = painted(())
    sample.image[:] = cv2.cvtColor(np.uint8([[HSV]]), cv2.COLOR_HSV2RGB)
    batches = [batch_of(Pipeline([transform]), [sample], seeded(seed)) for seed in range(200)]
    pixels = np.array([[batch.pixels[0, 0, 0] for batch in batches]])
    return cv2.cvtColor(pixels, cv2.COLOR_RGB2HSV)[0].astype(int)


def test_gains_shift_each_channel_half_of_the_time():
    shifts = (drawn(AugmentHSV(hgain=10, sgain=30, vgain=40)) - HSV + 90) % 180 - 90
    np.testing.assert_allclose(shifts.max(axis=0), [10, 30, 40], atol=3)
    np.testing.assert_allclose(shifts.min(axis=0), [-10, -30, -40], atol=3)
    np.testing.assert_allclose((np.abs(shifts) <= 1).mean(axis=0), 0.55, atol=0.12)


def test_without_gains_saturation_and_value_are_scaled_and_saturate():
    found = drawn(AugmentHSV(fraction=0.5))
    np.testing.assert_allclose(found.min(axis=0), [2, 75, 100], atol=4)
    np.testing.assert_allclose(found.max(axis=0), [2, 225, 255], atol=4)
