"""ImageNet's ground-truth list, whose numbers are the devkit's own ids of the synsets.

They are not places among the sorted synsets, by which class folders and trained models count.
"""

import io
import re

from shardkit.base import extras
from shardkit.base.errors import DataError
from shardkit.sources.labelling.class_list import ClassList
from shardkit.sources.labelling.classes import are_numbers
from shardkit.sources.labelling.label_column import TableLabels
from shardkit.sources.labelling.request import Request
from shardkit.sources.labelling.table import Table
from shardkit.storage.paths import Location

_GROUND_TRUTH = re.compile(r"ILSVRC.*ground_truth")


def with_synsets(table: Table, labels: TableLabels, request: Request) -> TableLabels:
    """The labels of a table, with synsets in place of ids if it is the list in the devkit."""
    if not (_GROUND_TRUTH.search(table.path.name) and are_numbers(labels.first_rows)):
        return labels
    for name, read in (("map_clsloc.txt", _from_text), ("meta.mat", _from_matlab)):
        path = table.path.with_name(name)
        if path.is_file():
            return _renamed(table, labels, read(path), name)
    way_out = (
        "give --labels the list where it lies in the devkit, beside meta.mat or map_clsloc.txt"
    )
    cause = (
        f"{table.name} holds the ids of ImageNet's devkit, which do not follow the synsets' order"
    )
    if request.classes is None:
        labels.notes.append(f"{cause}; for the usual labels, {way_out}")
        return labels
    classes = ClassList.of(request.classes).readings[0].names
    if classes == sorted(classes):
        raise DataError(f"{cause} as --classes does; {way_out}")
    return labels


def _from_text(path: Location) -> dict[str, str]:
    reading = ClassList.of(path).readings[0]
    return {str(number): name for number, name in enumerate(reading.names, reading.first)}


def _from_matlab(path: Location) -> dict[str, str]:
    with extras.needs("matlab"):
        from scipy.io.matlab import MatReadError, loadmat
    try:
        synsets = loadmat(io.BytesIO(path.read_bytes()), simplify_cells=True)["synsets"]
        return {str(int(each["ILSVRC2012_ID"])): each["WNID"] for each in synsets}
    except (MatReadError, OSError, ValueError, KeyError, IndexError, TypeError) as error:
        raise DataError(
            f"{path} is not the table of synsets of ILSVRC2012 ({error!r}); download it again"
        ) from None


def _renamed(
    table: Table, labels: TableLabels, synsets: dict[str, str], origin: str
) -> TableLabels:
    for number, row in labels.first_rows.items():
        if number not in synsets:
            raise table.fault(row, f"{origin} has no id {number}; use both files of one devkit")
    return TableLabels(
        labels.columns,
        {place: tuple(synsets[each] for each in ids) for place, ids in labels.names_of.items()},
        {synsets[number]: row for number, row in labels.first_rows.items()},
        [*labels.notes, f"The ids in {table.name} stand for the synsets in {origin}"],
    )
