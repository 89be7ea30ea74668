"""The states of an output folder, and the files by which they are told apart.

Four files decide the state: the folder's manifest, and in its hidden staging folder the `begun`
marker, the staged manifest and the extended one. Each transition is one atomic change to a file:

    From        To          Change
    EMPTY       UNFINISHED  `Output.begin` writes the marker.
    UNFINISHED  SWAPPING    `commit` stages the new manifest.
    FINISHED    REVISING    `Output.begin` writes the marker.
    REVISING    SWAPPING    `commit` removes the old manifest, after it has staged the new one.
    REVISING    UNFINISHED  `commit` removes the manifest of a dataset that has no successor.
    SWAPPING    REVISING    The swap moves the new manifest in, after all the other files.
    REVISING    EXTENDING   `extend` stages the extended manifest.
    EXTENDING   REVISING    `extend` removes that, after the folder has come to be as it says.
    REVISING    FINISHED    `Output.tidy` removes the marker.
    UNFINISHED  EMPTY       `Output.tidy` removes the marker, if no shard is left.
"""

import enum
import re
from collections.abc import Collection

from shardkit.datasets.manifest import INDEX_SUFFIX, STATIC_NAME
from shardkit.formats import FORMATS
from shardkit.storage.locking import LEASE_SUFFIX
from shardkit.storage.paths import MANIFEST_NAME, Location

BEGUN_NAME = "begun"
"""The marker in the staging folder. It holds the identity of the conversion that wrote it."""
EXTENDED_NAME = "extended.json"
"""The manifest in the staging folder that an append is about to publish."""
RECEIPT_SUFFIX = ".receipt"
ARRAY_SUFFIX = ".parts"
"""Of an empty file in the top staging folder, named after the plan that a job array follows."""
LOCK_NAME = "lock"
LOCK_FILES = frozenset({LOCK_NAME, LOCK_NAME + LEASE_SUFFIX})

_SHARD_OR_INDEX = rf"shard-\d{{6,}}\.({'|'.join(FORMATS)})({re.escape(INDEX_SUFFIX)})?"
_DATA_NAME = re.compile(f"{_SHARD_OR_INDEX}|{re.escape(STATIC_NAME)}")


class State(enum.Enum):
    """What an output folder holds, and so what a run that is killed leaves for the next one."""

    EMPTY = enum.auto()
    """No manifest and no marker. Any file here is someone else's, even one named like a shard."""

    UNFINISHED = enum.auto()
    """A marker and no manifest: shards get their final names as they are finished.

    A kill leaves shards that readers refuse. The next run keeps those whose receipts match.
    """

    FINISHED = enum.auto()
    """A manifest and no marker: a whole dataset, which a kill leaves as it is."""

    REVISING = enum.auto()
    """A manifest and a marker: a whole dataset that is being checked, replaced or tidied.

    New shards go into the staging folder, so a kill leaves the dataset readable. The next run
    keeps the staged shards whose receipts match, and discards a staged manifest.
    """

    SWAPPING = enum.auto()
    """A staged manifest and none in the folder: the new files are complete, and are moving in.

    A kill may leave old and new shards mixed, which readers refuse for want of a manifest. The
    next run finishes the swap before it does anything else.
    """

    EXTENDING = enum.auto()
    """A manifest and an extended one: appended shards are complete, and are moving in.

    They have new names, and the folder's manifest changes in one step after they have moved. So
    a kill leaves the old dataset or the new one, perhaps beside shards that it does not list. The
    next run finishes the change before it does anything else.
    """

    @classmethod
    def of(cls, names: Collection[str], staged: Collection[str]) -> "State":
        """The state of a folder that holds `names`, with `staged` in its staging folder."""
        if MANIFEST_NAME in names and EXTENDED_NAME in staged:
            return cls.EXTENDING
        if MANIFEST_NAME in names:
            return cls.REVISING if BEGUN_NAME in staged else cls.FINISHED
        if MANIFEST_NAME in staged:
            return cls.SWAPPING
        return cls.UNFINISHED if BEGUN_NAME in staged else cls.EMPTY


def names_in(folder: Location) -> set[str]:
    """The names of a folder's entries. A missing folder has none."""
    try:
        return {child.name for child in folder.iterdir()}
    except FileNotFoundError:
        return set()


def data_names_in(folder: Location) -> set[str]:
    """The names of a folder's shards, indexes and static file."""
    return set(filter(is_data_name, names_in(folder)))


def is_data_name(name: str) -> bool:
    """Whether a conversion could give this name to a shard, an index or the static file."""
    return _DATA_NAME.fullmatch(name) is not None
