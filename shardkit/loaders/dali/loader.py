"""DALI fed from an external source, in our order."""

import functools
import itertools
import logging
import warnings
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import closing
from typing import Any, Literal, Unpack

import torch
from nvidia.dali import Pipeline, fn
from typing_extensions import override

from shardkit.base.errors import UsageError
from shardkit.base.private_api import PrivateApi
from shardkit.core.schema import VALID
from shardkit.core.source import Source
from shardkit.loaders.assembly import Assembler, Batch
from shardkit.loaders.dali.branches import DALI_ABILITIES, Branches, branches_of
from shardkit.loaders.dali.graph import runs_in_dali
from shardkit.loaders.loader import LoaderOptions
from shardkit.loaders.node import own_gpu
from shardkit.loaders.recipe import Recipe
from shardkit.loaders.torch.loader import Batches, BatchTransform, TensorLoader
from shardkit.loaders.torch.tensors import moved, to_tensors
from shardkit.order import Order, Step

_log = logging.getLogger(__name__)

# Without `_shutdown`, a pipeline's threads would wait for the garbage collector.
_PRIVATE = PrivateApi("nvidia.dali", "2.4", "end the threads of a pipeline")


class DaliLoader(TensorLoader):
    """`TorchLoader`'s batches, with images decoded and transformed by DALI.

    On a GPU, decoding, crop, resize, flip and `Normalize` run there, and arrays arrive there.
    `__key__`, `__valid__`, text and bytes stay on the host. An image whose list holds a Python
    function or a quarter turn is made on the host and then uploaded, and so are Array fields.

    Args:
        device: "gpu", "cpu", or "auto", which warns when it finds no GPU. See `self.device`.
        device_id: The GPU; by default the one that was made current, or else the local rank's.
        batch_transform: As in `TorchLoader`.
    """

    def __init__(
        self,
        source: Source,
        batch_size: int,
        *,
        device: Literal["auto", "gpu", "cpu"] = "auto",
        device_id: int | None = None,
        batch_transform: BatchTransform | None = None,
        **options: Unpack[LoaderOptions],
    ) -> None:
        self._shut_down: Callable[[Pipeline], None] = _PRIVATE.get(Pipeline, "_shutdown")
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
        branches = branches_of(self._works.assembler)
        count = sum(branch.input_count for branch in branches.values())
        inputs = iter(fn.external_source(source=feed, num_outputs=count, batch=True))
        return {
            name: branch.node(list(itertools.islice(inputs, branch.input_count)), on_gpu)
            for name, branch in branches.items()
        }

    @override
    def _produce_tensors(self, order: Order, steps: Iterator[Step]) -> Batches:
        device = torch.device("cpu" if self.device_id is None else f"cuda:{self.device_id}")
        branches = branches_of(self._works.assembler)
        prepare = functools.partial(_prepare, branches)
        with closing(self._assembled(self._works, order, steps, prepare)) as prepared:
            for step, batch, outputs in self._through_graph(branches, prepared):
                for name in batch.keys() - {VALID}:
                    batch[name] = moved(batch[name], device)
                for (name, branch), output in zip(branches.items(), outputs, strict=True):
                    batch[name] = branch.tensors(output)
                yield step, batch

    def _through_graph(
        self, branches: Branches, prepared: Iterator[tuple[Step, tuple[Batch, list[Any]]]]
    ) -> Iterator[tuple[Step, Batch, Any]]:
        """Each step with its batch and the graph's outputs for it."""
        if not branches:
            yield from ((step, batch, ()) for step, (batch, _) in prepared)
            return
        inside: deque[tuple[Step, Batch]] = deque()
        failures: list[Exception] = []

        def feed() -> list[Any]:
            try:
                step, (batch, inputs) = next(prepared)
            except StopIteration:
                raise
            except Exception as error:  # It waits for its turn, after the batches before it.
                failures.append(error)
                raise StopIteration from None
            inside.append((step, batch))
            return inputs

        # One pipeline for each loop: DALI cannot drop what it has prefetched, nor survive an error.
        pipeline = Pipeline(self.batch_size, self.threads, self.device_id, exec_dynamic=True)
        with pipeline:
            pipeline.set_outputs(*self.define_graph(feed, self.device == "gpu").values())
        try:
            while outputs := self._run(pipeline, inside):
                step, batch = inside.popleft()
                yield step, batch, outputs
        finally:
            self._shut_down(pipeline)
        if failures:
            raise failures[0]

    def _run(self, pipeline: Any, inside: deque[tuple[Step, Batch]]) -> Any:
        """The graph's next outputs, or None at the end. A failure is traced to its sample."""
        try:
            if self.device_id is None:
                return pipeline.run()
            return pipeline.run(torch.cuda.current_stream(self.device_id))
        except StopIteration:
            return None
        except (RuntimeError, ValueError):
            on_host = self._recipe.assembler(self.source)  # DALI names no sample; this one does.
            for step, _ in inside:
                on_host.one(step)
            raise


def _prepare(branches: Branches, batch: Batch) -> tuple[Batch, list[Any]]:
    """The part of a batch that stays out of the graph, and the graph's inputs."""
    inputs = []
    for name, branch in branches.items():
        inputs += branch.inputs(batch[name])
        batch[name] = None
    return {name: to_tensors(value) for name, value in batch.items()}, inputs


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
