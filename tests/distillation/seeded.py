"""Made-up outputs of a student (seed 0) and a teacher (seed 1), for two images of 96 x 128."""

import numpy as np

SIZE, CLASSES, BINS = (96, 128), 3, 17
BOXES = np.float32(
    [
        [[10.3, 8.1, 70.6, 60.9], [50.2, 30.7, 120.4, 90.3], [90.5, 5.4, 117.9, 31.2]],
        [[20.7, 15.2, 100.1, 81.6], [0, 0, 0, 0], [0, 0, 0, 0]],
    ]
)
LABELS, COUNTS = np.int64([[0, 1, 2], [1, 0, 0]]), (3, 1)


def maps(seed, channels, strides=(8, 16, 32)):
    rng = np.random.default_rng([seed, channels])
    shapes = [(2, channels, SIZE[0] // stride, SIZE[1] // stride) for stride in strides]
    return [np.float32(rng.normal(size=shape)) for shape in shapes]


def distance_maps(seed, strides=(8, 16, 32)):
    """Short distances are likelier, so that the boxes are of the objects' size."""
    slope = np.float32(np.tile(np.arange(BINS), 4) * -0.4)[:, None, None]
    return [one + slope for one in maps(seed, 4 * BINS, strides)]
