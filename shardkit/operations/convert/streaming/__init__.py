"""Converting samples that come one at a time, in a number that is not known beforehand.

A `Spool` checks them and holds them on disk as a source. `ShardByShard` writes a spool
whenever it is full, by the same job as any conversion. `Writer` is what users see.
"""
