"""NVIDIA DALI: a loader with exact epochs, and DALI's own readers for your own graphs."""

from shardkit.base.extras import needs

with needs("dali"):
    import nvidia.dali  # noqa: F401
    import torch  # noqa: F401

from shardkit.loaders.dali.features import FixedLength, VariableLength
from shardkit.loaders.dali.loader import DaliLoader
from shardkit.loaders.dali.nodes import Nodes
from shardkit.loaders.dali.readers import epoch_iterator, reader_nodes

__all__ = ["DaliLoader", "FixedLength", "Nodes", "VariableLength", "epoch_iterator", "reader_nodes"]
