"""From the names that `windows` is given to the planes of each of its fields."""

from collections.abc import Sequence
from dataclasses import dataclass

from shardkit.base.errors import UsageError
from shardkit.core.description import DROPPED_BY_MAP
from shardkit.core.source import Source
from shardkit.series.forcings import COMPUTED_NAMES, Computed, computed_forcings
from shardkit.series.names import resolve_channels
from shardkit.series.selection import data_field

Names = str | Sequence[str] | None


@dataclass(frozen=True)
class ChosenPlanes:
    """What the stacked fields of windows hold."""

    names: dict[str, list[str]]
    """For each field that was asked for, its channels, static arrays and computed forcings."""
    computed: dict[str, Computed]

    @property
    def notes(self) -> list[str]:
        """What the user should know of the computed forcings."""
        described = {name: each.note for name, each in self.computed.items() if each.note}
        return [f"Computed the forcing {name}: {note}" for name, note in described.items()]


def choose_planes(
    source: Source, inputs: Names, targets: Names, forcings: Names, static: Names
) -> ChosenPlanes:
    """The planes for these arguments of `windows`."""
    channels, constants = list(data_field(source).channels or ()), static_planes(source)
    stored = [*channels, *constants]
    names = {
        "inputs": channels if inputs is None else _resolved(source, _listed(inputs), stored),
        "targets": channels if targets is None else _resolved(source, _listed(targets), stored),
    }
    if not all(names.values()):
        raise UsageError("inputs and targets each need at least one channel")
    wanted, computed = computed_forcings(source, _listed(forcings), stored)
    if wanted:
        hint = f"These can be computed: {COMPUTED_NAMES}"
        names["forcings"] = _resolved(source, wanted, [*stored, *computed], hint)
    if _listed(static):
        hint = "Only static fields can be named in static="
        names["static"] = _resolved(source, _listed(static), constants, hint)
    return ChosenPlanes(names, computed)


def static_planes(source: Source) -> list[str]:
    """The names of the static arrays that have the shape of one channel of a frame."""
    shape = data_field(source).shape[1:]
    return [name for name, array in source.static.items() if array.shape == shape]


def _listed(given: Names) -> list[str]:
    if given is None:
        return []
    return [given] if isinstance(given, str) else list(given)


def _resolved(source: Source, wanted: list[str], known: list[str], *hints: str) -> list[str]:
    try:
        return resolve_channels(wanted, known)
    except UsageError as error:
        dropped = [note for note in source.notes or () if note.startswith(DROPPED_BY_MAP)]
        raise UsageError(". ".join([str(error), *hints, *dropped])) from None
