"""The dataset that an append is aimed at, and the options that the append takes over from it."""

import dataclasses
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from shardkit.base.errors import UsageError
from shardkit.core.source import Source
from shardkit.datasets.manifest import Manifest, is_dataset, splits_beside
from shardkit.datasets.manifest_checks import SPLIT_NAME
from shardkit.datasets.recognising import can_be_listed
from shardkit.operations.convert.appending.continuing import manifests_in
from shardkit.operations.convert.appending.layout import is_in_time_order
from shardkit.operations.convert.options import Options
from shardkit.operations.convert.output import Output
from shardkit.storage.naming import is_split_name
from shardkit.storage.paths import MANIFEST_NAME, Location


def aimed_at_whole(
    output: Location, sources: dict[str, Source]
) -> tuple[Location, dict[str, Source]]:
    """The folder, and the sources by split. A split stands for all, since they share classes."""
    split = output.resolve()
    siblings = splits_beside(split) if (split / MANIFEST_NAME).exists() else _splits_to_join(split)
    if not siblings or not all(is_dataset(split.parent / name) for name in siblings):
        return output, sources
    if list(sources) != [""]:
        raise UsageError(
            f"{output} is one split, and the input has the splits {', '.join(sources)}; "
            f"append to {split.parent}"
        )
    is_named_plainly = output.parent.resolve() / output.name == split
    return (output if is_named_plainly else split).parent, {split.name: sources[""]}


def _splits_to_join(new: Location) -> list[str]:
    """The splits of the dataset that a new folder lies in; none if it lies in no such dataset."""
    if not SPLIT_NAME.fullmatch(new.name) or not can_be_listed(new.parent):
        return []
    # The parent may be any folder: missing, unreadable, or full of other datasets.
    with suppress(OSError):
        for name in sorted(child.name for child in new.parent.iterdir()):
            if is_split_name(name) and (splits := splits_beside(new.parent / name)):
                return splits
    return []


def inherited_options(folder: Location) -> dict[str, Any]:
    """The arguments of `convert` that a dataset was made with; none if there is none yet."""
    manifest = next(iter(manifests_in(folder)), None)
    if manifest is None:
        return {}
    return {**manifest.options, "format": manifest.format, "compression": _compression(manifest)}


def _compression(manifest: Manifest) -> str | None:
    return next(iter(manifest.compressed.values()), None)


def finished_splits(
    outputs: Mapping[str, Output], offered: Mapping[str, Source]
) -> dict[str, Manifest]:
    """The manifests of a dataset by split. Raises if the offered splits are not of its kind."""
    top = outputs[""]
    splits = [name for name in outputs if name and outputs[name].has_data]
    if top.has_data and "" not in offered:
        raise UsageError(
            f"{top.folder} has no splits, and the input has {', '.join(offered)}; "
            "give the input of one split, or choose another folder"
        )
    if splits and "" in offered:
        raise UsageError(
            f"{top.folder} has the splits {', '.join(splits)}, and the input has none; "
            f"say which it joins, as with -o {top.folder / splits[0]}"
        )
    for name in splits:
        if not outputs[name].finished and name not in offered:
            raise UsageError(
                f"{outputs[name].folder} is unfinished; run the command that began it again, "
                "or delete it"
            )
    return {name: output.finished for name, output in outputs.items() if output.finished}


def options_for(manifest: Manifest, options: Options, folder: Location) -> Options:
    """The options for adding to a dataset. Raises if they ask for shards of another kind."""
    kinds = {
        "format": (options.format.name, manifest.format),
        "compression": (options.compression, _compression(manifest)),
    }
    for option, (asked, stored) in kinds.items():
        if asked != stored:
            raise UsageError(
                f"{folder} has the {option} {stored}, not {asked}; leave --{option} out to append, "
                "or change it with `shardkit convert shards`"
            )
    if options.shuffle and is_in_time_order(manifest):
        raise UsageError(f"{folder} is in order of time, and stays so; leave --shuffle out")
    return dataclasses.replace(options, shuffle=bool(options.shuffle))
