"""Which subcommand the inputs seem meant for, to say so after a failure."""

import glob
import itertools
import os
import re
from collections.abc import Iterable, Iterator

_NAMES = {
    "images": r"\.(jpe?g|png|webp|bmp|gif)$",
    "geotiff": r"\.(tiff?|vrt|jp2)$",
    "era5": r"\.(nc4?|grib2?|grb2?)$",
    "arrays": r"\.(np[yz]|h5|hdf5)$",
    "shards": r"\.(tar|tgz|tfrecords?|beton|rec|mdb)$|-\d+-of-\d+$",
}
_FILES_SEEN = 200
_MATCHES_SEEN = 9


def likely_command(inputs: Iterable[str]) -> str | None:
    """The subcommand that the suffixes of the first few local files suggest, if just one fits."""
    commands = set()
    for name in itertools.islice(_file_names(inputs), _FILES_SEEN):
        for command, pattern in _NAMES.items():
            if re.search(pattern, name, re.IGNORECASE):
                commands.add(command)
    return commands.pop() if len(commands) == 1 else None


def _file_names(inputs: Iterable[str]) -> Iterator[str]:
    for given in inputs:
        matches = itertools.islice(glob.iglob(given), _MATCHES_SEEN)
        for path in (given, *matches):
            if os.path.isfile(path):
                yield path
            for _, _, names in os.walk(path):
                yield from names
