"""Adding to a finished dataset, at a cost that follows the new data.

The steps, each in a module of its own:

1. `continuing` gives the source what it needs of the dataset, such as its normalisation.
2. `sides` reads the keys of the dataset and of the source, and `matching` pairs them.
3. `changes` compares the pairs that the ledger does not show to be unchanged.
4. `layout` places the new samples, and `addition` writes them, in the form that `fitting` gives.
5. `statistics` and `history` bring the manifest up to date, and `output.extend` publishes it.
"""

from shardkit.operations.convert.appending.continuing import (
    changed_arguments,
    continued,
    manifests_in,
)
from shardkit.operations.convert.appending.planning import Append
from shardkit.operations.convert.appending.target import (
    aimed_at_whole,
    finished_splits,
    inherited_options,
)

__all__ = [
    "Append",
    "aimed_at_whole",
    "changed_arguments",
    "continued",
    "finished_splits",
    "inherited_options",
    "manifests_in",
]
