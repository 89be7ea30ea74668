"""TFRecord files of `tf.train.Example`, with DALI's index."""

from shardkit.formats.base import Format
from shardkit.formats.records import Indexing
from shardkit.formats.tfrecord.features import stored_names
from shardkit.formats.tfrecord.framing import make_index, starts_with_record, surely_fits
from shardkit.formats.tfrecord.reader import TFRecordReader
from shardkit.formats.tfrecord.records import Examples
from shardkit.formats.tfrecord.writer import TFRecordWriter

_INDEXING = Indexing(make_index, surely_fits, bytes.split)
TFRECORD = Format(
    "tfrecord",
    starts_with_record,
    Examples,
    _INDEXING,
    stored_names,
    TFRecordWriter,
    TFRecordReader,
)
