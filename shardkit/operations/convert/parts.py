"""A job array: parts that each write a share of the shards, with no coordinator and no lock.

Every part makes the same plan, and leaves shards and receipts just as a killed run would. So the
run that commits only has to resume. A file named after the plan keeps out runs that have another.
"""

import itertools
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from shardkit.base.errors import StorageError, UsageError
from shardkit.base.units import format_size, plural, whole_number
from shardkit.core.source import digest
from shardkit.operations.convert.job import ShardResult
from shardkit.operations.convert.output import ARRAY_SUFFIX, Output, names_in, require_unclaimed
from shardkit.operations.convert.work import Tasks, Work
from shardkit.storage.paths import STAGING_NAME, Location
from shardkit.storage.writing import make_folder, write_atomically


@dataclass(frozen=True)
class Part:
    """One of the `count` parts of a job array, numbered from 0."""

    number: int
    count: int

    @classmethod
    def checked(cls, given: tuple[int, int]) -> "Part":
        """The part that `convert`'s argument names."""
        if not isinstance(given, tuple | list) or len(given) != 2:
            raise UsageError(f"part is a number and a count, such as (3, 16), not {given!r}")
        part = cls(whole_number("part", given[0], 0), whole_number("the count of parts", given[1]))
        if part.number >= part.count:
            raise UsageError(
                f"there is no part {part}: parts are numbered from 0 to {part.count - 1}"
            )
        return part

    def __str__(self) -> str:
        return f"{self.number}/{self.count}"

    def share_of(self, works: Mapping[str, Work]) -> dict[str, Tasks]:
        """This part's tasks by split. They are dealt in turn, across all the splits."""
        turns = itertools.cycle(range(self.count))
        return {
            name: [task for task in works[name].tasks if next(turns) == self.number]
            for name in sorted(works)
        }


@dataclass(frozen=True)
class Share:
    """What `convert(part=...)` returns: the shards of one part. `str()` gives a short summary."""

    path: Location
    part: Part
    planned: int
    """The shards of all the parts together. It is 0 if the dataset is finished."""
    shards: int
    shards_kept: int
    samples: int
    bytes: int
    seconds: float

    def to_json(self) -> dict[str, Any]:
        """The summary, as `--json` prints it."""
        return vars(self) | {"path": str(self.path), "part": [self.part.number, self.part.count]}

    def __str__(self) -> str:
        if not self.planned:
            return f"Nothing to do for part {self.part}: {self.path} is finished"
        lines = [
            f"Wrote part {self.part} to {self.path}: {self.shards:,} of "
            f"{plural(self.planned, 'shard')}, {plural(self.samples, 'sample')}, "
            f"{format_size(self.bytes)}"
        ]
        if self.shards_kept:
            lines.append(f"  Kept {plural(self.shards_kept, 'shard')} of an earlier run")
        lines.append("  When all parts have ended, run the same command without --part to commit")
        return "\n".join([*lines, f"Done in {self.seconds:.1f} s"])


def write_part(
    part: Part,
    folder: Location,
    works: Mapping[str, Work],
    outputs: Mapping[str, Output],
    look_again: Callable[[], Mapping[str, Output]],
    started: float,
) -> Share:
    """Write one part's share of the works. `look_again` gives the outputs as they are by then."""
    planned = sum(len(task) for work in works.values() for task in work.tasks)
    results: list[ShardResult] = []
    if planned:
        _join_array(folder, works)
        if _manifests_of(look_again()) != _manifests_of(outputs):
            raise _taken_over(folder)
        try:
            for name, tasks in part.share_of(works).items():
                results += works[name].write_shards(outputs[name], tasks)
        except FileNotFoundError as error:
            if (folder / STAGING_NAME / _array_name(works)).exists():
                require_unclaimed(folder)
                raise
            raise _taken_over(folder) from error
    written = [result for result in results if result.shard]
    return Share(
        path=folder,
        part=part,
        planned=planned,
        shards=len(written),
        shards_kept=sum(result.is_kept for result in written),
        samples=sum(result.shard.samples for result in written if result.shard),
        bytes=sum(result.shard.size for result in written if result.shard),
        seconds=time.perf_counter() - started,
    )


def _join_array(folder: Location, works: Mapping[str, Work]) -> None:
    """Announce the plan, and then look for others. Of two that race, at least one is refused.

    A run that commits does the same with its lock: it takes that, and then looks for plans.
    """
    require_same_plan(folder, works)
    require_unclaimed(folder)
    announcement = folder / STAGING_NAME / _array_name(works)
    make_folder(announcement.parent)
    write_atomically(announcement, b"")
    require_same_plan(folder, works)
    require_unclaimed(folder)


def require_same_plan(folder: Location, works: Mapping[str, Work]) -> None:
    """Raise UsageError if parts with another plan have begun in the folder."""
    staging = folder / STAGING_NAME
    announced = {name for name in names_in(staging) if name.endswith(ARRAY_SUFFIX)}
    others = announced - {_array_name(works)} if announced else announced
    if others:
        raise UsageError(
            f"{folder} holds parts that were written from other inputs or options; give every part "
            "and the commit the same command, and the same version of shardkit. To start again, "
            f"wait until no part is running, and delete {staging / min(others)}"
        )


def _array_name(works: Mapping[str, Work]) -> str:
    plans = {
        name: (work.job.identity, work.tasks, work.job.source.fingerprint())
        for name, work in works.items()
    }
    return digest(sorted(plans.items())) + ARRAY_SUFFIX


def _manifests_of(outputs: Mapping[str, Output]) -> dict[str, bytes]:
    return {name: each.finished.to_bytes() for name, each in outputs.items() if each.finished}


def _taken_over(folder: Location) -> StorageError:
    return StorageError(
        f"another run committed or removed {folder} while this part was at work; "
        "to check the result, run the command without --part"
    )
