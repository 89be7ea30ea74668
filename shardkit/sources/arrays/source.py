"""The arrays source: its arguments, and which of the two readers they call for."""

from collections.abc import Mapping, Sequence
from typing import Literal

from typing_extensions import override

from shardkit.base.errors import DataError, UsageError
from shardkit.base.units import plural
from shardkit.core.adapting import obeying_subclass
from shardkit.core.origins import recorded
from shardkit.core.source import Source
from shardkit.core.views import Filtered
from shardkit.sources.arrays.cases import Cases
from shardkit.sources.arrays.columns import HDF5_SUFFIXES, NUMPY_SUFFIXES, is_numpy
from shardkit.sources.arrays.pairs import PairBy, are_numbered, pair_files
from shardkit.sources.arrays.rows import Rows
from shardkit.sources.arrays.tables import find_tables
from shardkit.sources.zarr_stores import MARKS, is_zarr
from shardkit.storage import paths, trees
from shardkit.storage.naming import is_split_name


class Arrays(Filtered):
    """Arrays that already are samples, such as volumes with masks, or sequences with targets.

    In a folder of `.npy` and `.npz` files, those that share a name make a sample, and shapes may
    differ between samples. In Zarr stores, HDF5 files and NumPy files that are named directly,
    each entry along the first axis is a sample. Folders such as train/ and val/ become `splits`.

    Args:
        inputs: Folders, files, stores, globs or brace patterns.
        fields: The arrays to take; by default all.
        pair_by: What tells a file's field: its "folder" (images/a.npy), the "suffix" of its name
            (a_image.npy), the "prefix" (image_a.npy), its "name" (a/image.npy), or "none", where
            each file is a sample. By default the layout decides.
        samples: Whether the samples are the "files", or the "rows" along the first axis.
    """

    @recorded
    def __init__(
        self,
        inputs: paths.Inputs,
        *,
        fields: Sequence[str] | None = None,
        pair_by: PairBy | None = None,
        samples: Literal["files", "rows"] | None = None,
    ) -> None:
        if samples not in (None, "files", "rows"):
            raise UsageError(f"samples is 'files' or 'rows', not {samples!r}")
        given = paths.expand(inputs)
        files, others = _find(given)
        has_stores = any(not is_numpy(file) for file in files.values())
        if has_stores and samples == "files":
            raise UsageError("Zarr and HDF5 are read by rows; leave out --samples files")
        layout_decides = not samples and not pair_by
        if has_stores or samples == "rows" or (layout_decides and _are_tables(given, files)):
            inner: Source = Rows(find_tables(files, fields))
        else:
            inner = Cases(pair_files(files, pair_by), fields)
        if others:
            inner.notes = [
                *inner.notes,
                f"Passed over {plural(len(others), 'other file')}, such as {others[0]}",
            ]
        super().__init__(inner, may_omit=False)

    @override
    def _derive_splits(self) -> dict[str, Source]:
        return obeying_subclass(self, super()._derive_splits())


def _are_tables(given: Sequence[paths.Location], files: Mapping[str, str]) -> bool:
    """Whether NumPy files hold many samples each, and not one.

    x.npy and y.npy are the columns of a table, and x_train.npy is a column of one split's table.
    Files with numbered names are samples.
    """
    pairs = pair_files(files, None)
    if all(map(is_split_name, pairs)) and not are_numbered(pairs):
        return True
    is_paired = len(pairs) > 1 and any(len(each) > 1 for each in pairs.values())
    return all(path.is_file() for path in given) and not is_paired and not are_numbered(files)


def _find(given: Sequence[paths.Location]) -> tuple[dict[str, str], list[str]]:
    """The files and stores by their paths below the inputs' common folder, and the other files."""
    found, roots, others = [], [], []
    for path in given:
        if not path.is_dir() or is_zarr(path):
            roots.append(paths.without_query(paths.absolute(path.parent)))
            found.append(paths.absolute(path))
            continue
        roots.append(paths.without_query(paths.absolute(path)))
        for name in trees.walk(path, MARKS):  # The only folders that it lists are Zarr stores.
            if name.lower().endswith((*NUMPY_SUFFIXES, *HDF5_SUFFIXES)) or (path / name).is_dir():
                found.append(paths.absolute(path / name))
            else:
                others.append(name)
    if not found:
        raise DataError(f"{given[0]}: no .npy, .npz, Zarr or HDF5 data there; check the path")
    root = paths.common_folder(roots)
    return {paths.without_query(file).removeprefix(root): file for file in sorted(found)}, others
