"""Taking one locked folder, or all the splits of a dataset together, from state to state."""

from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from typing_extensions import override

from shardkit.base.errors import DataError, StorageError, UsageError
from shardkit.datasets.manifest import REPLACED_NAME, Manifest, is_dataset, replaced_path
from shardkit.operations.convert.output.states import (
    ARRAY_SUFFIX,
    BEGUN_NAME,
    EXTENDED_NAME,
    LOCK_FILES,
    RECEIPT_SUFFIX,
    State,
    data_names_in,
    is_data_name,
    names_in,
)
from shardkit.storage import paths
from shardkit.storage.locking import Confirm
from shardkit.storage.paths import MANIFEST_NAME, STAGING_NAME, Location
from shardkit.storage.trees import is_hidden
from shardkit.storage.writing import TEMPORARY_NAME, make_folder, sync_folder, write_atomically


class Output:
    """The locked folder of one dataset.

    Making one finishes a commit that an earlier run left half done. It raises UsageError if the
    folder holds anything but shardkit's own files, hidden files and the subfolders `splits`.

    Attributes:
        folder: Where the dataset lies in the end.
        staging: Its hidden subfolder for the lock, the marker, receipts and staged files.
        target: Where new shards are written: `staging` while an older dataset is in `folder`.
        finished: The manifest of the whole dataset that the folder held, if it held one.
        has_data: Whether the folder held a dataset, or some shards of one.
        is_committed: Whether `commit` has run to its end.
        is_read_only: Whether it may not be written, and so has no lock to confirm.
    """

    def __init__(
        self, folder: Location, confirm_lock: Confirm | None, splits: Collection[str]
    ) -> None:
        self.folder = folder
        self.staging = folder / STAGING_NAME
        self.finished: Manifest | None = None
        self.is_committed = False
        self.is_read_only = confirm_lock is None
        self._has_begun = False
        self._confirm_lock = confirm_lock or (lambda: None)

        state, names = self._recover()
        ours: set[str] = set()
        if state in (State.FINISHED, State.REVISING):
            self.finished = _read_own_manifest(folder)
            ours = {MANIFEST_NAME, *self.finished.file_names}
        elif state is State.UNFINISHED:
            ours = set(filter(is_data_name, names))
        others = [name for name in names - ours if not is_hidden(name) and name not in splits]
        if others:
            raise foreign_file_error(folder, min(others))
        self.has_data = bool(ours)
        self.target = self.staging if self.finished else folder

    def _recover(self) -> tuple[State, set[str]]:
        """Finish an interrupted commit, and return the folder's state and its entries by then."""
        # In this order, since the marker of another part of a job array comes before its shards.
        names = names_in(self.folder)
        staged = names_in(self.staging)
        state = State.of(names, staged)
        if state not in (State.SWAPPING, State.EXTENDING):
            return state, names
        self._require_lock()
        if state is State.SWAPPING:
            self._swap_in(Manifest.read(self.staging))
        else:
            self._extend()
        return State.REVISING, names_in(self.folder)

    def _require_lock(self) -> None:
        if self.is_read_only:
            raise StorageError(
                f"{self.folder} is read-only, and this conversion has to write to it; "
                "make it writable, or choose another folder"
            )
        self._confirm_lock()

    def begin(self, identity: str) -> None:
        """Write the marker of the conversion with this identity. Call it before writing shards."""
        self._require_lock()
        self._clear_the_way()
        self._write_marker(identity)
        self._has_begun = True

    def _clear_the_way(self) -> None:
        if self.finished:
            # An earlier run's staged manifest may list shards that are about to change.
            _remove(self.staging, [MANIFEST_NAME])
        else:
            # New shards go straight into the folder, and the swap must not move others over them.
            _remove(self.staging, data_names_in(self.staging))
        self._remove_temporary_files()

    def _write_marker(self, identity: str) -> None:
        write_atomically(self.staging / BEGUN_NAME, identity.encode())
        sync_folder(self.staging)

    def forget_receipts(self) -> None:
        """Remove the receipts of earlier runs, so that no run keeps their shards."""
        receipts = [name for name in names_in(self.staging) if name.endswith(RECEIPT_SUFFIX)]
        if receipts and not self.is_read_only:
            _remove(self.staging, receipts)
            sync_folder(self.staging)

    def discard(self) -> None:
        """Remove the shards of a run that cannot be resumed, unless it has begun to commit."""
        if not self._has_begun or self.is_committed:
            return
        if names_in(self.staging).isdisjoint({MANIFEST_NAME, EXTENDED_NAME}):
            self._confirm_lock()
            has_manifest = MANIFEST_NAME in names_in(self.folder)
            place = self.staging if has_manifest else self.folder
            _remove(place, data_names_in(place))

    def tidy(self) -> None:
        """Empty the staging folder but for the lock, unless a later run can resume from it."""
        self._confirm_lock()
        self._remove_temporary_files()
        staged = names_in(self.staging) - LOCK_FILES
        if not self.is_committed:
            if self._can_resume(staged):
                return
            staged = {name for name in staged if not name.endswith(ARRAY_SUFFIX)}
        _remove(self.staging, staged - {BEGUN_NAME})
        _remove(self.staging, [BEGUN_NAME])

    def _can_resume(self, staged: Collection[str]) -> bool:
        """It goes by the files, since an interrupt may fall between a change and its record."""
        names = names_in(self.folder)
        unlisted = staged if MANIFEST_NAME in names else {*staged, *names}
        has_shards = any(map(is_data_name, unlisted))
        is_committing = MANIFEST_NAME in staged or EXTENDED_NAME in staged
        return BEGUN_NAME in staged and (has_shards or is_committing)

    def _prepare_swap(self, manifest: Manifest | None) -> None:
        """Stage what a later run needs to finish the change. With no manifest it is a removal."""
        self._confirm_lock()
        if manifest is not None:
            sync_folder(self.target)
            write_atomically(self.staging / MANIFEST_NAME, manifest.to_bytes())
            sync_folder(self.staging)
        elif self.has_data:
            # Once the manifest is gone, only the marker shows that the shards are ours.
            self.begin("")

    def _remove_old_manifest(self) -> None:
        if self.finished:
            (self.folder / MANIFEST_NAME).unlink()
            sync_folder(self.folder)
            self.target = self.folder

    def _swap_in(self, manifest: Manifest | None) -> None:
        """Move in the staged files that a manifest lists, remove the others, then move it in too.

        It can be repeated from any point. With no manifest, all the data files are removed.
        """
        listed = set(manifest.file_names) if manifest else set()
        self._move_in_all(listed)
        _remove(self.folder, data_names_in(self.folder) - listed)
        self._remove_replaced()
        sync_folder(self.folder)
        if manifest:
            self._move_in(MANIFEST_NAME)
            sync_folder(self.folder)

    def _prepare_extension(self, manifest: Manifest) -> None:
        self._confirm_lock()
        sync_folder(self.staging)
        write_atomically(self.staging / EXTENDED_NAME, manifest.to_bytes())
        sync_folder(self.staging)

    def _extend(self) -> None:
        """Make the folder what the extended manifest says. It can be repeated from any point."""
        extended = self.staging / EXTENDED_NAME
        content = extended.read_bytes()
        listed = set(Manifest.parse(content, extended).file_names)
        self._move_in_all(listed)
        sync_folder(self.folder)
        write_atomically(self.folder / MANIFEST_NAME, content)
        sync_folder(self.folder)
        for name in sorted(data_names_in(self.folder) - listed):
            make_folder(self.folder / REPLACED_NAME)
            _move(self.folder / name, replaced_path(self.folder / name))
        sync_folder(self.folder)
        extended.unlink()

    def _remove_replaced(self) -> None:
        """Remove the shards that appends have replaced, as their names are about to be reused."""
        replaced = self.folder / REPLACED_NAME
        _remove(replaced, data_names_in(replaced))
        if isinstance(replaced, Path):
            with suppress(OSError):
                replaced.rmdir()

    def _move_in_all(self, listed: set[str]) -> None:
        staged = [self.staging / name for name in sorted(listed & names_in(self.staging))]
        paths.for_each(lambda path: self._move_in(path.name), staged)

    def _move_in(self, name: str) -> None:
        _move(self.staging / name, self.folder / name)

    def _remove_temporary_files(self) -> None:
        for folder in (self.folder, self.staging):
            _remove(folder, filter(TEMPORARY_NAME.fullmatch, names_in(folder)))


class SharedOutput(Output):
    """The folder of one dataset, as a part of a job array sees it: with no lock.

    Other parts are at work in it, so it adds files and removes none of theirs.
    """

    def __init__(self, folder: Location, splits: Collection[str]) -> None:
        super().__init__(folder, None, splits)

    @override
    def _require_lock(self) -> None:
        raise UsageError(
            f"a commit in {self.folder} is running or was stopped; "
            "to finish it, run the command without --part"
        )

    @override
    def begin(self, identity: str) -> None:
        make_folder(self.staging)
        _remove(self.staging, [MANIFEST_NAME])
        self._write_marker(identity)


def commit(
    outputs: Mapping[str, Output], manifests: Mapping[str, Manifest], kept: Collection[str]
) -> None:
    """Publish new manifests, by split. Splits in `kept` stay, and all others are removed.

    Each step is taken in every split before the next step starts. So all the old manifests are
    gone before any file moves, and a reader never finds an old split beside a new one.
    """
    changing = {name: output for name, output in outputs.items() if name not in kept}
    for name, output in changing.items():
        output._prepare_swap(manifests.get(name))
    for output in changing.values():
        output._remove_old_manifest()
    for name, output in changing.items():
        output._swap_in(manifests.get(name))
    for output in outputs.values():
        output.is_committed = True


def extend(outputs: Mapping[str, Output], manifests: Mapping[str, Manifest]) -> None:
    """Publish the manifests of an append, by split. Every split stays readable throughout.

    New splits come first, since the others' manifests name them.
    """
    new = {name: outputs[name] for name in manifests if not outputs[name].finished}
    grown = {name: outputs[name] for name in manifests if name not in new}
    commit(new, manifests, kept=())
    for name, output in grown.items():
        output._prepare_extension(manifests[name])
    for output in grown.values():
        output._extend()
    for output in outputs.values():
        output.is_committed = True


def foreign_file_error(folder: Location, name: str) -> UsageError:
    """The refusal to write into a folder in which `name` is not one of shardkit's files."""
    return UsageError(
        f"{folder} holds files that this conversion would not replace, such as {name!r}; "
        "choose a new or empty folder"
    )


def _read_own_manifest(folder: Location) -> Manifest:
    try:
        return Manifest.read(folder)
    except StorageError:
        raise
    except DataError:
        if is_dataset(folder):
            raise
        # Other tools write files of this name too.
        raise foreign_file_error(folder, MANIFEST_NAME) from None


def _move(path: Location, target: Location) -> None:
    path.replace(target)  # type: ignore[arg-type]


def _remove(folder: Location, names: Iterable[str]) -> None:
    paths.for_each(lambda path: path.unlink(missing_ok=True), [folder / name for name in names])
