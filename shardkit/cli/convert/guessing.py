"""Which subcommand the inputs seem meant for, to say so after a failure."""

import glob
import itertools
import os
import re
from collections import Counter
from collections.abc import Iterable

_NAMES = {
    "images": r"\.(jpe?g|png|webp|bmp|gif)$",
    "geotiff": r"\.(tiff?|vrt|jp2)$",
    "era5": r"\.(nc4?|grib2?|grb2?)$",
    "arrays": r"\.(np[yz]|h5|hdf5)$",
    "shards": r"\.(tar|tgz|tfrecords?|beton|rec|mdb)$|-\d+-of-\d+$",
}
_FILES_SEEN = 200


def likely_command(inputs: Iterable[str]) -> str | None:
    """By the suffixes of some local files."""
    found = (path for given in inputs for path in (given, *itertools.islice(glob.iglob(given), 9)))
    names = (name for path in found for name in _names_in(path))
    votes = Counter(
        command
        for name in itertools.islice(names, _FILES_SEEN)
        for command, pattern in _NAMES.items()
        if re.search(pattern, name, re.IGNORECASE)
    )
    return next(iter(votes)) if len(votes) == 1 else None


def _names_in(path: str) -> Iterable[str]:
    if os.path.isfile(path):
        return [path]
    return (name for _, _, names in os.walk(path) for name in names)
