"""What a loader does about a source's `faults`: the inputs that the source goes on without."""

import copy
import logging
from collections.abc import Sequence

from shardkit.base.errors import DataError, SampleError
from shardkit.base.on_error import OnError, require_on_error
from shardkit.base.units import plural
from shardkit.core.joins import Concatenation
from shardkit.core.source import Source
from shardkit.core.view import View
from shardkit.datasets.dataset import Dataset

_log = logging.getLogger(__name__)


def past_faults(source: Source, on_error: OnError) -> tuple[Source, list[SampleError]]:
    """A source that can be read in spite of its faults, and an error for each of those.

    Raises unless the user has agreed to go on without them, here or when opening the shards.
    """
    require_on_error(on_error)
    faults = _faults_of(source)
    if not faults:
        return source, []
    agreed = _skipped_on_opening(source)
    refused = [fault for fault in faults if fault not in agreed]
    if refused and on_error == "fail":
        raise DataError(
            f"{refused[0]}\nTo leave out {plural(len(refused), 'such input')} and go on, "
            "pass on_error='skip'."
        )
    _log.warning("Skipped %s, such as: %s", plural(len(faults), "input"), faults[0])
    return _without_refusal(source), [SampleError(fault) for fault in faults]


def _faults_of(source: Source) -> list[str]:
    """A user's subclass may have another use for the name, and then has none."""
    faults = source.faults if isinstance(source.faults, Sequence) else ()
    return [fault for fault in faults if isinstance(fault, str)]


def _skipped_on_opening(source: Source) -> set[str]:
    """The faults that come from `open`, which has any only with `on_error="skip"`."""
    if isinstance(source, Dataset):
        return set(source.faults)
    if isinstance(source, Concatenation):
        return {fault for part in source.parts for fault in _skipped_on_opening(part)}
    return _skipped_on_opening(source.parent) if isinstance(source, View) else set()


def _without_refusal(source: Source) -> Source:
    """A copy whose views have no faults, since a filtered one with any refuses to be read."""
    if not isinstance(source, View):
        return source
    view = copy.copy(source)
    view.parent, view.faults = _without_refusal(source.parent), ()
    return view
