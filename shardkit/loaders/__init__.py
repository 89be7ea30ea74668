"""Loaders. `Loader` needs no framework; the others are in the submodules named after theirs."""

from shardkit.loaders.agreement import RankMismatchWarning
from shardkit.loaders.loader import Loader
from shardkit.loaders.weights import balanced_weights, mixture_weights

__all__ = ["Loader", "RankMismatchWarning", "balanced_weights", "mixture_weights"]
