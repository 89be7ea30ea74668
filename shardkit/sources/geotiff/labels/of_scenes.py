"""One label, or a list of them, for each whole scene: from its path, a table or a JSON file."""

import json
from collections.abc import Sequence
from dataclasses import replace

from shardkit.base.errors import DataError
from shardkit.sources.geotiff.labels.options import LabelOptions
from shardkit.sources.geotiff.layout.names import Named, by_name
from shardkit.sources.geotiff.scenes import Scene
from shardkit.sources.geotiff.vectors.finding import suffix_of
from shardkit.sources.labelling.annotations import Annotations
from shardkit.sources.labelling.folders import Layout
from shardkit.sources.labelling.labelled import label_files
from shardkit.sources.labelling.request import Found, Request, as_names
from shardkit.sources.labelling.rows import Sheet, object_rows
from shardkit.sources.labelling.table import TableFile
from shardkit.storage import paths
from shardkit.storage.text import read_text

_NAME_COLUMN = "scene name"


def label_scenes(
    scenes: Sequence[Scene], options: LabelOptions, where: str
) -> tuple[list[Scene], Annotations, list[str]]:
    """The scenes that are kept, with their splits; their annotations; and notes on those."""
    # With a suffix, since a table may name them with one or without.
    names = [scene.name + suffix_of(scene.base.file.address) for scene in scenes]
    found = Found(where, names, empty_folders=[], others={})
    records = _records(scenes, names, options.found.files)
    request = Request(
        labels=list(options.found.files),
        label_column=options.label_column,
        path_column=_NAME_COLUMN if records else options.path_column,
        columns=as_names(options.columns),
        multi_label=options.multi_label,
        classes=options.classes,
    )
    splits = [scene.split for scene in scenes if scene.split is not None]
    stated = Layout(splits, [scene.class_name or "" for scene in scenes])
    labelled = label_files(found, request, stated, [records] if records else [])
    kept = [scenes[place] for place in labelled.places]
    if labelled.splits:
        pairs = zip(kept, labelled.splits, strict=True)
        kept = [replace(scene, split=split) for scene, split in pairs]
    annotations = Annotations.of(labelled, found)
    return kept, annotations, list(annotations.describe([scene.name for scene in kept]))


def _records(
    scenes: Sequence[Scene], names: Sequence[str], files: Sequence[str]
) -> TableFile | None:
    """The JSON files as one table, if they are named after the scenes as BigEarthNet's are."""
    if not files or any(suffix_of(file) != ".json" for file in files):
        return None
    ours = [Named.of(scene.name, scene.base) for scene in scenes]
    pairs = by_name(ours, Named.of_files(files))
    records = []
    for name, numbers in zip(names, pairs, strict=True):
        if len(numbers) > 1:
            both = " and ".join(files[number] for number in numbers[:2])
            raise DataError(f"{name} fits both {both}; choose one kind with a glob in --labels")
        records += [{_NAME_COLUMN: name} | _record_in(files[number]) for number in numbers]
    if not records:
        return None
    folder = paths.locate(paths.common_folder(files))
    rows = object_rows(folder, list(enumerate(records, 1)))
    return TableFile(folder, "the scenes' JSON files", sheet=Sheet(rows, None))


def _record_in(file: str) -> dict[str, object]:
    path = paths.locate(file)
    try:
        record = json.loads(read_text(path))
    except (ValueError, RecursionError) as error:
        raise DataError(f"{path} is not valid JSON ({error}); mend it there") from None
    return record if isinstance(record, dict) else {"labels": record}
