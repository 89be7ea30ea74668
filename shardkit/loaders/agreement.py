"""Telling ranks that they do not share one order, with no collective that could hang.

Each rank leaves its settings in `torch.distributed`'s store as it begins its first loop, and looks
at what the others have left. A rank makes the same few requests however many ranks there are.

A difference is a warning and not an error. A rank that raised would leave the ranks that are ahead
of it waiting in a collective, and a source that draws random numbers differs from itself.
"""

import itertools
import json
import logging
import multiprocessing
import os
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

from shardkit.base.callers import frames, warn_user
from shardkit.base.private_api import PrivateApi
from shardkit.loaders.groups import Group, running_distributed
from shardkit.storage.checksums import checksum

_log = logging.getLogger(__name__)

_API = PrivateApi("torch", "2.14", "compare the loaders of the ranks")

# A first loop waits this long for the other ranks. Those that come later are heard between batches.
_WAIT_SECONDS = 2.0
_POLL_SECONDS = 0.05

_made_at: defaultdict[str, Iterator[int]] = defaultdict(itertools.count)


class RankMismatchWarning(UserWarning):
    """Ranks that share an epoch differ in their data or order, so samples repeat and go missing."""


class Agreement:
    """One loader's comparison with its counterparts on the other ranks.

    Counterparts are the loaders that the same line of the program made, through the same calls.
    So a loader that one rank makes for itself is compared with nothing, and shifts no other.
    """

    def __init__(self) -> None:
        place = _place_in_program()
        self._name = f"{place}/{next(_made_at[place])}"
        self.is_offered = False
        self._prefix = ""
        self._awaited = 0
        """The ranks to hear from; 0 when there is nothing more to learn."""

    def offer(self, group: Group, settings: Mapping[str, Any]) -> None:
        """Leave this rank's settings for the group, and wait a moment for theirs."""
        self.is_offered, self._awaited = True, len(group.members)
        attempt = os.environ.get("TORCHELASTIC_RESTART_COUNT")  # The store outlives a restart.
        members = checksum(repr(group.members).encode())
        self._prefix = f"shardkit/{attempt}/{members}/{self._name}"
        self._exchange(json.dumps({"rank": group.members[group.rank], "settings": settings}))
        deadline = time.monotonic() + _WAIT_SECONDS
        while self._awaited and time.monotonic() < deadline:
            time.sleep(_POLL_SECONDS)
            self.look()

    def look(self) -> None:
        """Warn if a rank that differs has arrived. This is free once all have been heard."""
        if self._awaited:
            self._exchange()

    def _exchange(self, own_offer: str | None = None) -> None:
        distributed = running_distributed()
        # A DataLoader's worker must not speak on the connection that it inherited.
        if not distributed or multiprocessing.current_process().daemon:
            self._awaited = 0
            return
        store = _API.get(distributed, "distributed_c10d._get_default_store")()
        try:
            if own_offer:
                self._write(store, own_offer)
            self._read(store)
        except RuntimeError as error:  # The rank that holds the store may have finished.
            _log.info("The ranks' loaders cannot be compared: %s", error)
            self._awaited = 0

    def _write(self, store: Any, own_offer: str) -> None:
        """The store keeps the first offer, the first that differs from it, and a count of all."""
        first = store.compare_set(f"{self._prefix}/first", "", own_offer)
        if json.loads(first)["settings"] != json.loads(own_offer)["settings"]:
            store.compare_set(f"{self._prefix}/other", "", own_offer)
        store.add(f"{self._prefix}/count", 1)

    def _read(self, store: Any) -> None:
        # The count is read first: once it is full, any offer that differs is already there.
        if store.add(f"{self._prefix}/count", 0) >= self._awaited:
            self._awaited = 0
        if store.check([f"{self._prefix}/other"]):
            self._awaited = 0
            offers = [json.loads(store.get(f"{self._prefix}/{key}")) for key in ("first", "other")]
            offers.sort(key=lambda offer: offer["rank"])
            warn_user(_difference(*offers), RankMismatchWarning)


def _place_in_program() -> str:
    """The calls that lead here from a module's top level. Paths may differ between machines."""
    calls = []
    for frame in frames():
        calls.append((frame.f_code.co_name, frame.f_lineno))
        if frame.f_code.co_name == "<module>":
            break
    return checksum(repr(calls).encode())


def _difference(one: Mapping[str, Any], other: Mapping[str, Any]) -> str:
    differences = [
        f"{name} is {value} on rank {one['rank']} and {other['settings'].get(name)} on rank "
        f"{other['rank']}"
        for name, value in one["settings"].items()
        if value != other["settings"].get(name)
    ]
    return (
        f"the ranks' loaders differ: {'; '.join(differences)}. Each rank takes its share of its "
        "own order, so samples will repeat or go missing. Give all ranks the same data and "
        "settings, or pass world_size=1 where each is to read all of its own data"
    )
