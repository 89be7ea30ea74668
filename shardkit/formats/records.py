"""A file as any tool wrote it: values under their own names, with no schema."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator
from typing import Any, ClassVar, NamedTuple

from shardkit.core.fields import Field
from shardkit.formats.values import upright_size
from shardkit.storage.inflating import Peek
from shardkit.storage.reading import File

Record = dict[str, Any]
"""One sample's bytes, lists of bytes, arrays and `Encoded` values by name, and any `__key__`."""


class Remark(NamedTuple):
    """What `verify` has to say about a place in a file."""

    cause: str
    remedy: str
    offset: int | None = None
    key: str | None = None


class Indexing(NamedTuple):
    """How a type of file is indexed for DALI."""

    make: Callable[[File], tuple[bytes, int]]
    """Scans a file for its index and sample count. Raises if the file is damaged."""
    surely_fits: Callable[[File, bytes], bool]
    """A quick check, which may say no to a good index. It raises ValueError for garbage."""
    meaning: Callable[[bytes], object]
    """Reduces an index to a value that is equal for two under which DALI reads the same."""


class Records(ABC):
    """The samples of one file, whichever tool wrote it, by row.

    It keeps no file open, and threads may share it.
    """

    count: int
    has_field_order: ClassVar[bool] = True
    """Whether the order of a sample's values was chosen by its writer."""
    numbers_are_text: ClassVar[bool] = False
    """Whether a number that is stored as bytes is written in decimal digits."""
    omits_empty_lists: ClassVar[bool] = False
    """Whether writers leave out a list with nothing in it."""
    is_checked_when_surveyed: ClassVar[bool] = False
    """Whether one of `faults` keeps the file from being opened."""
    content_size: int | None = None
    """The size of what the file holds, if it is compressed whole and these records unpacked it."""

    @abstractmethod
    def __init__(self, file: File, index: bytes) -> None: ...

    @abstractmethod
    def read(self, file: File, row: int, names: Collection[str] | None = None) -> Record:
        """A sample's values: at least those of `names` that it has, and by default all."""

    @abstractmethod
    def describe(self, file: File, row: int) -> dict[str, Field]:
        """The field that each of a sample's values suggests."""

    @abstractmethod
    def byte_range(self, first: int, last: int) -> tuple[int, int]:
        """Start and end of the part of the file that holds samples `first` to `last`."""

    @staticmethod
    def claimed_sizes(peek: Peek) -> Iterator[int]:
        """The size that each header states, in one pass forward. Damage ends it with no error."""
        return iter(())

    def image_size(self, file: File, row: int, name: str) -> tuple[int, int] | None:
        """The height and width of an image once rotated by EXIF, or None if the sample lacks it."""
        image = self.read(file, row, [name]).get(name)
        return None if image is None else upright_size(image)

    def notes(self, file: File) -> dict[str, str]:
        """What a user might not expect of the samples, by topic. Each text follows a file name."""
        return {}

    def faults(self, file: File) -> Iterator[Remark]:
        """Damage that opening the file does not show."""
        return iter(())

    def traps(self, file: File) -> Iterator[Remark]:
        """What shardkit reads correctly, and another library would misread."""
        return iter(())
