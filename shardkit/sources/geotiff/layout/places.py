"""From files to places: the stacks of each scene, and what their paths say about it."""

from collections.abc import Sequence
from dataclasses import dataclass

from shardkit.sources.geotiff.layout.stacks import Stack


@dataclass(frozen=True)
class Place:
    """The files of one scene, and what their paths say about it."""

    name: str
    stacks: Sequence[Stack]

    def __str__(self) -> str:
        return str(self.stacks[0])


def plain_places(stacks: Sequence[Stack]) -> list[Place]:
    """A place for each stack."""
    return [Place(stack.name, [stack]) for stack in stacks]
