"""All that labelling gave a source's files, in the form that the source reads it from."""

import dataclasses
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

from shardkit.base.errors import UsageError
from shardkit.base.randomness import Indices
from shardkit.base.units import plural
from shardkit.core.fields import Field
from shardkit.core.schema import Columns, scatter
from shardkit.sources.labelling.classes import Labelling
from shardkit.sources.labelling.columns import Values
from shardkit.sources.labelling.labelled import Labelled
from shardkit.sources.labelling.request import Found
from shardkit.sources.labelling.sidecars import read_sidecars, sidecar_files
from shardkit.storage import paths


@dataclass(frozen=True)
class Annotations:
    """The label, split, columns and sidecars of each of some files."""

    labelling: Labelling
    splits: list[str]
    """Empty if there are no splits."""
    columns: Mapping[str, Values]
    sidecars: Mapping[str, Values]
    """Their locations. They are read with the samples."""
    origin: str
    notes: Sequence[str]

    @classmethod
    def of(cls, labelled: Labelled, found: Found, suffixes: Sequence[str] = ()) -> "Annotations":
        """The annotations of the files that were kept, which are all that `found` must name."""
        notes = list(labelled.notes)
        sidecars = {suffix: sidecar_files(found, suffix, notes) for suffix in suffixes}
        return cls(
            labelled.labelling, labelled.splits, labelled.columns, sidecars, labelled.origin, notes
        )

    def at(self, places: Indices) -> "Annotations":
        """Those of some of the files."""
        kept = places.tolist()
        return dataclasses.replace(
            self,
            labelling=self.labelling.at(places),
            splits=[self.splits[place] for place in kept] if self.splits else [],
            columns={name: values.at(kept) for name, values in self.columns.items()},
            sidecars={name: files.at(kept) for name, files in self.sidecars.items()},
        )

    def sidecar_files(self) -> list[str]:
        """The locations of all the sidecars."""
        return [file for files in self.sidecars.values() for file in files.values if file]

    def with_labels(self, labels: NDArray[Any]) -> "Annotations":
        """The same with other labels."""
        return dataclasses.replace(self, labelling=Labelling(labels, self.labelling.numbering))

    def fields(self, before: Mapping[str, Field], after: Mapping[str, Field]) -> dict[str, Field]:
        """A source's own fields, around the label, and then the columns and the sidecars."""
        label = self.labelling.field
        fields = {**before, **({"label": label} if label else {}), **after}
        for name, values in (*self.columns.items(), *self.sidecars.items()):
            if name in fields:
                raise UsageError(
                    f"there is a field {name!r} already; give the column another name, "
                    f"as in --columns {name}_2={name}"
                )
            field = values.field
            if field:
                fields[name] = field
        return fields

    def fill(self, indices: Indices, columns: Columns, slots: Indices) -> None:
        """Put the values of some files into rows of those columns that are asked for."""
        if "label" in columns and "label" not in self.columns:
            self.labelling.fill(columns["label"], indices, slots)
        for name in columns.keys() & self.columns.keys():
            own = self.columns[name].at(indices.tolist())
            stored = [None if each is None else own.kind.check(each) for each in own.values]
            scatter(columns[name], slots, stored)
        for name in columns.keys() & self.sidecars.keys():
            files = self.sidecars[name].at(indices.tolist())
            scatter(columns[name], slots, read_sidecars(files.kind, files.values))

    def state(self, indices: Indices) -> list[object]:
        """JSON that changes when the values of these files do, and not when other files do."""
        chosen = indices.tolist()
        state: list[object] = [self.labelling.state(indices)]
        state += [repr(values.at(chosen).values) for values in self.columns.values()]
        for sidecars in self.sidecars.values():
            files = sidecars.at(chosen).values
            state.append([files, paths.states_of(list(filter(None, files)))])
        return state

    def describe(self, names: Sequence[str]) -> Iterator[str]:
        """Lines for the summary: what was decided, the splits, the classes, and an example."""
        yield from self.notes
        counts = [f"{name} with {count:,}" for name, count in sorted(Counter(self.splits).items())]
        if counts:
            yield f"The input has {plural(len(counts), 'split')}: {', '.join(counts)}"
        yield from self.labelling.describe(names, self.origin)
        for field, column in self.columns.items():
            pairs = zip(names, column.values, strict=True)
            example = next((pair for pair in pairs if pair[1] is not None), None)
            if example:
                yield f"For example, {example[0]} has the {field} {example[1]!r:.80}"
