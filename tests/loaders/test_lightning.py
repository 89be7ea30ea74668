import functools
import json

import pytest

import shardkit
from tests.support import needs
from tests.support.cli import python
from tests.support.sources import Numbers

needs.extra("lightning")

from lightning import Trainer

from shardkit.loaders import Loader
from shardkit.loaders.lightning import ShardDataModule
from tests.support.lightning_run import Recorder, run

ALL_KEYS = sorted(f"n{n}" for n in range(101))
MEAN_SQUARE = sum(n * n for n in range(101)) / 101


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("numbers")
    shardkit.convert(Numbers(101), folder, "beton", shard_samples=47, workers=1)
    assert shardkit.open(folder).shard_counts == [47, 47, 7]
    return folder


def on_two_ranks(data, folder, *options):
    python("-m", "tests.support.lightning_run", data, folder, *options)
    return [json.loads((folder / f"rank{rank}.json").read_text()) for rank in (0, 1)]


def trained(records, epoch, steps=slice(None)):
    own_steps = (step for record in records for step in record["trained"][steps])
    return [key for step in own_steps if step["epoch"] == epoch for key in step["keys"]]


def test_two_gloo_ranks_finish_resume_and_agree_with_one_process(data, tmp_path):
    ranks = on_two_ranks(data, tmp_path / "two")
    assert [len(rank["trained"]) for rank in ranks] == [14, 14]
    assert sorted(trained(ranks, 0)) == sorted(trained(ranks, 1)) == ALL_KEYS
    assert trained(ranks, 0) != trained(ranks, 1)
    assert sorted(ranks[0]["predicted"] + ranks[1]["predicted"]) == [
        [k, int(k[1:])] for k in ALL_KEYS
    ]

    checkpoint = tmp_path / "two/step=3.ckpt"
    resumed = on_two_ranks(data, tmp_path / "resumed", "--resume", checkpoint)
    assert [rank["trained"] for rank in resumed] == [rank["trained"][3:] for rank in ranks]

    alone = run(ShardDataModule(*[data] * 4, batch_size=8), tmp_path / "one", resume=checkpoint)
    assert sorted(trained(ranks, 0, slice(3)) + trained([alone], 0)) == ALL_KEYS
    assert sorted(trained([alone], 1)) == ALL_KEYS
    assert ranks[0]["metrics"] == ranks[1]["metrics"] == alone["metrics"] == [MEAN_SQUARE] * 3


@pytest.mark.parametrize("batch_size", [7, 30, 60])
@pytest.mark.parametrize("step", [1, 3, 4, 5])
def test_resuming_at_any_step_with_any_batch_size(data, tmp_path, step, batch_size):
    module = functools.partial(ShardDataModule, *[data] * 4)
    first = run(module(batch_size=30), tmp_path, epochs=3)
    rest = run(
        module(batch_size=batch_size),
        tmp_path / "rest",
        resume=tmp_path / f"step={step}.ckpt",
        epochs=3,
    )
    for epoch in range(3):
        assert trained([first], epoch, slice(step)) + trained([rest], epoch) == trained(
            [first], epoch
        )


@pytest.mark.parametrize(
    ("at_epoch_end", "interval", "step"),
    [(True, 1.0, 4), (False, 1.0, 4), (False, 2, 2), (False, 2, 4)],
)
def test_resuming_from_epoch_end_and_validation_checkpoints(
    data, tmp_path, at_epoch_end, interval, step
):
    module = functools.partial(ShardDataModule, *[data] * 4, batch_size=30)
    options = {
        "saving": {"save_on_train_epoch_end": at_epoch_end},
        "val_check_interval": interval,
        "epochs": 3,
    }
    first = run(module(), tmp_path, **options)
    rest = run(module(), tmp_path / "rest", resume=tmp_path / f"step={step}.ckpt", **options)
    assert rest["trained"] == first["trained"][step:]


@pytest.mark.parametrize("extra", ["dali", "ffcv"])
def test_other_loaders_work_behind_it(data, tmp_path, extra):
    needs.extra(extra)
    if extra == "dali":
        from shardkit.loaders.dali import DaliLoader

        options = {"loader": DaliLoader, "device": "cpu"}
    else:
        from shardkit.loaders.ffcv import ChunkedLoader

        options = {"loader": ChunkedLoader}
    module = functools.partial(ShardDataModule, *[data] * 4, batch_size=20, **options)
    first = run(module(), tmp_path)
    assert sorted(trained([first], 1)) == ALL_KEYS
    assert first["metrics"] == [MEAN_SQUARE] * 3
    assert (
        run(module(), tmp_path / "rest", resume=tmp_path / "step=8.ckpt")["trained"]
        == first["trained"][8:]
    )


def test_chunks_of_unequal_length_in_rotation(data, tmp_path):
    needs.extra("ffcv")
    from shardkit.loaders.ffcv import ChunkedLoader

    module = functools.partial(
        ShardDataModule, *[data] * 4, batch_size=20, loader=ChunkedLoader, rotate=True
    )
    first = run(module(), tmp_path, epochs=6)
    assert sorted(key for epoch in range(6) for key in trained([first], epoch)) == sorted(
        ALL_KEYS * 2
    )
    assert first["metrics"] == [MEAN_SQUARE] * 7
    for step in range(1, 8):
        rest = run(
            module(), tmp_path / f"rest{step}", resume=tmp_path / f"step={step}.ckpt", epochs=6
        )
        assert rest["trained"] == first["trained"][step:]


def test_training_options_do_not_reach_evaluation():
    module = ShardDataModule(
        Numbers(10), Numbers(10), batch_size=4, loader=Loader, last_batch="drop"
    )
    assert len(module.train_dataloader()) == 2
    assert [batch["number"].tolist() for batch in module.val_dataloader()] == [
        [0, 1, 2, 3],
        [4, 5, 6, 7],
        [8, 9, 0, 1],
    ]


@pytest.mark.parametrize("step", [2, 4, 7])
@pytest.mark.parametrize("later_limit", [-1, 99])
def test_resuming_after_max_steps_finishes_the_stopped_epoch(data, tmp_path, step, later_limit):
    module = functools.partial(ShardDataModule, *[data] * 4, batch_size=30)
    options = {"saving": {"save_on_train_epoch_end": True}, "epochs": 3}
    whole = run(module(), tmp_path / "whole", **options)
    run(module(), tmp_path, max_steps=step, **options)
    rest = run(
        module(),
        tmp_path / "rest",
        resume=tmp_path / f"step={step}.ckpt",
        max_steps=later_limit,
        **options,
    )
    assert rest["trained"] == whole["trained"][step:]


def test_an_epoch_ended_by_limit_train_batches_is_not_reopened(data, tmp_path):
    module = functools.partial(ShardDataModule, *[data] * 4, batch_size=30)
    options = {"saving": {"save_on_train_epoch_end": True}, "limit_train_batches": 2}
    first = run(module(), tmp_path, **options)
    assert (
        run(module(), tmp_path / "rest", resume=tmp_path / "step=2.ckpt", **options)["trained"]
        == first["trained"][2:]
    )


def test_validating_a_checkpoint_does_not_move_a_later_fit(data, tmp_path):
    module = ShardDataModule(*[data] * 4, batch_size=30)
    first = run(module, tmp_path)
    Trainer(accelerator="cpu", barebones=True).validate(
        Recorder(), module, tmp_path / "step=2.ckpt"
    )
    assert run(module, tmp_path / "again")["trained"] == first["trained"]
