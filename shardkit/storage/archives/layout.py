"""Which folder an archive stands for, and what a relative path means beside one."""

import os

from shardkit.base.errors import UsageError
from shardkit.storage import paths, trees
from shardkit.storage.archives import folder_name, is_archive_name
from shardkit.storage.archives.members import Member
from shardkit.storage.naming import is_split_name


def unwrapped(archive: paths.Location) -> paths.Location:
    """An archive as a folder, or the one folder in it that wraps all the rest.

    A lone train/ is a split and no wrapper, unless the archive is named as a split too.
    """
    top = paths.as_folder(archive)
    shown = [each for each in top.iterdir() if not trees.is_hidden(each.name)]
    if len(shown) != 1 or shown[0].is_file():
        return top
    is_lone_split = is_split_name(shown[0].name) and not is_split_name(folder_name(archive.name))
    return top if is_lone_split else shown[0]


def found_in_archives(given: paths.Inputs, inputs: paths.Inputs) -> paths.Inputs:
    """One path or several, with those that are only in the inputs' archives made whole.

    A relative path that is not on the disk is looked for in each input, and from there up to the
    top of its archive.
    """
    in_archives = list(filter(_is_or_enters_archive, paths.listed(inputs)))
    if not in_archives:
        return given
    found = [_whole_path(each, in_archives) for each in paths.listed(given)]
    return found[0] if len(found) == 1 else found


def _whole_path(given: str, inputs: list[str]) -> str:
    if paths.is_remote(given) or os.path.isabs(given) or os.path.lexists(given):
        return given
    nearest = [_nearest(os.path.normpath(given), each) for each in paths.expand(inputs)]
    found = sorted({paths.as_text(each) for each in nearest if each})
    if len(found) > 1:
        raise UsageError(f"{given} may be {found[0]} or {found[1]}; give the whole path")
    return found[0] if found else given


def _is_or_enters_archive(given: str) -> bool:
    return is_archive_name(paths.without_query(given).rstrip("/")) or paths.may_be_member(given)


def _nearest(name: str, start: paths.Location) -> Member | None:
    folder = unwrapped(start) if is_archive_name(start.name) and start.is_file() else start
    while isinstance(folder, Member):
        if (folder / name).exists():
            return folder / name
        folder = folder.parent
    return None
