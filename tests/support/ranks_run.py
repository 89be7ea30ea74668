"""Scenarios on two ranks, all in one launch. Each rank writes what it saw, for the tests to judge.

Run it under torchrun, with a folder for the results.
"""

import json
import pickle
import socket
import sys
import time
import warnings
from pathlib import Path

import jax
import lightning
import pytorch_lightning
import torch
import torch.distributed as dist
import transformers
from accelerate import Accelerator, DataLoaderConfiguration
from accelerate.data_loader import prepare_data_loader
from jax.sharding import NamedSharding, PartitionSpec
from lightning.pytorch.strategies import DDPStrategy, ModelParallelStrategy
from torch.distributed.device_mesh import init_device_mesh
from torch.utils.data import DataLoader
from torchdata.stateful_dataloader import StatefulDataLoader

from shardkit import UsageError
from shardkit.loaders import Loader, agreement
from shardkit.loaders.lightning import ShardDataModule
from shardkit.loaders.torch import BatchSampler, TorchDataset, TorchLoader
from tests.support.epochs import real, steps
from tests.support.lightning_models import fit, recorder
from tests.support.sources import Numbers

DATA = Numbers(21)
SAMPLES = TorchDataset(DATA)
SCENARIOS = []


def scenario(function):
    SCENARIOS.append(function)
    return function


def stock(sampler, kind=DataLoader, **options):
    return kind(SAMPLES, batch_sampler=sampler, collate_fn=SAMPLES.collate, **options)


def accelerator(**config):
    return Accelerator(cpu=True, dataloader_config=DataLoaderConfiguration(**config))


def two_epochs(loader):
    return {"length": len(loader), "epochs": [steps(loader), steps(loader)]}


def refusal(action):
    try:
        action()
    except UsageError as error:
        return str(error)
    return None


def warned(action):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        action()
    return [str(warning.message) for warning in caught]


def own_group(rank):
    """A group of this rank alone: the data-parallel group when both ranks split one model."""
    return [dist.new_group([0]), dist.new_group([1])][rank]


@scenario
def prepared(rank, folder):
    def run(config=None, workers=0, **order):
        loader = stock(BatchSampler(DATA, 4, **order), num_workers=workers)
        return two_epochs(accelerator(**config or {}).prepare(loader))

    return {
        "plain": run(),
        "workers": run(workers=1),
        "block": run(shuffle="block"),
        "explicit rank": run(rank=rank, world_size=2),
        "world of one": run(rank=0, world_size=1),
        "group": run(process_group=dist.group.WORLD),
        "partial": run(last_batch="partial"),
        "uneven": run({"even_batches": False}, last_batch="partial"),
        "drop": run(last_batch="drop"),
        "split": run({"split_batches": True}),
        "split uneven": run({"split_batches": True, "even_batches": False}, last_batch="partial"),
        "stateful": run({"use_stateful_dataloader": True}, workers=1),
        "one model": two_epochs(prepare_data_loader(stock(BatchSampler(DATA, 4)), num_processes=1)),
        "TorchLoader": two_epochs(accelerator().prepare(TorchLoader(DATA, 4))),
    }


@scenario
def prepared_refusals(rank, folder):
    def run(config, **order):
        loader = accelerator(**config).prepare(stock(BatchSampler(DATA, 4, **order)))
        return refusal(lambda: next(iter(loader)))

    return {
        "dispatch": run({"dispatch_batches": True}),
        "other ranks": run({}, rank=1 - rank, world_size=2),
        "other group": run({}, process_group=own_group(rank)),
    }


@scenario
def prepared_epochs(rank, folder):
    def make(workers=0, **config):
        sampler = BatchSampler(DATA, 4)
        return sampler, accelerator(**config).prepare(stock(sampler, num_workers=workers))

    sampler, loader = make()
    found = {"whole": [steps(loader) for _ in range(4)]}
    for name, chooser in [("sampler", 0), ("loader", 1)]:
        pair = make()
        pair[chooser].set_epoch(2)
        found[name] = [steps(pair[1]), steps(pair[1])]

    sampler.set_epoch(2)
    next(iter(loader))
    state = sampler.state_dict(consumed=1)
    sampler, loader = make()
    sampler.load_state_dict(state)
    found["state"] = [steps(loader), steps(loader)]

    _, loader = make()
    loader.set_epoch(2)
    found["skip"] = [steps(accelerator().skip_first_batches(loader, 1)), steps(loader)]

    (_, saving), (_, loader) = (make(use_stateful_dataloader=True) for _ in range(2))
    saving.set_epoch(2)
    for _ in saving:
        loader.load_state_dict(saving.state_dict())
        break
    loader.set_epoch(2)
    found["stateful"] = [steps(loader)]
    return found


@scenario
def gathered(rank, folder):
    acc, found = accelerator(), {}
    for shuffle in (False, True, "block"):
        loader = acc.prepare(stock(BatchSampler(DATA, 4, shuffle=shuffle)))
        parts = [acc.gather_for_metrics(batch["number"]) for batch in loader]
        found[str(shuffle)] = torch.cat(parts).tolist()
    return found


class Line(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.line, self.seen = torch.nn.Linear(1, 1), []

    def forward(self, **batch):
        self.seen.append(real(batch))
        return {"loss": self.line(batch["number"][:, None] / 100).square().mean()}


class OverSampler(transformers.Trainer):
    def get_train_dataloader(self):
        sampler = BatchSampler(DATA, self.args.per_device_train_batch_size)
        return self.accelerator.prepare(stock(sampler))


class OverLoader(transformers.Trainer):
    def get_train_dataloader(self):
        return TorchLoader(DATA, self.args.per_device_train_batch_size)


@scenario
def hugging_face(rank, folder):
    def train(kind, resume=None, save="no"):
        arguments = transformers.TrainingArguments(
            folder / "trainer",
            per_device_train_batch_size=4,
            num_train_epochs=3,
            save_strategy=save,
            save_steps=4,
            use_cpu=True,
            report_to="none",
            disable_tqdm=True,
        )
        model = Line()
        kind(model, arguments).train(resume)
        dist.barrier()
        return model.seen

    return {
        "sampler": train(OverSampler, save="steps"),
        "resumed": train(OverSampler, resume=str(folder / "trainer/checkpoint-4")),
        "TorchLoader": train(OverLoader),
    }


@scenario
def groups(rank, folder):
    mesh = init_device_mesh("cpu", (1, 2), mesh_dim_names=("dp", "tp"))
    alone, not_ours = own_group(rank), own_group(1 - rank)
    copied = pickle.loads(pickle.dumps(BatchSampler(DATA, 4, process_group=alone)))
    return {
        "alone": steps(TorchLoader(DATA, 4, process_group=alone)),
        "mesh": steps(TorchLoader(DATA, 4, process_group=mesh["dp"])),
        "sampler": steps(stock(copied)),
        "both": steps(Loader(DATA, 4, process_group=mesh["tp"])),
        "not a member": refusal(lambda: TorchLoader(DATA, 4, process_group=not_ours)),
        "whole mesh": refusal(lambda: TorchLoader(DATA, 4, process_group=mesh)),
        "with a rank": refusal(lambda: TorchLoader(DATA, 4, process_group=alone, world_size=2)),
    }


@scenario
def differences(rank, folder):
    def loop(data=DATA, batch_size=4, kind=TorchLoader, **order):
        return warned(lambda: list(kind(data, batch_size, **order)))

    found = {
        "seed": loop(seed=rank),
        "dataset": loop(Numbers(21 + rank)),
        "shuffle": loop(shuffle=bool(rank)),
        "batch_size": loop(batch_size=4 + rank),
        "weights": loop(weights=[1 + rank] + [1] * 20),
        "sampler": loop(kind=BatchSampler, seed=rank),
        "explicit": loop(kind=Loader, seed=rank, rank=rank, world_size=2),
        "same": loop(),
        "own data": loop(Numbers(5 + rank), seed=rank, world_size=1),
        "own group": loop(seed=rank, process_group=own_group(rank)),
        "no rank": loop(kind=Loader),
    }
    resumed = TorchLoader(DATA, 4, seed=rank)
    resumed.load_state_dict(TorchLoader(DATA, 4, seed=7).state_dict())
    found["seed from a state"] = warned(lambda: list(resumed))

    patience, agreement._WAIT_SECONDS = agreement._WAIT_SECONDS, 0.1
    found["one builds"] = loop(Numbers(9), seed=3) if rank == 0 else []
    idle = TorchLoader(DATA, 4)
    found["one loops"] = warned(lambda: list(idle)) if rank == 1 else []
    found["after those"] = loop()

    def in_step(loader):
        time.sleep(0.5 * rank)
        for _ in loader:
            dist.barrier()

    dist.barrier()
    found["late"] = warned(lambda: in_step(TorchLoader(DATA, 4, seed=rank)))
    agreement._WAIT_SECONDS = patience
    return found


@scenario
def stateful(rank, folder):
    saving, resumed = (stock(BatchSampler(DATA, 4), StatefulDataLoader) for _ in range(2))
    first = real(next(iter(saving)))
    resumed.load_state_dict(saving.state_dict())
    return {"steps": [first, *steps(resumed)]}


class OneModelOnBoth(DDPStrategy):
    """A strategy whose data-parallel group is each process alone."""

    @property
    def distributed_sampler_kwargs(self):
        return {"num_replicas": 1, "rank": 0}


class Split(recorder(lightning)):
    def configure_model(self):
        pass


@scenario
def lightning_fits(rank, folder):
    def run(data, package=lightning, strategy="ddp", model=None, **options):
        return fit(package, data, model, devices=2, strategy=strategy, **options)

    def module():
        return ShardDataModule(DATA, batch_size=4)

    class InHook(recorder(lightning)):
        def train_dataloader(self):
            return stock(BatchSampler(DATA, 4, seed=5))

    held = BatchSampler(DATA, 4, seed=5)
    tensor_parallel = ModelParallelStrategy(data_parallel_size=1, tensor_parallel_size=2)
    trainer = lightning.Trainer(accelerator="cpu", devices=2, strategy="ddp", barebones=True)
    return {
        "expected": two_epochs(TorchLoader(DATA, 4, seed=5))["epochs"],
        "sampler": run(stock(held)),
        "epoch of the held sampler": held.epoch,
        "in a hook": run(None, model=InHook()),
        "old name, sampler": run(stock(BatchSampler(DATA, 4, seed=5)), pytorch_lightning),
        "old name": run(ShardDataModule(DATA, batch_size=4, seed=5), pytorch_lightning),
        "overfit": run(module(), overfit_batches=2),
        "overfit, sampler": run(stock(BatchSampler(DATA, 4)), overfit_batches=2),
        "overfit, loader": run(TorchLoader(DATA, 4), overfit_batches=2),
        "mesh": run(module(), strategy=tensor_parallel, model=Split()),
        "strategy": run(module(), strategy=OneModelOnBoth()),
        "strategy, sampler": run(stock(BatchSampler(DATA, 4)), strategy=OneModelOnBoth()),
        "predicted": trainer.predict(recorder(lightning)(), stock(BatchSampler(DATA, 4))),
    }


@scenario
def jax_arrays(rank, folder):
    with socket.create_server(("127.0.0.1", 0)) as free:
        addresses = [f"127.0.0.1:{free.getsockname()[1]}"]
    dist.broadcast_object_list(addresses)
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_cpu_collectives_implementation", None)  # Its gloo would not use `lo`.
    jax.distributed.initialize(
        addresses[0],
        num_processes=2,
        process_id=rank,
        cluster_detection_method="deactivate",
        coordinator_bind_address=addresses[0],
    )
    by_rows = NamedSharding(jax.make_mesh((jax.device_count(),), ("data",)), PartitionSpec("data"))
    found = {"shapes": [], "steps": []}
    for batch in Loader(DATA, 4, rank=jax.process_index(), world_size=jax.process_count()):
        del batch["__key__"]
        batch = jax.make_array_from_process_local_data(by_rows, batch)
        found["shapes"].append(batch["number"].shape)
        own_rows = {
            name: jax.device_get(array.addressable_data(0)) for name, array in batch.items()
        }
        found["steps"].append(real(own_rows))
    jax.distributed.shutdown()
    return found


def main(folder):
    rank = Accelerator(cpu=True).process_index
    results = {}
    for function in SCENARIOS:
        results[function.__name__] = function(rank, folder)
        dist.barrier()
    (folder / f"rank{rank}.json").write_text(json.dumps(results))
    dist.destroy_process_group()


if __name__ == "__main__":
    main(Path(sys.argv[1]))
