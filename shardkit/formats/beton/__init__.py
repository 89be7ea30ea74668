"""FFCV's `.beton` files, version 2. A dataset is several of them, each a whole beton."""

from shardkit.formats.base import Format
from shardkit.formats.beton.reader import BetonReader
from shardkit.formats.beton.records import BetonRecords
from shardkit.formats.beton.slots import stored_names
from shardkit.formats.beton.structure import starts_with_header
from shardkit.formats.beton.writer import BetonWriter

BETON = Format(
    "beton", starts_with_header, BetonRecords, None, stored_names, BetonWriter, BetonReader
)
