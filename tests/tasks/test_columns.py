import numpy as np

from ppdet_lite.structures import Column


def test_a_batch_without_objects_keeps_a_columns_shape_and_type():
    parts = [Column.of([]), Column(np.zeros((0, 3), int))]
    collated = Column.collate(parts, np.zeros((2, 1), bool))
    assert (collated.shape, collated.dtype) == ((2, 1, 3), np.int64)


def test_small_integers_become_int64_since_paddle_reads_uint16_as_bfloat16():
    collated = Column.collate([Column(np.uint16([7]))], np.ones((1, 1), bool))
    assert (collated.tolist(), collated.dtype) == ([[7]], np.int64)
