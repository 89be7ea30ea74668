"""Accelerate, the Hugging Face Trainer, Lightning, JAX and process groups, on two gloo ranks."""

import itertools
import json
import socket

import pytest

from shardkit.loaders import Loader
from tests.support import needs
from tests.support.cli import python
from tests.support.epochs import steps
from tests.support.sources import Numbers

needs.extra("lightning")
for peer in ("accelerate", "jax", "torchdata", "transformers"):
    needs.package(peer)

ALL = list(range(21))


@pytest.fixture(scope="module")
def ranks(tmp_path_factory):
    """What each rank saw, by scenario and case; see `ranks_run`."""
    folder = tmp_path_factory.mktemp("ranks")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    local = ["--master-addr=127.0.0.1", "--local-addr=127.0.0.1", f"--master-port={port}"]
    launcher = ["-m", "torch.distributed.run", "--nproc-per-node=2", *local]
    python(*launcher, "-m", "tests.support.ranks_run", folder)
    results = [json.loads((folder / f"rank{rank}.json").read_text()) for rank in (0, 1)]
    return lambda scenario, case: [result[scenario][case] for result in results]


def flat(*lists_of_steps):
    return list(itertools.chain(*itertools.chain(*lists_of_steps)))


def expected(epoch=0, batch_size=4, **order):
    """The steps of a NumPy loader that no framework touches."""
    loader = Loader(Numbers(21), batch_size, **order)
    loader.set_epoch(epoch)
    return steps(loader)


def shares(**order):
    return [[expected(epoch, rank=r, world_size=2, **order) for epoch in (0, 1)] for r in (0, 1)]


def joined(first, second):
    return [one + other for one, other in zip(first, second, strict=True)]


@pytest.mark.parametrize(
    ("case", "length"),
    [
        *itertools.product(["plain", "workers", "block", "stateful", "TorchLoader"], [3]),
        *itertools.product(["explicit rank", "world of one", "group", "partial", "uneven"], [3]),
        ("split", 6),
    ],
)
def test_a_prepared_loader_gives_each_sample_once_in_equal_steps(ranks, case, length):
    first, second = ranks("prepared", case)
    assert first["length"] == second["length"] == length
    for one, other in zip(first["epochs"], second["epochs"], strict=True):
        assert len(one) == len(other) == length
        assert sorted(flat(one, other)) == ALL
    assert first["epochs"][0] != first["epochs"][1]


def test_a_prepared_loader_drops_or_cuts_the_last_batch_if_asked(ranks):
    dropped = [rank["epochs"][0] for rank in ranks("prepared", "drop")]
    assert joined(*dropped) == expected(batch_size=8)[:2]
    uneven = ranks("prepared", "split uneven")
    assert [(rank["length"], len(rank["epochs"][0])) for rank in uneven] == [(6, 6), (5, 5)]
    assert sorted(flat(*(rank["epochs"][0] for rank in uneven))) == ALL


def test_accelerates_processes_that_split_one_model_read_the_same_batches(ranks):
    assert (
        ranks("prepared", "one model") == [{"length": 6, "epochs": [expected(0), expected(1)]}] * 2
    )


def test_a_prepared_block_shuffle_keeps_each_rank_in_its_own_shards(ranks):
    for found, share in zip(ranks("prepared", "block"), shares(shuffle="block"), strict=True):
        assert found["epochs"][0][:-1] == share[0][:-1]


@pytest.mark.parametrize(
    ("case", "words"),
    [
        ("dispatch", "set dispatch_batches=False"),
        ("other ranks", "without preparing it"),
        ("other group", "without preparing it"),
    ],
)
def test_what_accelerate_cannot_share_is_refused_on_both_ranks(ranks, case, words):
    assert all(words in message for message in ranks("prepared_refusals", case))


@pytest.mark.parametrize(
    ("case", "epochs", "skipped"),
    [
        ("whole", [0, 1, 2, 3], 0),
        ("sampler", [2, 3], 0),
        ("loader", [2, 3], 0),
        ("state", [2, 3], 1),
        ("skip", [2, 3], 1),
        ("stateful", [2], 1),
    ],
)
def test_a_prepared_loader_follows_set_epoch_and_resumes(ranks, case, epochs, skipped):
    wanted = [expected(epoch, batch_size=8) for epoch in epochs]
    wanted[0] = wanted[0][skipped:]
    assert list(map(joined, *ranks("prepared_epochs", case))) == wanted


def test_gather_for_metrics_cuts_off_the_filler_and_nothing_else(ranks):
    assert ranks("gathered", "False") == [ALL, ALL]
    for shuffle in ("True", "block"):
        assert list(map(sorted, ranks("gathered", shuffle))) == [ALL, ALL]


def test_the_hugging_face_trainer_runs_exact_epochs_and_resumes(ranks):
    whole = [step for epoch in range(3) for step in expected(epoch, batch_size=8)]
    assert joined(*ranks("hugging_face", "sampler")) == whole
    assert joined(*ranks("hugging_face", "resumed")) == whole[4:]
    with_loader = joined(*ranks("hugging_face", "TorchLoader"))
    assert list(map(sorted, with_loader)) == list(map(sorted, whole))


def test_a_process_group_decides_who_shares_an_epoch(ranks):
    for case in ("alone", "mesh", "sampler"):
        assert ranks("groups", case) == [expected()] * 2
    assert ranks("groups", "both") == [share[0] for share in shares()]
    for case in ("not a member", "whole mesh"):
        assert all("give the data-parallel group" in error for error in ranks("groups", case))
    assert all("give the group alone" in error for error in ranks("groups", "with a rank"))


@pytest.mark.parametrize(
    ("case", "words"),
    [
        *itertools.product(
            ["seed", "sampler", "explicit", "late"], ["seed is 0 on rank 0 and 1 on rank 1"]
        ),
        *((name, f"{name} is ") for name in ("dataset", "shuffle", "batch_size", "weights")),
        ("no rank", "was given no rank"),
    ],
)
def test_both_ranks_are_told_once_of_a_difference(ranks, case, words):
    for (message,) in ranks("differences", case):
        assert words in message


@pytest.mark.parametrize(
    "case",
    [
        "same",
        "own data",
        "own group",
        "seed from a state",
        "one builds",
        "one loops",
        "after those",
    ],
)
def test_loaders_that_agree_or_share_nothing_are_left_alone(ranks, case):
    assert ranks("differences", case) == [[], []]


def test_a_stateful_dataloader_resumes_on_each_rank(ranks):
    assert ranks("stateful", "steps") == [share[0] for share in shares()]


@pytest.mark.parametrize("case", ["sampler", "in a hook", "old name, sampler", "old name"])
def test_lightning_under_ddp_keeps_the_order_and_its_options(ranks, case):
    assert ranks("lightning_fits", case) == shares(seed=5)


def test_lightning_uses_the_very_sampler_and_predicts_through_it(ranks):
    assert ranks("lightning_fits", "epoch of the held sampler") == [1, 1]
    assert ranks("lightning_fits", "predicted") == [share[0] for share in shares()]


@pytest.mark.parametrize(
    ("case", "shuffle"), [("overfit", False), ("overfit, sampler", True), ("overfit, loader", True)]
)
def test_overfit_batches_repeats_the_same_batches(ranks, case, shuffle):
    wanted = [[share[0][:2]] * 2 for share in shares(shuffle=shuffle)]
    assert ranks("lightning_fits", case) == wanted


@pytest.mark.parametrize("case", ["mesh", "strategy", "strategy, sampler"])
def test_lightning_ranks_that_split_one_model_read_the_same_batches(ranks, case):
    assert ranks("lightning_fits", case) == [[expected(0), expected(1)]] * 2


def test_jax_joins_the_ranks_batches_into_global_arrays(ranks):
    assert ranks("jax_arrays", "shapes") == [[[8]] * 3] * 2
    assert ranks("jax_arrays", "steps") == [share[0] for share in shares()]
