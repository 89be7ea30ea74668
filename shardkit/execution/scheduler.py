"""The type of the `scheduler` argument, for code that must work without Dask."""

from typing import Protocol


class DaskClient(Protocol):
    """A `distributed.Client`, as far as it takes to tell one from other values."""

    def nthreads(self) -> object:
        """The threads of each worker."""


Scheduler = str | DaskClient
"""A Dask client, or the address of a scheduler, or the path of its scheduler file."""
