import itertools
import tracemalloc
from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from shardkit.order import Dealer, Order

counts = st.lists(st.integers(1, 60), min_size=1, max_size=20)
shuffles = st.sampled_from([False, True, "block"])
windows = st.none() | st.integers(1, 300)
sizes = st.integers(1, 9)


def by_rank(order, batch_size, world_size, last_batch="pad", position=0):
    dealers = [Dealer(batch_size, rank, world_size, last_batch) for rank in range(world_size)]
    ranks = [list(dealer.steps(order, position)) for dealer in dealers]
    assert [len(steps) for steps in ranks] == [d.count(order.size, position) for d in dealers]
    return ranks


def real(ranks, stop=None):
    return [
        i for steps in ranks for step in steps[:stop] for i in step.indices[step.valid].tolist()
    ]


def sequence(order):
    return order.at(np.arange(order.size))[0]


@settings(max_examples=300)
@given(counts, shuffles, windows, sizes, sizes, st.sampled_from(["pad", "drop", "partial"]))
def test_each_sample_once_in_equal_steps(counts, shuffle, window, batch_size, world_size, last):
    total, stride = sum(counts), batch_size * world_size
    order = Order(counts, shuffle, seed=1, epoch=2, lanes=world_size, window=window)
    ranks = by_rank(order, batch_size, world_size, last)
    steps, seen = list(itertools.chain(*ranks)), real(ranks)
    assert len(set(seen)) == len(seen) == (total - total % stride if last == "drop" else total)
    assert all(0 <= step.indices.min() <= step.indices.max() < total for step in steps)
    if last != "partial":
        expected = total // stride if last == "drop" else -(-total // stride)
        assert {len(steps) for steps in ranks} == {expected}
        assert all(len(step.indices) == batch_size for step in steps)
    if last != "pad":
        assert all(step.valid.all() for step in steps)


@settings(max_examples=300)
@given(counts, shuffles, windows, st.lists(st.tuples(sizes, sizes, sizes), min_size=1, max_size=4))
def test_resuming_again_and_again_on_other_ranks_is_exact(counts, shuffle, window, runs):
    order = Order(counts, shuffle, lanes=runs[0][1], window=window)
    seen, position = [], 0
    for batch_size, world_size, stop in [*runs, (5, 3, None)]:
        ranks = by_rank(order, batch_size, world_size, position=position)
        seen += real(ranks, stop)
        if ranks[0]:
            (position,) = {steps[:stop][-1].position for steps in ranks}
    assert sorted(seen) == list(range(sum(counts)))


def test_three_samples_on_eight_ranks():
    ranks = by_rank(Order([3]), 2, 8)
    assert [len(steps) for steps in ranks] == [1] * 8
    assert sorted(real(ranks)) == [0, 1, 2]


@pytest.mark.parametrize("shuffle", [True, "block"])
def test_a_hundred_million_samples_need_no_index_array(shuffle):
    tracemalloc.start()
    order = Order([10_000] * 10_000, shuffle, lanes=512)
    steps = Dealer(256, 511, 512).steps(order, position=512 * 256 * 700)
    indices = np.concatenate([step.indices[step.valid] for step in steps])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(set(indices.tolist())) == len(indices) == 10**8 // 512 - 256 * 700
    assert peak < 10**7


def test_every_order_of_four_is_about_as_likely():
    found = Counter(tuple(sequence(Order([4], epoch=epoch))) for epoch in range(1200))
    assert len(found) == 24
    assert sum((count - 50) ** 2 / 50 for count in found.values()) < 50  # Chi-squared, p = 0.001.


def test_the_global_shuffle_leaves_no_trace_of_the_order():
    first, second = (sequence(Order([50_000], epoch=epoch)) for epoch in (0, 1))
    for a, b in [(first, np.arange(50_000)), (first[1:], first[:-1]), (first, second)]:
        assert abs(np.corrcoef(a, b)[0, 1]) < 0.02


def test_the_block_shuffle_reads_long_runs_from_several_of_a_ranks_own_shards():
    order = Order([3200] * 64, "block", lanes=4)
    for steps in by_rank(order, 100, 4):
        indices = np.concatenate([step.indices for step in steps])
        assert len(set(indices // 3200)) == 16
        assert np.mean(np.abs(np.diff(indices)) == 1) < 0.01
        for window in indices.reshape(-1, 6400):
            assert len(set(window // 3200)) >= 6
            assert np.count_nonzero(np.diff(np.sort(window)) > 1) < 64
    other_epoch = Order([3200] * 64, "block", epoch=1, lanes=4)
    assert set(sequence(order)[::4] // 3200) != set(sequence(other_epoch)[::4] // 3200)


@given(st.lists(st.integers(0, 9), min_size=1, max_size=30).filter(any), st.integers(1, 200), sizes)
def test_weights_give_each_sample_its_share_to_within_one(weights, draws, epoch):
    order = Order(
        [len(weights)], epoch=epoch, cumulative_weights=np.cumsum(weights, dtype=float), draws=draws
    )
    drawn = np.bincount(sequence(order), minlength=len(weights))
    assert (np.abs(drawn - np.array(weights) / sum(weights) * draws) < 1).all()


def test_orders_stay_the_same_between_releases():
    """Saved states mean nothing if these change."""
    assert sequence(Order([4, 6], seed=1, epoch=2)).tolist() == [5, 7, 9, 8, 0, 3, 1, 4, 2, 6]
    assert sequence(Order([4, 6], "block", seed=1, epoch=2, lanes=2)).tolist() == [
        1,
        9,
        3,
        8,
        2,
        6,
        0,
        7,
        4,
        5,
    ]
