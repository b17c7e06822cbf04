"""Columns pass from the labels, through the workers, into `Targets.extra`."""

import numpy as np
import paddle
import pytest

from ppdet_lite.loader import EvalReader, TrainReader
from ppdet_lite.structures import Column
from ppdet_lite.transforms.geometric import RandomFlip
from tests.datasets.samples import annotation
from tests.loader.scenes import write_dataset

WIDTHS = {1: [10, 11, 12], 2: [13], 4: [14, 15]}  # images 3, 5 and 6 have no objects


def check_columns(folder, reader, workers):
    """Each object's values follow from its box's width, so the padding's are zero."""
    annotations = [
        annotation(image, bbox=(1, 2, width, 20), depth=width / 2, offset=[width, -width, 0])
        for image, widths in WIDTHS.items()
        for width in widths
    ]
    dataset = write_dataset(folder, 6, annotations, allow_empty=True)
    with reader(dataset.with_columns({"depth": Column, "offset": Column}), workers) as loader:
        targets = [batch.targets for batch in loader]
    assert [target.counts for target in targets] == [(3, 1), (0, 2), (0, 0)]
    for target in targets:
        depth, offset = target.extra["depth"], target.extra["offset"]
        widths = (target.boxes[..., 2] - target.boxes[..., 0]).numpy()
        assert depth.dtype == offset.dtype == paddle.float32
        assert str(depth.place) == str(target.boxes.place)
        assert (depth.shape, offset.shape) == ([*widths.shape], [*widths.shape, 3])
        np.testing.assert_array_equal(depth.numpy(), widths / 2)
        np.testing.assert_array_equal(offset.numpy(), widths[..., None] * [1, -1, 0])


@pytest.mark.parametrize("workers", [0, 2])
def test_columns_arrive_padded_in_training(tmp_path, workers):
    check_columns(tmp_path, TrainReader([RandomFlip()], batch_size=2, shuffle=False), workers)


def test_columns_arrive_padded_on_an_accelerator(tmp_path, accelerator):
    check_columns(tmp_path, EvalReader(batch_size=2), 1)
