"""Finding each scene's labels."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from shardkit.base.errors import DataError
from shardkit.base.units import plural
from shardkit.sources.geotiff.grid import Grid
from shardkit.sources.geotiff.layout.names import by_name, without_strangers
from shardkit.sources.geotiff.layout.places import Place
from shardkit.sources.geotiff.layout.stacks import Stack


class Partners:
    """The stacks of one field, such as the labels, that go with each scene.

    One georeferenced stack serves all the scenes, and several are paired by name.
    """

    def __init__(self, places: Sequence[Place], stacks: Sequence[Stack], field: str) -> None:
        self._places, self._stacks, self._noun = places, stacks, f"{field} file"
        self._is_single = len(stacks) == 1 and (_grid(stacks[0]).is_placed or len(places) == 1)
        found = [[0]] * len(places) if self._is_single else by_name(places, stacks)
        is_given_itself = self._is_single and "/" not in stacks[0].name
        self._found = found if is_given_itself else without_strangers(places, stacks, found)

    def of(self, number: int) -> list[Stack]:
        """The stacks of a scene. Raises if it has none, or if it is in doubt which are meant."""
        place, numbers = self._places[number], self._found[number]
        found = [self._stacks[each] for each in numbers]
        if not found:
            raise DataError(f"{place} has no {self._noun} of its name; add one")
        if len(found) > 1:
            raise DataError(f"{place} fits both {found[0]} and {found[1]}; rename or remove one")
        return found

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
        first = min(scenes_of)
        yield (
            f"Paired {plural(len(scenes_of), self._noun)} with the scenes by name, such as "
            f"{self._stacks[first]} with {scenes_of[first][0].name}"
        )
        shared = [number for number, places in scenes_of.items() if len(places) > 1]
        if shared:
            one, other, *_ = scenes_of[shared[0]]
            yield (
                f"Several scenes share {plural(len(shared), self._noun)}, as {one.name} and "
                f"{other.name} do {self._stacks[shared[0]]}"
            )


def _grid(stack: Stack) -> Grid:
    return stack.finest.grid
