"""Shards read back as a source: shardkit's own folders, and other tools' files."""
