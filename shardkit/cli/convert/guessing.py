"""Which subcommand the inputs seem meant for, to say so after a failure."""

import glob
import itertools
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence

_NAMES = {
    "images": r"\.(jpe?g|png|webp|bmp|gif)$",
    "geotiff": r"\.(tiff?|vrt|jp2)$",
    "era5": r"\.(nc4?|grib2?|grb2?)$",
    "arrays": r"\.(np[yz]|h5|hdf5)$",
    "parquet": r"\.(parquet|parq)$",
    "shards": r"\.(tar|tgz|tfrecords?|beton|rec|mdb)$|-\d+-of-\d+$",
}
_BESIDE_IMAGES = {
    "coco": r"(instances|person_keypoints)[^/]*\.json$|\.coco\.json$",
    "yolo": r"(^|/)data(set)?\.ya?ml$|(^|/)labels/.*\.txt$",
    "voc": r"(?<!\.aux)\.xml$",
}
_FILES_SEEN = 200
_SEEN_IN_A_FOLDER = 20
_MATCHES_SEEN = 9


def likely_command(inputs: Iterable[str]) -> str | None:
    """The subcommand that the suffixes of the first few local files suggest, if just one fits."""
    names = list(itertools.islice(_file_names(inputs), _FILES_SEEN))
    commands = _fitting(_NAMES, names)
    if commands <= {"images"}:
        commands = _fitting(_BESIDE_IMAGES, names) or commands
    return commands.pop() if len(commands) == 1 else None


def _fitting(patterns: Mapping[str, str], names: Sequence[str]) -> set[str]:
    return {
        command
        for command, pattern in patterns.items()
        if any(re.search(pattern, name, re.IGNORECASE) for name in names)
    }


def _file_names(inputs: Iterable[str]) -> Iterator[str]:
    for given in inputs:
        matches = itertools.islice(glob.iglob(given), _MATCHES_SEEN)
        for path in (given, *matches):
            if os.path.isfile(path):
                yield path
            for folder, _, names in os.walk(path):
                # Few of each folder, so that the annotations are reached after the images.
                yield from (f"{folder}/{name}" for name in names[:_SEEN_IN_A_FOLDER])
