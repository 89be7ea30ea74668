"""The views that leave samples out, by their keys or by a function. They keep the splits."""

import logging
from collections.abc import Callable, Collection, Iterable, Sequence

import numpy as np
from typing_extensions import override

from shardkit.base.errors import UsageError
from shardkit.base.memory import is_samples_fault
from shardkit.base.messages import quoted
from shardkit.base.units import plural
from shardkit.core.fields import Array, Field, Scalar, Text
from shardkit.core.keys import batches_of, key_examples, keys_in_whole, keys_of, readable_keys
from shardkit.core.schema import KEY, Sample
from shardkit.core.source import Source, sample_error, splits_of
from shardkit.core.views import Subset
from shardkit.core.writing_order import in_order_of

_log = logging.getLogger(__name__)

_BYTES_AT_ONCE = 1 << 24
_USUAL_FILE_BYTES = 1 << 19
_USUAL_SMALL_BYTES = 1 << 10


class Kept(Subset):
    """The samples that a mask keeps, with a note that says how many others there were, and why."""

    def __init__(self, parent: Source, is_kept: Sequence[bool], why: str) -> None:
        super().__init__(parent, np.array(is_kept, bool))
        left_out = len(is_kept) - len(self)
        if left_out:
            self.notes = [*self.notes, f"Left out {plural(left_out, 'sample')} {why}"]
        else:
            self.stats = dict(parent.stats)

    def _with_samples(self, splits: dict[str, "Kept"]) -> dict[str, Source]:
        """The splits that have samples left, since an empty one cannot be converted."""
        emptied = [name for name, split in splits.items() if not len(split)]
        if emptied:
            _log.warning("No sample is left in the split %s", " or ".join(emptied))
        return {name: self._with_own_edits(split) for name, split in splits.items() if len(split)}

    @override
    def for_writing(self, seed: int | None) -> Source:
        return in_order_of(self.parent, self.indices, self, seed)


class Without(Kept):
    """The view that `Source.without` returns."""

    def __init__(
        self, parent: Source, unwanted: Collection[str], keys: Sequence[str | None]
    ) -> None:
        """`keys` are the parent's, as `unwanted` spells them.

        A sample whose key cannot be read stays, for `on_error` to refuse or to skip.
        """
        self._unwanted = frozenset(unwanted)
        super().__init__(parent, [key not in self._unwanted for key in keys], "by key")

    @override
    def _derive_splits(self) -> dict[str, Source]:
        splits = splits_of(self.parent)
        if not splits:
            return {}
        keys = keys_in_whole(keys_of(self.parent), splits)
        return self._with_samples(
            {name: Without(split, self._unwanted, keys[name]) for name, split in splits.items()}
        )


def without(source: Source, unwanted: str | Iterable[str]) -> Source:
    """The source without some keys. Those that it does not have are reported."""
    if not isinstance(unwanted, Iterable):
        raise UsageError(
            f"without() takes keys, not a {type(unwanted).__name__}; "
            "for a file of keys, pass path.read_text().splitlines()"
        )
    listed = [unwanted] if isinstance(unwanted, str) else list(unwanted)
    for key in listed:
        if not isinstance(key, str):
            raise UsageError(f"without() takes keys, and {key!r} is no str; subset() takes indices")
    keys = readable_keys(source)
    view = Without(source, listed, keys)
    present = set(keys)
    absent = [str(key) for key in dict.fromkeys(listed) if key not in present]
    if absent:
        view.notes = [*view.notes, reported_as_absent(absent, keys)]
    return view


def reported_as_absent(absent: Sequence[str], present: Iterable[str | None]) -> str:
    """Warn of keys that were to be left out and that no sample has, and return it as a note."""
    note = f"Did not find {plural(len(absent), 'key')} to leave out, {key_examples(absent)}"
    example = next(filter(None, present), None)
    if example:
        note += f"; the samples' keys look like {quoted(example)}"
    _log.warning("%s", note)
    return note


class Passing(Kept):
    """The view that `Source.filter` returns. The function runs on every sample at once."""

    def __init__(
        self, parent: Source, function: Callable[[Sample], object], fields: Sequence[str]
    ) -> None:
        self._function, self._fields = function, fields
        super().__init__(parent, self._verdicts(parent), "by a filter")

    def _verdicts(self, source: Source) -> list[bool]:
        # A field that a split lacks is None, as it is for `map`.
        absent = dict.fromkeys(self._fields)
        fields = {name: source.schema[name] for name in self._fields if name in source.schema}
        sample_bytes = _USUAL_SMALL_BYTES + sum(map(_usual_bytes, fields.values()))
        verdicts: list[bool] = []
        for columns in batches_of(source, [KEY, *fields], _BYTES_AT_ONCE // sample_bytes + 1):
            for row, key in enumerate(columns[KEY]):
                try:
                    values = {
                        name: each.decode(columns[name][row]) for name, each in fields.items()
                    }
                except Exception as error:
                    if not is_samples_fault(error):
                        raise
                    raise sample_error(source, len(verdicts), error) from error
                verdicts.append(self._verdict({KEY: key, **absent, **values}))
        return verdicts

    def _verdict(self, sample: Sample) -> bool:
        key = sample[KEY]
        try:
            verdict = self._function(sample)
            if verdict is None:
                raise UsageError("the function returned None; it must return True or False")
            return bool(verdict)
        except Exception as error:
            given = ", ".join([KEY, *self._fields])
            error.add_note(f"filter() gave its function {given} of the sample {key!r}")
            raise

    @override
    def _derive_splits(self) -> dict[str, Source]:
        splits = splits_of(self.parent)
        passing = {
            name: Passing(each, self._function, self._fields) for name, each in splits.items()
        }
        make_up_whole = sum(map(len, splits.values())) == len(self.parent)
        in_splits = sum(map(len, passing.values()))
        if make_up_whole and in_splits != len(self):
            raise UsageError(
                f"filter() keeps {plural(len(self), 'sample')} of the whole source and "
                f"{in_splits:,} of its splits: either its function is not deterministic, or it "
                "goes by keys that differ in the splits; filter each of source.splits instead"
            )
        return self._with_samples({**passing})


def passing(
    source: Source, function: Callable[[Sample], object], fields: Sequence[str] | None
) -> Source:
    """The samples for which a function of some fields, by default all, is true."""
    names = list(source.schema) if fields is None else [name for name in fields if name != KEY]
    source.schema.require(names)
    return Passing(source, function, names)


def _usual_bytes(field: Field) -> int:
    if isinstance(field, Scalar | Text):
        return 0
    return (field.nbytes if isinstance(field, Array) else None) or _USUAL_FILE_BYTES
