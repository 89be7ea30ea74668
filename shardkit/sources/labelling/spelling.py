"""Refusing the slips in typed labels that would each make a class of their own."""

import re
import unicodedata
from collections import Counter
from collections.abc import Mapping, Sequence

from shardkit.base.errors import DataError
from shardkit.sources.labelling.cells import NO_VALUE, NOT_FINITE
from shardkit.sources.labelling.classes import WHOLE_NUMBER
from shardkit.sources.labelling.label_column import TableLabels
from shardkit.sources.labelling.table import Table

_NUMBERS = re.compile(r"[-+]?\d[\d.,eE+\- \t;|]*|\[.*\]|\{.*\}", re.ASCII)


class Spelling:
    """The class names of some tables, checked together."""

    def __init__(self, labels: Mapping[Table, TableLabels]) -> None:
        self._labels = labels
        self._uses = Counter(
            name for each in labels.values() for names in each.names_of.values() for name in names
        )

    def check(self) -> list[str]:
        """Raise for a slip. Returns a note if numbers are mixed with names."""
        words = sorted(name for name in self._uses if not WHOLE_NUMBER.fullmatch(name))
        self._refuse_broken_numbers(words)
        self._refuse_near_duplicates(words)
        if not 0 < len(words) < len(self._uses):
            return []
        return [
            f"{self._table_of(words[0]).name} has numbers and also names such as {words[0]!r}, "
            "so all are taken as class names"
        ]

    def _table_of(self, name: str) -> Table:
        return next(table for table, each in self._labels.items() if name in each.first_rows)

    def _fault(self, name: str, cause: str) -> DataError:
        table = self._table_of(name)
        return table.fault(self._labels[table].first_rows[name], cause)

    def _refuse_broken_numbers(self, words: Sequence[str]) -> None:
        """Raise for a name, such as "2.5" or "n/a", that stands where a class number should."""
        word_count, total = sum(self._uses[word] for word in words), self._uses.total()
        is_numeric = word_count < total or all(map(_NUMBERS.fullmatch, words))
        is_mostly_numbers = word_count <= total / 2
        for word in words:
            is_other_number = is_numeric and _NUMBERS.fullmatch(word)
            is_placeholder = is_mostly_numbers and word.lower() in NO_VALUE | NOT_FINITE
            if is_other_number or is_placeholder:
                table = self._table_of(word)
                raise self._fault(
                    word,
                    f"the label {word!r} is not one class number; mend or empty it, or keep the "
                    f"column as it is with {table.as_option(*self._labels[table].columns)}",
                )

    def _refuse_near_duplicates(self, words: Sequence[str]) -> None:
        """Raise for names such as "Cat" and "cat". Single letters may differ only in case."""
        spellings: dict[str, str] = {}
        for word in words:
            if len(word) == 1:
                continue
            other = spellings.setdefault(_folded(word), word)
            if other != word:
                table = self._table_of(other)
                line = self._labels[table].first_rows[other].line
                raise self._fault(
                    word,
                    f"{word!r} and {other!r} ({table.name}, line {line}) may be one class or two; "
                    "spell them alike, or rename one",
                )


def _folded(name: str) -> str:
    """A name without case, invisible characters and final dots, in which people most often slip."""
    visible = "".join(filter(str.isprintable, unicodedata.normalize("NFKC", name)))
    return visible.casefold().rstrip(".")
