"""What a source's samples depend on, and what a view or a join of it depends on."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from shardkit.base.randomness import Indices
from shardkit.core.partition import Partition
from shardkit.core.source import InputState, Source, digest
from shardkit.storage.checksums import checksum


@dataclass(frozen=True)
class Dependencies:
    """The two hooks of a `Source` by which saved work is matched with its data.

    Loader states hold fingerprints, so these rules must give the same ones in every release.
    Choosing fields changes neither, so such a view has its parent's dependencies.
    """

    fingerprint: Callable[[], str]
    input_state: Callable[[Indices], InputState]

    @classmethod
    def of(cls, source: Source) -> "Dependencies":
        """A source's dependencies, as its hooks give them."""
        return cls(source.fingerprint, source.input_state)

    def at(self, chosen: Indices) -> "Dependencies":
        """The dependencies of some of the samples."""

        def fingerprint() -> str:
            return digest(self.fingerprint(), checksum(chosen.tobytes()))

        return Dependencies(fingerprint, self.reordered(chosen.__getitem__).input_state)

    def reordered(self, in_parent: Callable[[Indices], Indices]) -> "Dependencies":
        """The dependencies of all the samples, in the order in which they are written."""
        return Dependencies(self.fingerprint, lambda indices: self.input_state(in_parent(indices)))

    def with_unknown_inputs(self) -> "Dependencies":
        """The dependencies of fields that a user's code computes, which may read anything."""
        return Dependencies(self.fingerprint, lambda indices: [*self.input_state(indices), None])

    @classmethod
    def joined(cls, parts: Sequence["Dependencies"], partition: Partition) -> "Dependencies":
        """The dependencies of parts one after another."""

        def fingerprint() -> str:
            filled = [part for part, count in zip(parts, partition.counts, strict=True) if count]
            return digest(*(part.fingerprint() for part in filled))

        def input_state(indices: Indices) -> InputState:
            states: InputState = []
            for number, rows, places in partition.split(indices):
                states += [digest(places.tolist()), *parts[number].input_state(rows)]
            return states

        return cls(fingerprint, input_state)

    @classmethod
    def side_by_side(cls, parts: Sequence["Dependencies"]) -> "Dependencies":
        """The dependencies of parts that hold the same samples."""

        def fingerprint() -> str:
            return digest("merge", *(part.fingerprint() for part in parts))

        def input_state(indices: Indices) -> InputState:
            return [state for part in parts for state in part.input_state(indices)]

        return cls(fingerprint, input_state)
