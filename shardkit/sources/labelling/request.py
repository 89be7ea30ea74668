"""What labelling starts from: the files that were found, and the user's options."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from shardkit.base.errors import UsageError
from shardkit.base.units import whole_number
from shardkit.sources.labelling.table import RowOrder
from shardkit.storage import paths


@dataclass(frozen=True)
class Found:
    """The files to label, and what lies among them, all by their paths below the input."""

    where: str
    """The input, for messages."""
    names: Sequence[str]
    empty_folders: Sequence[str]
    others: Mapping[str, str]
    """The files of other kinds, among which may be tables and sidecars, with their locations."""


@dataclass(frozen=True)
class Request:
    """The options for labels, which mean what those of `ImageFolder` do."""

    labels: paths.Inputs | None = None
    label_column: str | int | None = None
    path_column: str | int | None = None
    row_order: RowOrder | None = None
    columns: Sequence[str] = ()
    multi_label: bool | None = None
    classes: paths.PathLike | Iterable[str] | None = None
    class_depth: int = 1
    first_label: int = 0
    split_folders: bool | None = None

    def __post_init__(self) -> None:
        whole_number("class_depth", self.class_depth)
        whole_number("first_label", self.first_label or 0, minimum=0)
        if self.row_order not in (None, "text", "numeric"):
            raise UsageError(f"row_order is 'text' or 'numeric', not {self.row_order!r}")

    @property
    def needs_table(self) -> bool:
        """Whether it speaks of a table's columns."""
        return bool(self.columns) or (self.label_column, self.path_column) != (None, None)


def as_names(given: str | Iterable[str] | None) -> list[str]:
    """A list of names, or text with commas between them, as a list."""
    names = given.split(",") if isinstance(given, str) else given or ()
    return [str(name).strip() for name in names]
