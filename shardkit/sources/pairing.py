"""Finding each scene's or image's partner, such as its mask, by name."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

_WORDS = re.compile(r"[^\W_]+")
_LETTERS_OR_DIGITS = re.compile(r"\d+|[^\W\d_]+")

_Keys = list[tuple[str, ...]]


def pair_by_name(scenes: Sequence[str], labels: Sequence[str]) -> list[list[int]]:
    """For each scene, the numbers of the labels whose names fit its name.

    Names are compared in several ways, from strict to loose. The first way that gives the most
    scenes exactly one label is used for all of them.
    """
    best: list[list[int]] = [[] for _ in scenes]
    for scene_keys, label_keys in _readings(scenes, labels):
        by_key = defaultdict(list)
        for number, key in enumerate(label_keys):
            by_key[key].append(number)
        found = [by_key[key] if key else [] for key in scene_keys]
        best = max(best, found, key=_score)
        if all(len(fitting) == 1 for fitting in best):
            break
    return best


def _score(found: list[list[int]]) -> tuple[int, int]:
    """How many scenes have exactly one label, and how many have any."""
    counts = [len(fitting) for fitting in found]
    return counts.count(1), len(counts) - counts.count(0)


def _readings(scenes: Sequence[str], labels: Sequence[str]) -> Iterator[tuple[_Keys, _Keys]]:
    """The keys to compare the two sides by: whole names first, and then ever looser ones."""
    for pattern in (_WORDS, _LETTERS_OR_DIGITS):
        for with_folders in (True, False):
            ours, theirs = (
                _keys(scenes, pattern, with_folders),
                _keys(labels, pattern, with_folders),
            )
            yield ours, theirs
            ours, theirs = _without_marks(ours, theirs), _without_marks(theirs, ours)
            yield ours, theirs
            yield _without_repeats(ours), _without_repeats(theirs)


def _keys(names: Sequence[str], word: re.Pattern[str], with_folders: bool) -> _Keys:
    if not with_folders:
        names = [name.rpartition("/")[2] for name in names]
    return [tuple(word.findall(name)) for name in names]


def _without_marks(keys: _Keys, others: _Keys) -> _Keys:
    """Drop the words, such as "S2" or "label", that all of one side have and none of the other."""
    marks = set(keys[0]).intersection(*keys).difference(*others)
    # A number that the other side lacks tells which scene it is, not which side.
    marks = {word for word in marks if not word.isdigit()}
    return [tuple(word for word in key if word not in marks) for key in keys]


def _without_repeats(keys: _Keys) -> _Keys:
    """Drop a word that came before, as "buildings" does in SpaceNet's labels. Numbers stay."""
    return [
        tuple(word for at, word in enumerate(key) if not (word.isalpha() and word in key[:at]))
        for key in keys
    ]
