"""DaliLoader's whole graph under one set of transforms: what goes in, and what comes out."""

import dataclasses
import itertools
from collections.abc import Mapping
from typing import Any

from nvidia.dali import fn

from shardkit.base.errors import UsageError
from shardkit.loaders.assembly import Assembler, Batch
from shardkit.loaders.dali.branches import branches_of
from shardkit.loaders.dali.decoding import Decoder
from shardkit.loaders.dali.graph import ImageBranch
from shardkit.loaders.dali.nodes import Graph, Nodes, draws_for, through_graph
from shardkit.loaders.dali.outputs import from_dali
from shardkit.loaders.dali.running import Feed, Prepared
from shardkit.loaders.dali.staging import Staging
from shardkit.loaders.torch.tensors import to_tensors
from shardkit.order import Step


class Plan:
    """The branches for an assembler's columns, followed by the user's `graph` if there is one."""

    def __init__(
        self,
        assembler: Assembler,
        graph: Graph | None,
        threads: int,
        decoder_options: Mapping[str, Any],
    ) -> None:
        self.branches, self._graph = branches_of(assembler), graph
        if graph and not self.branches:
            raise UsageError(
                "graph would get no nodes, since no field goes through DALI; none does with a "
                "sample_transform or after a Python function, so use batch_transform"
            )
        for member in assembler.arrangement.members:
            branch = self.branches.get(member.name)
            if isinstance(branch, ImageBranch):
                stats = assembler.source.stats.get(member.source, {})
                decoder = Decoder(stats, threads, decoder_options)
                self.branches[member.name] = dataclasses.replace(branch, decoder=decoder)
        self._outputs: list[str] = []

    def define(self, feed: Feed, on_gpu: bool) -> dict[str, Any]:
        """Add the graph to the current pipeline, and return its output nodes by name."""
        count = sum(branch.input_count for branch in self.branches.values())
        if self._graph:
            count += 1
        inputs = iter(fn.external_source(source=feed, num_outputs=count, batch=True, no_copy=True))
        nodes = {
            name: branch.node(list(itertools.islice(inputs, branch.input_count)), on_gpu)
            for name, branch in self.branches.items()
        }
        if self._graph:
            draws = next(inputs)
            # DALI warns of an unused input, and with none in use it would never see an epoch end.
            fn.copy(draws, preserve=True)
            returned = through_graph(self._graph, Nodes(nodes, draws), on_gpu)
            for name, branch in self.branches.items():
                is_changed = returned.get(name, nodes[name]) is not nodes[name]
                if is_changed and isinstance(branch, ImageBranch):  # It may have been resized.
                    self.branches[name] = dataclasses.replace(branch, stacks=True)
            nodes |= returned
        self._outputs = list(nodes)
        return nodes

    def prepare(self, staging: Staging, batch: Batch) -> tuple[Batch, list[Any]]:
        """The part of a batch that stays out of the graph, and the branches' inputs."""
        inputs: list[Any] = []
        for name, branch in self.branches.items():
            inputs += map(staging.staged, branch.inputs(batch[name]))
            batch[name] = None
        return {name: to_tensors(value) for name, value in batch.items()}, inputs

    def complete(self, staging: Staging, step: Step, made: tuple[Batch, list[Any]]) -> Prepared:
        """What `prepare` has made, with the input that only the step can give."""
        batch, inputs = made
        if self._graph:
            inputs = [*inputs, staging.staged(draws_for(step))]
        return Prepared(step, batch, inputs)

    def columns(self, outputs: Any) -> Batch:
        """The outputs of one run as columns of tensors."""
        columns = {}
        for name, output in zip(self._outputs, outputs, strict=True):
            branch = self.branches.get(name)
            columns[name] = branch.tensors(output) if branch else from_dali(output, stacked=True)
        return columns
