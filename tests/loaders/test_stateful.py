"""torchdata's `StatefulDataLoader` over our `BatchSampler`."""

import copy
import itertools

import pytest

from shardkit.loaders import Loader
from tests.support import needs
from tests.support.epochs import real, steps
from tests.support.sources import Numbers

needs.package("torchdata")

from torchdata.stateful_dataloader import StatefulDataLoader

from shardkit.loaders.torch import BatchSampler, TorchDataset

SAMPLES = TorchDataset(Numbers(14))
WORKERS = [{}, {"num_workers": 1}, {"num_workers": 1, "persistent_workers": True}]


def stateful(**options):
    sampler = BatchSampler(SAMPLES, 4)
    return StatefulDataLoader(SAMPLES, batch_sampler=sampler, collate_fn=SAMPLES.collate, **options)


@pytest.fixture(scope="module")
def epochs():
    loader = Loader(Numbers(14), 4)
    return [steps(loader) for _ in range(3)]


@pytest.mark.parametrize("options", [*WORKERS, {"num_workers": 1, "snapshot_every_n_steps": 3}])
def test_resuming_after_any_batch_of_a_later_epoch(epochs, options):
    saving = stateful(**options)
    assert steps(saving) == epochs[0]
    states = [copy.deepcopy(saving.state_dict()) for _ in saving]
    for done, state in enumerate(states, 1):
        resumed = stateful(**options)
        resumed.load_state_dict(state)
        assert [steps(resumed), steps(resumed)] == [epochs[1][done:], epochs[2]]
    resumed = stateful(**options)
    resumed.load_state_dict(saving.state_dict())
    assert steps(resumed) == epochs[2]


@pytest.mark.parametrize("options", WORKERS)
def test_set_epoch_after_workers_have_drawn_ahead_does_not_lose_the_place(epochs, options):
    saving, resumed = stateful(**options), stateful(**options)
    saving.state_dict()  # This starts the loop.
    saving.batch_sampler.set_epoch(0)
    seen = list(map(real, itertools.islice(saving, 3)))
    resumed.load_state_dict(saving.state_dict())
    assert seen + steps(resumed) == epochs[0]


@pytest.mark.parametrize("options", WORKERS)
def test_a_state_from_the_start_of_a_loop_that_follows_an_unfinished_one(epochs, options):
    saving, resumed = stateful(**options), stateful(**options)
    next(iter(saving))
    loop = iter(saving)
    resumed.load_state_dict(copy.deepcopy(saving.state_dict()))
    assert steps(resumed) == steps(loop) == epochs[1]
