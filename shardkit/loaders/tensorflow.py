"""A ready `tf.data.Dataset` over TFRecord shards, in TensorFlow's own operators."""

from collections.abc import Sequence
from typing import Any

from shardkit.base.extras import needs
from shardkit.core.fields import Array, Field, Image, Scalar
from shardkit.core.schema import KEY
from shardkit.formats.tfrecord.features import SHAPE_SUFFIX, Kind, kind_of
from shardkit.loaders import native
from shardkit.order import choose_ranks

with needs("tensorflow"):
    import tensorflow as tf

__all__ = ["tf_dataset"]

_SHARDS_INTERLEAVED = 8


def tf_dataset(
    data: native.Shards,
    fields: Sequence[str] | None = None,
    *,
    shuffle: bool = True,
    shuffle_buffer: int = 1000,
    seed: int = 0,
    rank: int | None = None,
    world_size: int | None = None,
    decode_images: bool = True,
) -> Any:
    """Unbatched dicts of tensors, with `__key__`. Ranks share no sample, but may differ in count.

    Each pass reshuffles. With `decode_images=False`, images stay encoded strings.
    """
    shards = native.open_as(data, "tfrecord", "tf.data")
    rank, world_size = choose_ranks(rank, world_size)
    layout = shards.shards[0].layout
    stored, names = layout.schema, layout.names
    stored.require(fields or ())
    schema = {name: stored[name] for name in fields or stored}

    paths = [str(shard.path) for shard in shards.shards]
    by_file = len(paths) >= world_size
    files = tf.data.Dataset.from_tensor_slices(paths[rank::world_size] if by_file else paths)
    if not by_file:
        records = files.flat_map(tf.data.TFRecordDataset).shard(world_size, rank)
    elif shuffle:
        files = files.shuffle(len(paths), seed)
        records = files.interleave(tf.data.TFRecordDataset, _SHARDS_INTERLEAVED)
    else:
        records = files.flat_map(tf.data.TFRecordDataset)
    if shuffle:
        records = records.shuffle(shuffle_buffer, seed)

    features = {KEY: tf.io.FixedLenFeature((), tf.string)}
    for name, field in schema.items():
        features |= _features(names[name], field)

    def parse(record: Any) -> dict[str, Any]:
        found = tf.io.parse_single_example(record, features)
        sample = {KEY: found[KEY]}
        for name, field in schema.items():
            sample[name] = _value(found, names[name], field, decode_images)
        return sample

    parse = tf.autograph.experimental.do_not_convert(parse)
    return records.map(parse, num_parallel_calls=tf.data.AUTOTUNE)


def _features(name: str, field: Field) -> dict[str, Any]:
    """What to parse for the field stored as `name`: its values, and its shape if that varies."""
    dtype = {Kind.BYTES: tf.string, Kind.FLOAT: tf.float32, Kind.INT64: tf.int64}[kind_of(field)]
    features = {name: tf.io.FixedLenFeature((), dtype)}
    if isinstance(field, Array):
        if dtype == tf.float32:
            features[name] = tf.io.FixedLenSequenceFeature((), dtype, allow_missing=True)
        if not field.dense:
            features[name + SHAPE_SUFFIX] = tf.io.FixedLenFeature([len(field.shape)], tf.int64)
    return features


def _value(found: dict[str, Any], name: str, field: Field, decode_images: bool) -> Any:
    """A field's tensor, with its own dtype and shape, from the parsed features."""
    value = found[name]
    if isinstance(field, Image) and decode_images:
        # This operator reads PNG too.
        return tf.io.decode_jpeg(value, channels=3, dct_method="INTEGER_ACCURATE")
    if not isinstance(field, Array | Scalar):
        return value
    dtype = tf.as_dtype(field.dtype)
    if kind_of(field) == Kind.BYTES:
        # decode_raw lacks the wider unsigned types.
        raw = tf.as_dtype(f"int{8 * field.dtype.itemsize}") if field.dtype.kind == "u" else dtype
        value = tf.io.decode_raw(value, raw)
    value = tf.cast(value, dtype)
    if field.dense:
        return tf.reshape(value, field.dense[0])
    return tf.ensure_shape(tf.reshape(value, found[name + SHAPE_SUFFIX]), field.shape)
