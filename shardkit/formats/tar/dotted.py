"""Finding samples that are probably several, because their names have dots before the extension.

A key ends at the first dot, so `tile_4.5.jpg` and `tile_4.6.jpg` are the fields `5.jpg` and `6.jpg`
of one sample. Names like `a.left.jpg` and `a.right.jpg` are meant that way.
"""

import itertools
import re
from collections import Counter
from collections.abc import Iterator, Sequence


def merged_members(extensions: Sequence[str], firsts: Sequence[int]) -> Iterator[tuple[int, int]]:
    """For each such sample, the numbers of two members that seem to be of different samples.

    `firsts` holds the number of each sample's first member, and then the number of members.
    """
    is_one_sample = len(firsts) == 2
    doubtful = {
        extension
        for extension, uses in Counter(extensions).items()
        if _seems_part_of_a_name(extension.rpartition(".")[0], uses, is_one_sample)
    }
    if not doubtful:
        return
    for start, end in itertools.pairwise(firsts):
        first_by_type: dict[str, int] = {}
        for number in range(start, end):
            if extensions[number] in doubtful:
                first = first_by_type.setdefault(extensions[number].rpartition(".")[2], number)
                if first != number:
                    yield first, number
                    break


def _seems_part_of_a_name(stem: str, uses: int, is_one_sample: bool) -> bool:
    """Whether what lies between a name's first and last dots is unlike the name of a field."""
    if is_one_sample:
        return bool(re.search(r"\d", stem))
    return stem[:1].isdigit() or (bool(stem) and uses == 1)
