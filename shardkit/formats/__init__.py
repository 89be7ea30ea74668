"""The shard formats, by name and by content."""

from shardkit.base.errors import DataError, UsageError
from shardkit.formats.base import FileType, Format
from shardkit.formats.beton import BETON
from shardkit.formats.caffe import LMDB
from shardkit.formats.mds import MDS
from shardkit.formats.mds.packing import MDS_NAME
from shardkit.formats.recordio import RECORDIO
from shardkit.formats.tar import TAR
from shardkit.formats.tar.index import is_empty
from shardkit.formats.tfrecord import TFRECORD
from shardkit.storage.inflating import inflated_head
from shardkit.storage.paths import locate
from shardkit.storage.reading import File

FORMATS = {format.name: format for format in (TAR, TFRECORD, BETON)}
"""The formats that can be written."""
# The surest signature comes first: MDS shards and betons have no magic number.
FILE_TYPES = {kind.name: kind for kind in (TAR, TFRECORD, RECORDIO, LMDB, MDS, BETON)}
"""The types of file that can be read."""

_HEAD_BYTES = 4096
_COMPRESSION = {
    b"\x1f\x8b": ("gzip", "gunzip"),
    b"BZh": ("bzip2", "bunzip2"),
    b"\xfd7zXZ\0": ("xz", "unxz"),
    b"\x28\xb5\x2f\xfd": ("zstd", "unzstd"),
    b"PK\x03\x04": ("zip", "unzip"),
}


def get_format(name: str) -> Format:
    """The writable format of this name. Raises UsageError if there is none."""
    if name not in FORMATS:
        raise UsageError(f"there is no format {name!r}; the formats are {', '.join(FORMATS)}")
    return FORMATS[name]


def identify(file: File) -> tuple[FileType, bool]:
    """A file's type by its content, and whether that must be streamed from gzip or zlib."""
    head, path = file.head(_HEAD_BYTES), file.path
    if MDS_NAME.fullmatch(locate(path).name):  # Two of its codecs have no signature.
        return MDS, False
    if not head and str(path).endswith((".tar", ".beton", ".tgz", ".gz", ".mdb")):
        raise DataError(f"{path} is empty (it ends at offset 0); copy or write the file again")
    for kind in FILE_TYPES.values():
        if kind.recognises(head):
            return kind, False
    inner = inflated_head(head, _HEAD_BYTES)
    if inner:
        for kind in (TAR, TFRECORD):
            if kind.recognises(inner):
                return kind, True
    for magic, (name, tool) in _COMPRESSION.items():
        if head.startswith(magic):
            raise DataError(
                f"{path} is compressed ({name} header at offset 0) and not a tar or TFRecord "
                f"that can be streamed; unpack it first with {tool}"
            )
    raise DataError(
        f"{path} is not a tar, TFRecord, beton, RecordIO, LMDB or MDS file, or is cut or damaged "
        f"in its first header (offset 0 holds {head[:12]!r}); "
        "check the path, or copy the file again"
    )


def detect(file: File) -> FileType:
    """The type of a file for DALI. Raises DataError if it is compressed, or an empty tar."""
    kind, is_packed = identify(file)
    if is_packed:
        raise needs_converting(file)
    if kind is TAR and is_empty(file):
        raise DataError(f"{file.path} holds no samples from offset 0 to its end; leave it out")
    return kind


def needs_converting(file: File) -> DataError:
    """The error for a gzip or zlib file that was to be read at random."""
    name = "gzip" if file.head(2) == b"\x1f\x8b" else "zlib"
    return DataError(
        f"{file.path} is compressed ({name} header at offset 0), which rules out random access; "
        f"convert it first: shardkit convert shards {file.path} -o FOLDER"
    )
