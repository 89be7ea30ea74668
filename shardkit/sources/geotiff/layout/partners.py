"""Finding each scene's labels, or its part of a layer: by name, or by footprint."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from shardkit.base.errors import DataError
from shardkit.base.units import plural
from shardkit.sources.geotiff.grid import Grid
from shardkit.sources.geotiff.layout.footprints import Footprints, first_rivals
from shardkit.sources.geotiff.layout.names import Named, Pairs, by_name, without_strangers
from shardkit.sources.geotiff.layout.places import Place
from shardkit.sources.geotiff.layout.stacks import Stack

PAIRINGS = ("name", "footprint")


class Partners:
    """The stacks of one field, such as the labels, that go with each scene.

    Unless `pair_by` says otherwise, one georeferenced stack serves all the scenes, and several
    are paired by name. Only if no name fits are they found by their footprints.
    """

    def __init__(
        self, places: Sequence[Place], stacks: Sequence[Stack], field: str, pair_by: str | None
    ) -> None:
        self._places, self._stacks = places, stacks
        self._noun, self._option = f"{field} file", f"--pair-by {field}=footprint"
        self._is_single = len(stacks) == 1 and (_grid(stacks[0]).is_placed or len(places) == 1)
        self._is_single &= pair_by is None
        self._takes_any = self._by_footprint = pair_by == "footprint"
        self._rivals: dict[tuple[int, ...], tuple[int, int] | None] = {}
        ours = [Named.of(place.name, place.stacks[0].first) for place in places]
        theirs = [Named.of(stack.name, stack.first) for stack in stacks]
        found = [[0]] * len(places) if self._is_single else by_name(ours, theirs)
        if pair_by is None and not self._is_single:
            self._by_footprint = self._names_say_nothing(found)
        if self._by_footprint:
            found = self._by_ground()
        is_given_itself = self._is_single and "/" not in stacks[0].name
        if not (self._takes_any or is_given_itself):
            found = without_strangers(ours, theirs, found)
        self._found = found

    def _names_say_nothing(self, found: Pairs) -> bool:
        """Whether no pair of names shares any ground, though all the files have coordinates."""
        scenes = [_grid(place.stacks[0]) for place in self._places]
        grids = [_grid(stack) for stack in self._stacks]
        if not all(grid.is_placed for grid in (*scenes, *grids)):
            return False
        pairs = zip(scenes, found, strict=True)
        return not any(scene.meets(grids[n]) for scene, numbers in pairs for n in numbers)

    def _by_ground(self) -> Pairs:
        for stack in (*(place.stacks[0] for place in self._places), *self._stacks):
            if not _grid(stack).is_placed:
                raise DataError(f"{stack} has no coordinates, and so no footprint; pair by name")
        footprints = Footprints([_grid(stack) for stack in self._stacks])
        return [footprints.under(_grid(place.stacks[0])) for place in self._places]

    def of(self, number: int) -> list[Stack]:
        """The stacks of a scene. Raises if it has none, or if it is in doubt which are meant."""
        place, numbers = self._places[number], self._found[number]
        found = [self._stacks[each] for each in numbers]
        if not found and self._takes_any:
            raise DataError(f"{place} has no {self._noun} on its ground; add one")
        if not found:
            remedy = f", or to take any that lies on its ground, pass {self._option}"
            has_ground = _grid(place.stacks[0]).is_placed and _grid(self._stacks[0]).is_placed
            remedy = remedy if has_ground else ""
            raise DataError(f"{place} has no {self._noun} of its own; add one{remedy}")
        if len(found) > 1 and not self._by_footprint:
            raise DataError(f"{place} fits both {found[0]} and {found[1]}; rename or remove one")
        rivals = None if self._takes_any else self._rivals_among(numbers)
        if rivals:
            raise DataError(
                f"{place} lies on both {found[rivals[0]]} and {found[rivals[1]]}, which may be of "
                "two dates; give only one, or to take each pixel from the first that has it, "
                f"pass {self._option}"
            )
        return found

    def _rivals_among(self, numbers: Sequence[int]) -> tuple[int, int] | None:
        key = tuple(numbers)
        if key not in self._rivals:
            self._rivals[key] = first_rivals([_grid(self._stacks[each]) for each in numbers])
        return self._rivals[key]

    def notes(self) -> Iterator[str]:
        """What was paired with what, and what was left over."""
        scenes_of = defaultdict(list)
        for place, numbers in zip(self._places, self._found, strict=True):
            for number in numbers:
                scenes_of[number].append(place)
        unused = [stack for number, stack in enumerate(self._stacks) if number not in scenes_of]
        if unused:
            yield f"No scene goes with {plural(len(unused), self._noun)}, such as {unused[0]}"
        if not scenes_of or self._is_single:
            return
        first, how = min(scenes_of), "footprint" if self._by_footprint else "name"
        yield (
            f"Paired {plural(len(scenes_of), self._noun)} with the scenes by {how}, such as "
            f"{self._stacks[first]} with {scenes_of[first][0].name}"
        )
        shared = [number for number, places in scenes_of.items() if len(places) > 1]
        if shared and not self._by_footprint:
            one, other, *_ = scenes_of[shared[0]]
            yield (
                f"Several scenes share {plural(len(shared), self._noun)}, as {one.name} and "
                f"{other.name} do {self._stacks[shared[0]]}"
            )


def _grid(stack: Stack) -> Grid:
    return stack.finest.grid
