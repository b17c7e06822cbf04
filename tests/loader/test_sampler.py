import itertools

import pytest

from ppdet_lite.loader import EvalReader
from ppdet_lite.loader.sampler import TrainingSampler
from tests.loader.scenes import ids, rows, train_reader, write_dataset


def test_each_epoch_and_seed_has_its_own_permutation(dataset):
    reader = train_reader(drop_last=False)
    orders = [
        sum(ids(reader(dataset, 0, seed=seed).epoch(epoch)), ())
        for seed, epoch in [(0, 0), (0, 1), (1, 0), (-1, 0)]
    ]
    assert len(set(orders)) == 4
    assert all(sorted(order) == list(range(1, 12)) for order in orders)


def test_two_ranks_see_what_one_sees_at_twice_the_batch(dataset):
    ranks = [train_reader()(dataset, 0, rank=rank, world_size=2).epoch(3) for rank in (0, 1)]
    in_turn = itertools.chain.from_iterable(zip(*ranks, strict=True))
    assert rows(in_turn) == rows(train_reader(batch_size=4)(dataset, 0).epoch(3))


def test_start_skips_batches_without_reading_them(dataset):
    seen = []
    loader = train_reader(lambda sample, context: seen.append(sample) or sample)(dataset, 0)
    resumed = rows(loader.epoch(2, start=3))
    assert len(seen) == 4
    assert resumed == rows(loader.epoch(2))[6:]


@pytest.mark.parametrize("samples", range(6, 14))
def test_without_drop_last_all_ranks_have_equal_batches_and_miss_nothing(samples):
    samplers = [TrainingSampler(samples, 2, 0, rank, 3, 1, True, False) for rank in range(3)]
    positions = [list(map(sampler.positions, range(len(sampler)))) for sampler in samplers]
    [sizes] = {tuple(map(len, batches)) for batches in positions}
    assert min(sizes) > 0
    indices = [
        samplers[0].sample_index(0, p) for batches in positions for batch in batches for p in batch
    ]
    assert set(indices) == set(range(samples))
    assert len(indices) < samples + 3


def test_repeat_lengthens_training_only(tmp_path):
    dataset = write_dataset(tmp_path, 2, repeat=3)
    assert ids(train_reader(batch_size=6, shuffle=False)(dataset, 0)) == [(1, 2, 1, 2, 1, 2)]
    assert ids(EvalReader(batch_size=6)(dataset, 0)) == [(1, 2)]


def test_evaluation_gives_each_rank_whole_batches(dataset):
    loaders = [EvalReader(batch_size=4)(dataset, 1, rank=rank, world_size=4) for rank in range(4)]
    assert [len(loader) for loader in loaders] == [1, 1, 1, 0]
    assert list(map(ids, loaders)) == [[(1, 2, 3, 4)], [(5, 6, 7, 8)], [(9, 10, 11)], []]
