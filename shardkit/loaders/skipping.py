"""`on_error="skip"`: bad samples become filler, and are counted."""

import errno
import logging
from collections.abc import Iterable, Iterator

from shardkit.base.errors import SampleError, ShardError, StorageError
from shardkit.base.units import plural, whole_number

_log = logging.getLogger(__name__)

DEFAULT_MAX_ERRORS = 100

# What can go wrong with one sample's own file while the storage is sound.
_OF_ONE_FILE = (None, errno.ENOENT, errno.EISDIR)


def may_be_skipped(error: BaseException) -> bool:
    """Whether an error is one sample's own, and not the storage's, the machine's or the code's."""
    return not any(map(_is_beyond_one_sample, _with_causes(error)))


def _is_beyond_one_sample(error: BaseException) -> bool:
    if isinstance(error, NameError | ImportError):  # No data can cause these.
        return True
    if isinstance(error, StorageError | ShardError | MemoryError | ConnectionError | TimeoutError):
        return True
    return isinstance(error, OSError) and error.errno not in _OF_ONE_FILE


def _with_causes(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__cause__ or error.__context__


class SkippedSamples:
    """The samples that a loader has skipped, each counted once however often it comes.

    `faults` are the inputs that its source lacks from the start. They do not count as too many.
    """

    def __init__(self, max_errors: int | None, faults: Iterable[SampleError] = ()) -> None:
        self._faults = list(faults)
        self._most = None if max_errors is None else whole_number("max_errors", max_errors, 0)
        self._by_index: dict[int | None, SampleError] = {}

    def listed(self) -> list[SampleError]:
        """The skipped samples' errors, in the order in which they came."""
        return [*self._faults, *self._by_index.values()]

    def add(self, errors: Iterable[SampleError]) -> None:
        """Log the errors of samples that are new. Raises once there are too many."""
        for error in errors:
            if error.index in self._by_index:
                continue
            if self._most is not None and len(self._by_index) >= self._most:
                raise _one_too_many(error, self._most)
            self._by_index[error.index] = error
            _log.warning("Skipped %s", error)


def _one_too_many(last: SampleError, most: int) -> SampleError:
    error = SampleError(
        f"{last}\nThat is past max_errors, after {plural(most, 'other bad sample')}; "
        "run `shardkit verify --deep`, or raise max_errors"
    )
    error.key, error.index, error.shard = last.key, last.index, last.shard
    return error
