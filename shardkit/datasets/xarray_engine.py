"""The engine behind `xarray.open_dataset(path, engine="shardkit")`.

xarray imports every installed engine whenever it opens any file, so the imports wait for a call.
"""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from typing_extensions import override
from xarray import Dataset
from xarray.backends import BackendEntrypoint

from shardkit.base.errors import UsageError

if TYPE_CHECKING:
    from shardkit.series.variables import Naming


class Engine(BackendEntrypoint):
    """Opens converted time steps as `Source.to_xarray` gives them."""

    description = "Open weather and climate data that shardkit has converted"

    @override
    def open_dataset(
        self,
        filename_or_obj: Any,
        *,
        drop_variables: str | Iterable[str] | None = None,
        group: str | None = None,
        names: "Naming" = "input",
        check: bool = False,
        cache_dir: str | None = None,
        cache_size: int | str | None = None,
    ) -> Dataset:
        """All the splits of a folder as one series, or the one that `group` names.

        `names` is as in `to_xarray`, and the rest is as in `shardkit.open`.
        """
        from shardkit.core.joins import concat
        from shardkit.datasets.opening import open_splits

        options = {"check": check, "cache_dir": cache_dir, "cache_size": cache_size}
        splits = open_splits(filename_or_obj, **options)
        if group is not None and group not in splits:
            known = ", ".join(splits) or "none"
            raise UsageError(f"there is no split {group!r} to open as a group; there are {known}")
        source = concat(splits.values()) if group is None else splits[group]
        return source.to_xarray(names=names).drop_vars(drop_variables or (), errors="ignore")
