"""TFRecord files of `tf.train.Example`, with DALI's index."""

from shardkit.formats.base import Format
from shardkit.formats.tfrecord.features import stored_names
from shardkit.formats.tfrecord.framing import make_index, starts_with_record
from shardkit.formats.tfrecord.reader import TFRecordReader
from shardkit.formats.tfrecord.writer import TFRecordWriter

TFRECORD = Format(
    "tfrecord", starts_with_record, stored_names, TFRecordWriter, TFRecordReader, make_index
)
