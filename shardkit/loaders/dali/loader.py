"""DALI fed from an external source, in our order."""

import itertools
import logging
import os
import warnings
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import closing
from typing import Any, Literal, Unpack

import torch
from nvidia.dali import Pipeline, fn

from shardkit.base.errors import DataError, UsageError
from shardkit.base.private_api import PrivateApi
from shardkit.core.fields import Array, Scalar
from shardkit.core.schema import VALID
from shardkit.core.source import Source
from shardkit.loaders.assembly import Assembler, Batch, Draft
from shardkit.loaders.dali.graph import ArrayBranch, ImageBranch, runs_in_dali
from shardkit.loaders.loader import Loader, LoaderOptions
from shardkit.loaders.torch.ranks import RanksFromTorch
from shardkit.loaders.torch.tensors import moved, to_tensors
from shardkit.order import Order, Step

_log = logging.getLogger(__name__)

# Without `_shutdown`, a pipeline's threads would wait for the garbage collector.
_PRIVATE = PrivateApi("nvidia.dali", "2.4", "end the threads of a pipeline")


class DaliLoader(RanksFromTorch, Loader):
    """`TorchLoader`'s batches, with images decoded and transformed by DALI.

    On a GPU, decoding, crop, resize, flip and `Normalize` run there, and arrays arrive there.
    `__key__`, `__valid__`, text and bytes stay on the host. An image whose list holds a Python
    function or a quarter turn is made on the host and then uploaded, and so are Array fields.

    Args:
        device: "gpu", "cpu", or "auto", which warns when it finds no GPU. See `self.device`.
        device_id: The GPU; by default `LOCAL_RANK`, or else torch's current one.
    """

    def __init__(
        self,
        source: Source,
        batch_size: int,
        *,
        device: Literal["auto", "gpu", "cpu"] = "auto",
        device_id: int | None = None,
        **options: Unpack[LoaderOptions],
    ) -> None:
        self._shut_down: Callable[[Pipeline], None] = _PRIVATE.get(Pipeline, "_shutdown")
        self.device = _choose_device(device)
        self.device_id = _choose_gpu(device_id) if self.device == "gpu" else None
        super().__init__(source, batch_size, **options)
        # DALI names no sample when it fails; this one finds the culprit.
        self._on_host = Assembler(self.source, options.get("transforms"), fast=False)
        pipelines = self._assembler.pipelines
        self._branches: dict[str, ImageBranch | ArrayBranch] = {}
        for name, field in self.source.schema.items():
            pipeline = pipelines.get(name)
            if pipeline and runs_in_dali(pipeline):
                self._branches[name] = ImageBranch(pipelines.pop(name))
            elif isinstance(field, Array | Scalar) and not (pipeline and pipeline.has_functions):
                stacked = bool(pipeline.dense if pipeline else field.dense)
                self._branches[name] = ArrayBranch(stacked, field.dtype.kind == "c")

    def __repr__(self) -> str:
        return f"{super().__repr__()[:-1]}, on the {self.device.upper()}>"

    def define_graph(self, feed: Callable[[], list[Any]], on_gpu: bool) -> dict[str, Any]:
        """The output node of each field that goes through DALI. Call it inside a pipeline."""
        count = sum(branch.input_count for branch in self._branches.values())
        inputs = iter(fn.external_source(source=feed, num_outputs=count, batch=True))
        return {
            name: branch.node(list(itertools.islice(inputs, branch.input_count)), on_gpu)
            for name, branch in self._branches.items()
        }

    def _prepare(self, draft: Draft) -> tuple[Batch, list[Any]]:
        """The part of a batch that stays out of the graph, and the graph's inputs."""
        batch, inputs = self._assembler.finish(draft), []
        try:
            for name, branch in self._branches.items():
                inputs += branch.inputs(batch[name], draft.step.keys)
                batch[name] = None
        except DataError:
            self._on_host.one(draft.step)
            raise
        return {name: to_tensors(value) for name, value in batch.items()}, inputs

    def _produce(self, order: Order, steps: Iterator[Step]) -> Iterator[tuple[Step, Batch]]:
        device = torch.device("cpu" if self.device_id is None else f"cuda:{self.device_id}")
        with closing(self._assembled(order, steps, self._prepare)) as prepared:
            for step, batch, outputs in self._through_graph(prepared):
                for name in batch.keys() - {VALID}:
                    batch[name] = moved(batch[name], device)
                for (name, branch), output in zip(self._branches.items(), outputs, strict=True):
                    batch[name] = branch.tensors(output)
                yield step, batch

    def _through_graph(
        self, prepared: Iterator[tuple[Step, tuple[Batch, list[Any]]]]
    ) -> Iterator[tuple[Step, Batch, Any]]:
        """Each step with its batch and the graph's outputs for it."""
        if not self._branches:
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
            for step, _ in inside:
                self._on_host.one(step)
            raise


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
        device_id = 0  # Slurm can show each rank only its own GPU, whatever its LOCAL_RANK.
        if count > 1:
            device_id = int(os.environ.get("LOCAL_RANK", torch.cuda.current_device()))
    if not 0 <= device_id < count:
        raise UsageError(f"there is no GPU {device_id}; torch sees {count}")
    return device_id
