"""DALI fed from an external source, in our order."""

import functools
import itertools
import logging
import os
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from typing import Any, Literal, NamedTuple, Unpack

import torch
from typing_extensions import override

from shardkit.base.errors import UsageError
from shardkit.base.forks import PerProcess
from shardkit.base.randomness import make_key
from shardkit.core.schema import VALID, Allocate
from shardkit.core.source import Source
from shardkit.loaders.assembly import Assembler, Batch
from shardkit.loaders.dali.branches import DALI_ABILITIES
from shardkit.loaders.dali.decoding import checked_decoder_options
from shardkit.loaders.dali.fallbacks import LOG_LEVEL
from shardkit.loaders.dali.graph import runs_in_dali
from shardkit.loaders.dali.nodes import Graph
from shardkit.loaders.dali.plan import Plan
from shardkit.loaders.dali.running import Prepared, Runner, checked_pipeline_options
from shardkit.loaders.dali.staging import PinnedStaging, Staging
from shardkit.loaders.loader import LoaderOptions, Works
from shardkit.loaders.node import own_gpu
from shardkit.loaders.recipe import Recipe
from shardkit.loaders.torch.loader import Batches, BatchTransform, TensorLoader
from shardkit.loaders.torch.tensors import moved
from shardkit.order import Order, Step

_log = logging.getLogger(__name__)

_SEEDS = 1 << 31


class _Built(NamedTuple):
    """A pipeline, with what it was built for."""

    works: Works
    settings: tuple[object, ...]
    plan: Plan
    runner: Runner


class DaliLoader(TensorLoader):
    """`TorchLoader`'s batches, with images decoded and transformed by DALI.

    On a GPU, decoding, crop, resize, flip and `Normalize` run there, and arrays arrive there.
    `__key__`, `__valid__`, text and bytes stay on the host. An image whose list holds a Python
    function or a quarter turn is made on the host and then uploaded, and so are Array fields.

    Args:
        device: "gpu", "cpu", or "auto", which warns when it finds no GPU. See `self.device`.
        device_id: The GPU; by default the one that was made current, or else the local rank's.
        batch_transform: As in `TorchLoader`.
        graph: `function(nodes)`, for your own DALI operators. It gets each field's node after
            `transforms`, and returns a dict of the nodes to replace or add.
        decoder_options: Keyword arguments for `fn.decoders.image`, such as `hw_decoder_load`.
        pipeline_options: Keyword arguments for DALI's `Pipeline`, such as `prefetch_queue_depth`.
    """

    def __init__(
        self,
        source: Source,
        batch_size: int,
        *,
        device: Literal["auto", "gpu", "cpu"] = "auto",
        device_id: int | None = None,
        batch_transform: BatchTransform | None = None,
        graph: Graph | None = None,
        decoder_options: Mapping[str, Any] | None = None,
        pipeline_options: Mapping[str, Any] | None = None,
        **options: Unpack[LoaderOptions],
    ) -> None:
        if not (graph is None or callable(graph)):
            raise UsageError(f"graph is a function of a dict of DALI nodes, not {graph!r}")
        self._graph = graph
        self._decoder_options = checked_decoder_options(decoder_options)
        self._pipeline_options = checked_pipeline_options(pipeline_options)
        self._idle: PerProcess[list[_Built]] = PerProcess(list)
        self.device = _choose_device(device)
        self.device_id = _choose_gpu(device_id) if self.device == "gpu" else None
        super().__init__(source, batch_size, batch_transform, **options)

    @override
    def _assembler_for(self, recipe: Recipe) -> Assembler:
        return recipe.assembler(self.source, defers=runs_in_dali, device=DALI_ABILITIES)

    def __repr__(self) -> str:
        return f"{super().__repr__()[:-1]}, on the {self.device.upper()}>"

    def define_graph(self, feed: Callable[[], list[Any]], on_gpu: bool) -> dict[str, Any]:
        """The output node of each field that goes through DALI. Call it inside a pipeline."""
        return self._plan(self._works).define(feed, on_gpu)

    def _plan(self, works: Works) -> Plan:
        threads = self._pipeline_options.get("num_threads", self.threads)
        return Plan(works.assembler, self._graph, threads, self._decoder_options)

    @override
    def _allocator(self, works: Works) -> Allocate:
        if self.device_id is None or self.processes:
            return super()._allocator(works)
        return PinnedStaging(self.device_id).allocate

    @override
    def _produce_tensors(self, order: Order, steps: Iterator[Step]) -> Batches:
        works, recipe = self._works, self._recipe

        def explain(step: Step) -> None:
            recipe.assembler(self.source).one(step)

        with ExitStack() as stack:
            staging = Staging() if self.device_id is None else PinnedStaging(self.device_id)
            stack.callback(staging.release_all)
            plan, runner = stack.enter_context(self._pipeline_for(works, order))
            prepare = functools.partial(plan.prepare, staging)
            made = stack.enter_context(closing(self._assembled(works, order, steps, prepare)))
            # Unlike a loop's variables, `starmap` keeps no batch's inputs alive.
            batches = itertools.starmap(functools.partial(plan.complete, staging), made)
            results = runner.run(batches, explain) if runner else ((each, ()) for each in batches)
            stack.callback(results.close)
            yield from itertools.starmap(functools.partial(self._deliver, plan, staging), results)

    def _deliver(
        self, plan: Plan, staging: Staging, prepared: Prepared, outputs: Any
    ) -> tuple[Step, Batch]:
        device = torch.device("cpu" if self.device_id is None else f"cuda:{self.device_id}")
        batch = {
            name: value if name == VALID else moved(value, device)
            for name, value in prepared.batch.items()
        }
        staging.release_when_read(prepared)
        return prepared.step, batch | plan.columns(outputs)

    @contextmanager
    def _pipeline_for(self, works: Works, order: Order) -> Iterator[tuple[Plan, Runner | None]]:
        """A pipeline for one loop alone: the last loop's, if that is free and still suits."""
        # A decoder reads the log level only once, and `refusing_fallback` changes it.
        settings = (self.batch_size, self.threads, os.environ.get(LOG_LEVEL))
        idle = self._idle.get()
        if idle and not (idle[-1].works is works and idle[-1].settings == settings):
            idle.pop().runner.close()
        if idle:
            built = idle.pop()
        else:
            plan = self._plan(works)
            if not plan.branches:
                yield plan, None
                return
            built = _Built(works, settings, plan, self._runner(plan, order))
        try:
            yield built.plan, built.runner
        finally:
            if built.runner.is_open and not idle:
                idle.append(built)
            else:
                built.runner.close()

    def _runner(self, plan: Plan, order: Order) -> Runner:
        # For `fn.random` in a user's graph: no rank and no resumed run repeats another's draws.
        key = make_key("graph", order.seed, self.dealer.rank, self._epoch, self._position)
        defaults = {"num_threads": self.threads, "seed": int(key[0]) % _SEEDS}
        define = functools.partial(plan.define, on_gpu=self.device == "gpu")
        return Runner(define, self.batch_size, self.device_id, defaults | self._pipeline_options)


def _choose_device(device: str) -> Literal["gpu", "cpu"]:
    if device not in ("auto", "gpu", "cpu"):
        raise UsageError(f"device is 'auto', 'gpu' or 'cpu', not {device!r}; see also device_id")
    if device != "cpu" and torch.cuda.is_available():
        _log.info("DaliLoader runs on the GPU")
        return "gpu"
    reason = "torch sees no GPU" if torch.version.cuda else "this torch was built without CUDA"
    if device == "gpu":
        raise UsageError(f"device='gpu', but {reason}; use device='cpu' or 'auto'")
    if device == "auto":
        warnings.warn(f"DaliLoader chose the CPU, since {reason}", stacklevel=3)
    return "cpu"


def _choose_gpu(device_id: int | None) -> int:
    count = torch.cuda.device_count()
    if device_id is None:
        device_id = own_gpu()
    if not 0 <= device_id < count:
        raise UsageError(f"there is no GPU {device_id}; torch sees {count}")
    return device_id
