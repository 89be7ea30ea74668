"""Splits, classes and keys from the patterns that state a layout."""

from collections.abc import Collection, Sequence

from shardkit.base.errors import UsageError
from shardkit.sources.labelling.folders import Layout
from shardkit.sources.path_pattern import Matches, Parts, PathPattern


def match_patterns(
    texts: Sequence[str], known: Collection[str], names: Sequence[str], where: str
) -> Matches:
    """The parts of each name by the first pattern that it matches. Each must match some."""
    patterns = [PathPattern(text, known) for text in texts]
    if len({"split" in pattern.names for pattern in patterns}) > 1:
        raise UsageError("some of the patterns have {split} and some do not; give it to all")
    parts: list[Parts | None] = [None] * len(names)
    notes = []
    for pattern in patterns:
        left = [place for place, found in enumerate(parts) if found is None]
        if pattern is not patterns[-1]:  # What it leaves is not passed over yet.
            left = [place for place in left if pattern.match(names[place]) is not None] or left
        matches = pattern.match_all([names[place] for place in left], where)
        notes += matches.notes
        for place, found in zip(left, matches.parts, strict=True):
            parts[place] = found
    return Matches(parts, notes)


def stated_layout(parts: Sequence[Parts]) -> Layout:
    """The layout of files with these parts."""
    splits = [each["split"] for each in parts if "split" in each]
    return Layout(splits, [each.get("label", "") for each in parts])
