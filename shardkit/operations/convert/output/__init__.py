"""The output folder of a conversion, kept recoverable at every point where a run can be killed.

A conversion enters `claimed`, which locks the folder and gives an `Output` for each dataset. It
calls `Output.begin`, writes shards into `Output.target`, and calls `commit`, or to append
`extend`.

`states.py` lists the states that a folder goes through. The order of the file operations in this
package is what makes a kill harmless, so do not change it lightly.
"""

from shardkit.operations.convert.output.claiming import (
    claimed,
    require_apart,
    require_unclaimed,
    shared,
)
from shardkit.operations.convert.output.folder import Output, commit, extend
from shardkit.operations.convert.output.states import (
    ARRAY_SUFFIX,
    BEGUN_NAME,
    RECEIPT_SUFFIX,
    names_in,
)

__all__ = [
    "ARRAY_SUFFIX",
    "BEGUN_NAME",
    "RECEIPT_SUFFIX",
    "Output",
    "claimed",
    "commit",
    "extend",
    "names_in",
    "require_apart",
    "require_unclaimed",
    "shared",
]
