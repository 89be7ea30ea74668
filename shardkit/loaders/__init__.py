"""Loaders. `Loader` needs no framework; the others are in the submodules named after theirs."""

from shardkit.loaders.loader import Loader
from shardkit.loaders.weights import balanced_weights, mixture_weights

__all__ = ["Loader", "balanced_weights", "mixture_weights"]
