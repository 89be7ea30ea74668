"""Named nodes on DALI's native readers, for graphs that users write."""

import secrets
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from nvidia.dali import Pipeline, fn, types
from nvidia.dali.plugin.pytorch import DALIGenericIterator, DALIRaggedIterator, LastBatchPolicy
from nvidia.dali.plugin.pytorch.torch_utils import to_torch_type

from shardkit.base.errors import UsageError
from shardkit.core.schema import Schema
from shardkit.datasets.dataset import Dataset
from shardkit.datasets.manifest import index_path
from shardkit.formats import detect
from shardkit.formats.base import Layout
from shardkit.formats.discovery import shard_files
from shardkit.loaders import native
from shardkit.loaders.dali.caffe import caffe_nodes
from shardkit.loaders.dali.indexes import (
    given_indexes,
    index_for,
    recordio_index,
    require_as_many,
    require_one_each,
)
from shardkit.loaders.dali.tars import extensions_in, tar_nodes
from shardkit.loaders.dali.tfrecords import feature_nodes, schema_nodes
from shardkit.sources.images import ImageFolder
from shardkit.storage import paths
from shardkit.storage.reading import OpenFile

READER_NAME = "reader"

_Fields = Sequence[str] | Mapping[str, str] | None
_Features = Mapping[str, Any] | None
_Indexes = list[Path] | None


def reader_nodes(
    data: native.Shards | None = None,
    fields: Sequence[str] | Mapping[str, str] | None = None,
    *,
    features: Mapping[str, Any] | None = None,
    **options: Any,
) -> dict[str, Any]:
    """Add the right native reader to the current pipeline, and return its outputs by name.

    Images, text and bytes come as uint8 bytes; arrays and labels are decoded. The order is DALI's
    own, and there is no `__key__` or `__valid__`. With the default options and `epoch_iterator`,
    each sample comes once an epoch.

    Args:
        data: A tar or TFRecord dataset, other tools' tars or TFRecords, RecordIO files, Caffe
            LMDB folders, or a folder of images. Missing indexes are built in the cache folder.
        fields: The fields to read. For other tools' tars these are extensions, or names for them
            as in `{"image": "jpg;png"}`; by default the members of the first sample.
        features: For other tools' TFRecords: DALI's `FixedLenFeature` or `VarLenFeature` for each,
            or a `FixedLength` or `VariableLength`.
        options: For the reader, such as `shard_id`, `num_shards`, `random_shuffle` and `seed`.
            DALI's `path` may stand for `data`, and an `index_path` is checked against the data.
    """
    places = [data, options.pop("path", None), options.pop("paths", None)]
    given = [place for place in places if place is not None]
    if len(given) != 1:
        raise UsageError("give reader_nodes its data once: as the first argument, or as path=")
    indexes = given_indexes(options)
    options = {"name": READER_NAME, "pad_last_batch": True, **options}
    if options.get("seed") in (None, -1):  # Two readers of one dataset must share a seed.
        inherited = Pipeline.current().seed
        options["seed"] = secrets.randbits(62) if inherited in (None, -1) else inherited
    options.setdefault("stick_to_shard", not options.get("shuffle_after_epoch"))
    found = native.foreign_paths(given[0], "DALI's reader")
    if found:
        return _foreign_nodes(found, fields, features, indexes, options)
    dataset = native.whole_shards(given[0], "DALI")
    return _dataset_nodes(dataset, fields, features, indexes, options)


def _dataset_nodes(
    data: Dataset, fields: _Fields, features: _Features, given: _Indexes, options: dict[str, Any]
) -> dict[str, Any]:
    format = data.shards[0].format
    if not format.indexing:
        raise UsageError(f"DALI has no reader for {format.name} files; use DaliLoader")
    native.open_as(data, format.name, "DALI's reader")
    if options.get("num_shards", 1) > len(data):
        raise UsageError(
            f"DALI's readers cannot share {len(data)} samples among more ranks; use DaliLoader"
        )
    files = [paths.local(shard.path, "DALI") for shard in data.shards]
    if features:
        return feature_nodes(files, features, options, given)
    indexes = [
        Path(str(index_path(file))) if shard.stored_index() else index_for(file)
        for shard, file in zip(data.shards, files, strict=True)
    ]
    _require_whole(given, indexes)
    stored = data.shards[0].layout.schema
    stored.require(fields or ())
    schema = Schema({name: stored[name] for name in fields or stored})
    layout = Layout(schema, {name: data.shards[0].layout.names[name] for name in schema})
    if format.name == "tar":
        return tar_nodes(files, indexes, layout.names, options)
    return schema_nodes(files, indexes, layout, options)


def _foreign_nodes(
    found: list[Path],
    fields: _Fields,
    features: _Features,
    given: _Indexes,
    options: dict[str, Any],
) -> dict[str, Any]:
    files = [paths.local(file, "DALI") for file in shard_files(found)]
    formats = {detect(OpenFile(file)).name for file in files}
    if given and formats <= {"lmdb"}:
        raise UsageError(f"{found[0]} is read with no index; leave index_path out")
    if not files:
        return _image_folder_nodes(found, options)
    if formats == {"lmdb"}:
        return caffe_nodes(files, options)
    if formats == {"recordio"}:
        index = recordio_index(files)
        _require_whole(given, [index])
        names = list(map(str, files))
        image, label = fn.readers.mxnet(path=names, index_path=[str(index)], **options)
        return {"image": image, "label": label}
    if formats == {"tar"}:
        indexes = list(map(index_for, files))
        _require_whole(given, indexes)
        named = fields if isinstance(fields, Mapping) else {name: name for name in fields or ()}
        return tar_nodes(files, indexes, named or extensions_in(indexes[0]), options)
    if formats != {"tfrecord"}:
        raise UsageError(f"DALI has no one reader for {' and '.join(sorted(formats))} files")
    if not features:
        raise UsageError(f"{files[0]} has no manifest, so list what to read with features=")
    return feature_nodes(files, features, options, given)


def _require_whole(given: _Indexes, ours: list[Path]) -> None:
    """Check that the user's indexes leave no sample out, since ours are read in their place."""
    if given:
        require_one_each(ours, given)
        for index, own in zip(given, ours, strict=True):
            require_as_many(index, own)


def _image_folder_nodes(found: list[Path], options: dict[str, Any]) -> dict[str, Any]:
    folder = ImageFolder(found)
    if folder.splits:
        raise UsageError(
            f"{found[0]} holds the splits {', '.join(folder.splits)}; give one of them"
        )
    labels = folder.labels.tolist() if "label" in folder.schema else None
    image, label = fn.readers.file(files=folder.files, labels=labels, **options)
    return {"image": image, "label": label[0]} if labels else {"image": image}


def epoch_iterator(
    pipeline: Any, names: Sequence[str], ragged: Sequence[str] = (), reader_name: str = READER_NAME
) -> Any:
    """DALI's PyTorch iterator, set so that each loop gives each of the shard's samples once.

    `names` label the pipeline's outputs; those in `ragged` come as lists of tensors. The last
    batch is short, and on a rank with a smaller shard it can have no rows.
    """
    # The plugin's table lacks these, though torch has them.
    for name in ("uint16", "uint32", "uint64"):
        to_torch_type.setdefault(getattr(types, name.upper()), getattr(torch, name))
    settings = {"reader_name": reader_name, "last_batch_policy": LastBatchPolicy.PARTIAL}
    if not ragged:
        return DALIGenericIterator(pipeline, list(names), **settings)
    kinds = [
        DALIRaggedIterator.SPARSE_LIST_TAG if name in ragged else DALIRaggedIterator.DENSE_TAG
        for name in names
    ]
    return DALIRaggedIterator(pipeline, list(names), output_types=kinds, **settings)
