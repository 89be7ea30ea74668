"""WebDataset tar shards, with DALI's index."""

from shardkit.formats.base import Format
from shardkit.formats.tar.headers import starts_with_header
from shardkit.formats.tar.index import make_index
from shardkit.formats.tar.names import stored_names
from shardkit.formats.tar.reader import TarReader
from shardkit.formats.tar.writer import TarWriter

TAR = Format("tar", starts_with_header, stored_names, TarWriter, TarReader, make_index)
