"""Making several small batches as one, which shares the interpreter's work among them.

The kernel makes a batch of thumbnails in under a millisecond. The Python around it would then take
a fifth of the time, and all of that with the GIL.
"""

import itertools
import math
from collections import deque
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from shardkit.base.errors import DataError
from shardkit.core.fields import Image, Text
from shardkit.core.schema import KEY
from shardkit.loaders.assembly import Assembler, Draft, row_bytes
from shardkit.order import Step

T = TypeVar("T")

Make = Callable[[Iterator[Step], Callable[[Draft], Any]], Generator[tuple[Step, Any], None, None]]
"""Makes a draft of each step, and gives what a function then makes of the draft."""

_MOST_DECODED_BYTES, _MOST_DELIVERED_BYTES, _MOST_SAMPLES = 4 << 20, 16 << 20, 2048


@dataclass(frozen=True)
class _Group(Step):
    """Consecutive steps as one."""

    members: list[Step]

    @classmethod
    def of(cls, members: list[Step]) -> "_Group":
        return cls(
            np.concatenate([step.indices for step in members]),
            np.concatenate([step.valid for step in members]),
            np.concatenate([step.keys for step in members]),
            members[-1].position,
            members,
        )


def group_size(assembler: Assembler, batch_size: int) -> int:
    """How many batches to make as one: as many as fit a few megabytes, if all sizes are known.

    Only local images of one size qualify, and only if no function of the user's runs on them.
    """
    source, decoded = assembler.source, 0
    for member in assembler.arrangement.members:
        subject = member.pipeline.subject
        if not (subject.field == Image() and subject.size and member.dense):
            return 1
        decoded += 3 * math.prod(subject.size)
    columns = assembler.delivered
    is_bounded = all(
        dense or name == KEY or source.schema.get(name) == Text() for name, dense in columns.items()
    )
    if not decoded or not is_bounded or source.remote_sample_bytes:
        return 1
    delivered = sum(map(row_bytes, columns.values()))
    samples = min(_MOST_DECODED_BYTES // decoded, _MOST_DELIVERED_BYTES // delivered, _MOST_SAMPLES)
    return max(1, samples // batch_size)


def in_groups(
    make: Make, steps: Iterator[Step], finish: Callable[[Draft], T], size: int
) -> Generator[tuple[Step, T], None, None]:
    """What `make(steps, finish)` gives, made `size` steps at a time."""
    under_way: deque[_Group] = deque()

    def groups() -> Iterator[Step]:
        while members := list(itertools.islice(steps, size)):
            under_way.append(_Group.of(members))
            yield under_way[-1]

    def finish_members(whole: Draft) -> list[T]:
        return list(map(finish, _parts(whole)))

    try:
        with closing(make(groups(), finish_members)) as made:
            for _, batches in made:
                yield from zip(under_way.popleft().members, batches, strict=True)
    except DataError:
        # The batches before the failing one are still due, and the error comes again in its turn.
        due = [step for group in under_way for step in group.members]
        yield from make(itertools.chain(due, steps), finish)


def _parts(whole: Draft) -> Iterator[Draft]:
    assert isinstance(whole.step, _Group)
    start = 0
    for step in whole.step.members:
        rows = slice(start, start + len(step.indices))
        yield Draft(step, {name: column[rows] for name, column in whole.columns.items()})
        start = rows.stop
