"""What an append changes: the samples that are new, and the stored ones that it replaces."""

import dataclasses
import functools
from collections import Counter
from dataclasses import dataclass, field

import numpy as np

from shardkit.base.errors import DataError
from shardkit.base.memory import is_samples_fault
from shardkit.base.messages import quoted
from shardkit.base.randomness import Indices
from shardkit.base.units import plural
from shardkit.core.attrs import Attrs, label_fields
from shardkit.core.key_hashes import ABSENT, packed, unpacked
from shardkit.core.source import Omitted, Source
from shardkit.execution.workers import Report
from shardkit.operations.comparing import NO_PARTNER, Mismatch, Pairing
from shardkit.operations.convert.appending.fitting import Fitted
from shardkit.operations.convert.appending.matching import Link, Matching
from shardkit.operations.convert.appending.sides import Held, Offer
from shardkit.operations.convert.ledger import Entry
from shardkit.operations.convert.options import Options

_SCREENED_AT_ONCE = 256


@dataclass
class Review:
    """How the stored samples of one split compare with those that are offered for their keys."""

    is_same: Indices
    """For each stored sample, whether the offered one is known to be equal."""
    replaced: list[int] = field(default_factory=list)
    outdated: int = 0
    """Offered samples that are provisional, where the dataset has final ones."""
    skipped: list[str] = field(default_factory=list)
    trusted: list[Entry] = field(default_factory=list)
    """The ledger's entries whose inputs are as they were."""
    entries: list[Entry] = field(default_factory=list)
    """The ledger's entries from now on, for the shards as they stand."""


def review(
    split: Held, matching: Matching, attrs: Attrs, options: Options, may_replace: bool
) -> Review:
    """Compare what the ledger does not show to be unchanged. Raises for a conflict."""
    links = matching.links[split.name]
    found = Review(np.zeros(len(split.keys), bool))
    classes = links[0].offer.recipe.classes if links else ""
    found.trusted = [
        entry
        for entry in split.entries
        if entry.state and entry.state == matching.state_of(split, unpacked(entry.keys))
    ]
    trusted = {entry.shard: entry for entry in found.trusted}
    is_trusted, has_same_classes = np.zeros((2, len(split.keys)), bool)
    states = {}
    for number, shard in enumerate(split.manifest.shards):
        rows = split.rows_of(number)
        if shard.checksum in trusted:
            is_trusted[rows] = True
            has_same_classes[rows] = trusted[shard.checksum].classes == classes
        else:  # Before the comparison, so that a file that changes meanwhile is not trusted later.
            states[number] = matching.state_of(split, split.keys[rows])

    conflicts: list[Mismatch] = []
    for link in links:
        found.is_same[link.rows] = True
        for mismatch in _mismatches(split, link, attrs, is_trusted, has_same_classes, options):
            found.is_same[mismatch.row] = False
            if not _resolves_itself(mismatch, split, link, found, options):
                conflicts.append(mismatch)
    if conflicts and not may_replace:
        raise _conflict(split, conflicts)
    found.replaced = sorted([*found.replaced, *(mismatch.row for mismatch in conflicts)])
    found.entries = _entries(split, found, states, classes)
    return found


def _mismatches(
    split: Held,
    link: Link,
    attrs: Attrs,
    is_trusted: Indices,
    has_same_classes: Indices,
    options: Options,
) -> list[Mismatch]:
    """Of trusted samples only the labels are compared, and only if the classes have changed."""
    partners = np.full(len(split.keys), NO_PARTNER)
    partners[link.rows] = link.places
    schema = split.manifest.schema
    pairing = Pairing(split.data, Fitted(link.offer.candidates, schema, attrs), partners)
    untrusted = link.rows[~is_trusted[link.rows]]
    relabelled = link.rows[(is_trusted & ~has_same_classes)[link.rows]]
    run = functools.partial(options.run, "", 0)
    by_shard = [
        *pairing.mismatches(run, rows=untrusted),
        *pairing.mismatches(run, rows=relabelled, names=sorted(label_fields(schema))),
    ]
    return [mismatch for mismatches in by_shard for mismatch in mismatches]


def _resolves_itself(
    mismatch: Mismatch, split: Held, link: Link, found: Review, options: Options
) -> bool:
    """Deal with a mismatch that needs no decision of the user's, and tell whether this is one."""
    error = mismatch.source_error
    if isinstance(error, Omitted):
        return True
    if error is not None:
        if options.on_error == "fail":
            raise DataError(f"{error}\nTo keep the stored sample and go on, pass --on-error skip.")
        found.skipped.append(str(error))
        return True
    place = link.places[np.searchsorted(link.rows, mismatch.row)]
    stored_is_final = not split.is_provisional[mismatch.row]
    offered_is_final = not link.offer.is_provisional[place]
    if stored_is_final and offered_is_final:
        return False
    if stored_is_final:
        found.outdated += 1
    else:  # Even by a provisional one, such as a sum of which some hours are now final.
        found.replaced.append(mismatch.row)
    return True


def _conflict(split: Held, conflicts: list[Mismatch]) -> DataError:
    first = conflicts[0]
    remedy = "to store the new content in its place, pass --replace"
    if split.is_numbered:
        remedy = (
            "these keys are only places in a list, so give the earlier inputs too, before the new "
            f"ones, or give each sample a '__key__'; or {remedy}"
        )
    return DataError(
        f"{split.folder} already has {plural(len(conflicts), 'key')} with other content, such as "
        f"{quoted(first.key or '')} ({first.cause}); nothing was appended. "
        f"{remedy[0].upper()}{remedy[1:]}"
    )


def _entries(split: Held, found: Review, states: dict[int, str], classes: str) -> list[Entry]:
    """An entry for each shard: a new one where all its samples were found equal."""
    entries = [entry for entry in split.entries if entry.shard is None]
    for number, shard in enumerate(split.manifest.shards):
        rows, entry = split.rows_of(number), split.entry_of(number)
        is_confirmed = found.is_same[rows].all()
        if entry is None or (is_confirmed and number in states):
            state = states[number] if is_confirmed else ""
            entry = Entry(shard.checksum, packed(split.keys[rows]), state, classes)
        entries.append(dataclasses.replace(entry, classes=classes) if is_confirmed else entry)
    return entries


@dataclass(frozen=True)
class Arrivals:
    """The candidates of an offer that the dataset lacks."""

    places: Indices
    omitted: Counter[str] = field(default_factory=Counter)
    """How many more there are that the source's own filters leave out, by reason."""
    entries: list[Entry] = field(default_factory=list)
    """The ledger's entries for those that had to be read to find that out."""

    @classmethod
    def none(cls) -> "Arrivals":
        """The arrivals of a split for which nothing is offered."""
        return cls(np.empty(0, np.int64))


def screened(offer: Offer, unmatched: Indices, trusted: list[Entry], options: Options) -> Arrivals:
    """The arrivals without the candidates that are omitted, as they were in earlier conversions.

    Left in, those would take up most of the room in the new shards.
    """
    is_waiting = np.zeros(len(offer.keys), bool)
    is_waiting[unmatched] = True
    omitted = Counter[str]()
    for entry in trusted:
        for reason, rows in entry.omitted_at.items():
            places = offer.index.find(unpacked(entry.keys)[rows])
            places = places[places != ABSENT]
            omitted[reason] += int(is_waiting[places].sum())
            is_waiting[places] = False

    unread = np.flatnonzero(is_waiting)
    runs = [unread[at : at + _SCREENED_AT_ONCE] for at in range(0, len(unread), _SCREENED_AT_ONCE)]
    states = [offer.recipe.state_at(offer.candidates, run) for run in runs]
    work = functools.partial(_omitted_among, offer.candidates)
    by_run = options.run(f"Filtering {offer.name}", len(unread), work, runs)
    entries = []
    for run, state, omitted_at in zip(runs, states, by_run, strict=True):
        if omitted_at:
            keys = packed(offer.keys[run])
            entries.append(Entry(None, keys, state, offer.recipe.classes, [], omitted_at))
        for reason, rows in omitted_at.items():
            omitted[reason] += len(rows)
            is_waiting[run[rows]] = False
    return Arrivals(np.flatnonzero(is_waiting), +omitted, entries)


def _omitted_among(candidates: Source, indices: Indices, report: Report) -> dict[str, list[int]]:
    omitted_at: dict[str, list[int]] = {}
    for row, one in enumerate(indices[:, None]):
        try:
            candidates.read_measured(one)
        except Omitted as reason:
            omitted_at.setdefault(str(reason), []).append(row)
        except Exception as error:
            if not is_samples_fault(error):  # The worker that writes the sample reports the rest.
                raise
        report(1, 0)
    return omitted_at
