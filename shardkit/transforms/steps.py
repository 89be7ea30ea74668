"""A field's list of transforms: what it may hold, its random streams, and which steps fold."""

import copy
import dataclasses
import functools
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from shardkit.base.errors import UsageError
from shardkit.base.randomness import Indices, Keys, make_key
from shardkit.core import layout
from shardkit.core.fields import Array, Field, Image
from shardkit.pixels.resample import Interpolation
from shardkit.transforms.geometric import Geometric
from shardkit.transforms.geometry import Geometry
from shardkit.transforms.normalize import Normalize
from shardkit.transforms.torchvision import Torchvision


@dataclass(frozen=True)
class Seeded:
    """Your own random transform, `function(value, rng)`, made repeatable like the built-in ones."""

    function: Callable[[Any, np.random.Generator], Any]


Transform = Geometric | Normalize | Seeded | Torchvision | Callable[[Any], Any]
Salted = tuple[Any, Keys]
"""A step, and the salt that gives it a random stream of its own."""
Run = list[Salted]
"""Steps that are applied as one: a function alone, or some geometric steps."""


class Steps:
    """A list of transforms, checked and grouped into runs."""

    def __init__(self, transforms: Sequence[Transform]) -> None:
        steps = list(transforms)
        self.normalize = steps[-1] if steps and isinstance(steps[-1], Normalize) else None
        if self.normalize:
            steps.pop()
        for step in steps:
            _require_transform(step)
        self.runs = _foldable_runs(_with_salts(steps))
        for step in self.functions:
            if self.normalize and isinstance(step, Torchvision) and step.normalizes:
                raise UsageError(f"{step} normalises already; leave out the Normalize after it")

    def only_geometric(self, by_nearest: bool = False) -> "Steps":
        """The same crops, resizes, flips and turns, in the same runs, with nothing else."""
        steps = copy.copy(self)
        steps.runs = [run for run in self.runs if is_geometric(run)]
        if by_nearest:
            steps.runs = [[(_by_nearest(step), salt) for step, salt in run] for run in steps.runs]
        steps.normalize = None
        return steps

    @property
    def salted(self) -> list[Salted]:
        """All the steps but `Normalize`."""
        return [salted for run in self.runs for salted in run]

    @property
    def functions(self) -> list[Any]:
        """The steps that are not shardkit's own."""
        return [run[0][0] for run in self.runs if not is_geometric(run)]

    @property
    def has_functions(self) -> bool:
        """Whether there are any."""
        return not all(map(is_geometric, self.runs))

    @property
    def has_geometry(self) -> bool:
        """Whether any step is a crop, resize, flip or turn."""
        return any(map(is_geometric, self.runs))

    @property
    def starts_with_geometry(self) -> bool:
        """Whether the first step is."""
        return bool(self.runs) and is_geometric(self.runs[0])

    @property
    def is_one_cut(self) -> bool:
        """Whether the steps fold into one crop, resize, flip, turn and padding for each sample."""
        return len(self.runs) <= 1 and not self.has_functions

    @property
    def ends_in_torchvision(self) -> bool:
        """Whether the last function is a `Torchvision`, whose floats lie in [0, 1]."""
        return self.has_functions and isinstance(self.functions[-1], Torchvision)

    @property
    def fill_names(self) -> set[str]:
        """The fields for which the steps give a `fill` by name."""
        fills = [getattr(step, "fill", 0) for step, _ in self.salted if isinstance(step, Geometric)]
        return {name for fill in fills if isinstance(fill, Mapping) for name in fill}

    @property
    def interpolation(self) -> Interpolation:
        """The filter of the first resize."""
        resizes = [step for step, _ in self.salted if getattr(step, "resizes", False)]
        filter_name: Interpolation = resizes[0].interpolation if resizes else "bilinear"
        return filter_name

    def require_suit(self, field: Field) -> None:
        """Raise unless the geometric steps can act on a field."""
        geometric = [step for step, _ in self.salted if isinstance(step, Geometric)]
        has_planes = isinstance(field, Array) and len(field.shape) >= 2
        if geometric and not (has_planes or isinstance(field, Image)):
            raise UsageError(
                f"{geometric[0]} needs an Image, or an Array of two or more dimensions"
            )
        if geometric and layout.seems_channels_last(field):
            raise UsageError(
                f"{geometric[0]} acts on the last two axes of {field}; if the last one holds "
                "channels, declare dims=('y', 'x', 'channel'), and otherwise declare any other dims"
            )

    def output_size(self, size: layout.Size | None) -> layout.Size | None:
        """The height and width after the geometric steps, if known, given those before."""
        for step, _ in self.salted:
            if isinstance(step, Geometric):
                size = step.output_size(size)
        return size

    def geometry(self, run: int, geometry: Geometry, keys: Keys) -> Geometry:
        """A new geometry with one run's steps added, if they are geometric."""
        if self.runs and is_geometric(self.runs[run]):
            for step, salt in self.runs[run]:
                step.apply(geometry, keys ^ salt)
        return geometry

    def geometries(
        self, sizes: Indices, keys: Keys, grid: Indices | None, is_traced: bool = False
    ) -> list[Geometry]:
        """The geometry of each run, for samples whose size no function changes."""
        found = []
        for run in range(max(len(self.runs), 1)):
            geometry = self.geometry(run, Geometry(sizes, grid, is_traced), keys)
            found.append(geometry)
            if grid is not None:
                grid = geometry.grid_after
            sizes = geometry.shape
        return found


def is_geometric(run: Run) -> bool:
    """Whether a run is of geometric steps, and not a function."""
    return isinstance(run[0][0], Geometric)


def _by_nearest(step: Any) -> Any:
    return dataclasses.replace(step, interpolation="nearest") if step.resizes else step


def _require_transform(step: object) -> None:
    if isinstance(step, Normalize):
        raise UsageError("Normalize must be the last transform of its list")
    if _is_from_dali(step):
        raise UsageError(
            f"{getattr(step, '__name__', step)} is a DALI operator, which acts on a graph's nodes "
            "and not on values; call it in DaliLoader(graph=function), as in "
            "graph=lambda nodes: {'image': fn.flip(nodes['image'])}"
        )
    is_transform = isinstance(step, Geometric | Seeded | Torchvision) or callable(step)
    if isinstance(step, type) or not is_transform:
        raise UsageError(f"{step!r} is not a transform; give an instance, or a function")


def _is_from_dali(step: object) -> bool:
    """Whether a step is an operator or a node of DALI's, which is told without importing DALI."""
    if isinstance(step, Seeded):
        return _is_from_dali(step.function)
    if isinstance(step, functools.partial):
        return _is_from_dali(step.func)
    return str(getattr(step, "__module__", "")).startswith("nvidia.dali.")


def _with_salts(steps: Sequence[Transform]) -> list[Salted]:
    """Give each step its own random stream, which is the same in every field's list.

    The salt is the name of the step's class and its number among its kind. Seeded runs rely on it.
    """
    seen: Counter[str] = Counter()
    salted = []
    for step in steps:
        kind = type(step).__name__
        seen[kind] += 1
        salted.append((step, make_key(kind, seen[kind])))
    return salted


def _foldable_runs(steps: Sequence[Salted]) -> list[Run]:
    runs: list[Run] = []
    for salted in steps:
        if runs and _can_fold([*runs[-1], salted]):
            runs[-1].append(salted)
        else:
            runs.append([salted])
    return runs


def _can_fold(run: Run) -> bool:
    """Whether a run that can be applied as one still can with its last step."""
    if not all(isinstance(step, Geometric) for step, _ in run):
        return False
    *earlier, last = (step for step, _ in run)
    if any(step.pads for step in earlier):
        return bool(last.only_mirrors)
    # Of two resizes, the first loses detail.
    return not (last.resizes and any(step.resizes for step in earlier))
