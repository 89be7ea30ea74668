"""WebDataset tar shards, with DALI's index."""

from shardkit.formats.base import Format
from shardkit.formats.records import Indexing
from shardkit.formats.tar.headers import starts_with_header
from shardkit.formats.tar.index import make_index, meaning, surely_fits
from shardkit.formats.tar.names import stored_names
from shardkit.formats.tar.reader import TarReader
from shardkit.formats.tar.records import TarRecords
from shardkit.formats.tar.writer import TarWriter

_INDEXING = Indexing(make_index, surely_fits, meaning)
TAR = Format("tar", starts_with_header, TarRecords, _INDEXING, stored_names, TarWriter, TarReader)
