"""MosaicML's MDS shards, read only."""

from shardkit.formats.base import FileType
from shardkit.formats.mds.header import starts_like_shard
from shardkit.formats.mds.records import MdsRecords

MDS = FileType("mds", starts_like_shard, MdsRecords, None)
