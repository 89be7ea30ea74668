"""The named nodes that a user's `graph` function takes and returns."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray
from nvidia.dali.data_node import DataNode

from shardkit.base.errors import UsageError
from shardkit.base.randomness import make_key, uniform
from shardkit.core.schema import KEY, VALID
from shardkit.order import Step

_SALT = make_key("graph")
_MOST_DRAWS = 64


class Nodes(dict[str, Any]):
    """The node of each field in DaliLoader's graph, after its transforms."""

    def __init__(self, nodes: Mapping[str, Any], draws: Any) -> None:
        super().__init__(nodes)
        self._draws, self._drawn = draws, 0

    def __missing__(self, name: str) -> Any:
        raise _NoNodeError(
            f"graph asks for {name!r}, and the nodes are {', '.join(self) or 'none'}. Text, bytes, "
            "nullable fields and what is made by a Python function or a sample_transform stay "
            "outside DALI, as does an image with padding, a quarter turn or two resizes; "
            "use batch_transform for those"
        )

    def uniform(self, low: float = 0.0, high: float = 1.0) -> Any:
        """A CPU node with a new random float32 for each sample, from `low` up to `high`.

        Like a transform's draws, and unlike `fn.random`'s, it is the same after resuming and for
        any batch size and number of ranks.
        """
        if self._drawn == _MOST_DRAWS:
            raise UsageError(
                f"a graph can call uniform {_MOST_DRAWS} times; use fn.random for more"
            )
        self._drawn += 1
        return low + (high - low) * self._draws[self._drawn - 1]


class _NoNodeError(UsageError, KeyError):
    __str__ = UsageError.__str__  # KeyError's would put the message in quotes.


Graph = Callable[[Nodes], Mapping[str, Any]]


def draws_for(step: Step) -> NDArray[np.float32]:
    """The input behind `Nodes.uniform`, with a row for each sample."""
    draws = uniform(step.keys ^ _SALT, _MOST_DRAWS).astype(np.float32)
    return np.minimum(draws, np.nextafter(np.float32(1), np.float32(0)))


def through_graph(graph: Graph, nodes: Nodes, on_gpu: bool) -> dict[str, Any]:
    """The nodes that a user's function returns, on the loader's device."""
    returned = graph(nodes)
    if not isinstance(returned, Mapping):
        raise UsageError(
            f"graph returned {type(returned).__name__}; return a dict of names and nodes, "
            "as in {'image': fn.flip(nodes['image'])}"
        )
    for name, node in returned.items():
        if name in (KEY, VALID):
            raise UsageError(f"graph returned {name!r}, which the loader sets; use another name")
        if not isinstance(node, DataNode):
            raise UsageError(
                f"graph returned {type(node).__name__} for {name!r}; "
                "give one node, as an operator of nvidia.dali.fn returns"
            )
    return {name: node.gpu() if on_gpu else node for name, node in returned.items()}
