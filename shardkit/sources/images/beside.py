"""The files that lie among the images, such as tables and captions, and what to say of them."""

import dataclasses
import re
from collections.abc import Iterator, Set

from shardkit.base.units import plural
from shardkit.sources.images.listing import Listing
from shardkit.sources.labelling.finding import unread_tables
from shardkit.sources.labelling.request import Found
from shardkit.sources.labelling.sidecars import unread_sidecars

_BOX_FILES = {
    "coco": re.compile(r"(?:^|/)instances_[^/]*\.json$|\.coco\.json$"),
    "voc": re.compile(r"(?:^|/)Annotations/[^/]*\.xml$"),
}


def on_unread_files(listing: Listing, found: Found, read: Set[str]) -> Iterator[str]:
    """Notes on the files whose locations are not among those `read`, and on how to keep them."""
    unread = {name: file for name, file in found.others.items() if file not in read}
    yield from dataclasses.replace(listing, others=unread).notes()
    for suffix, names in list(unread_sidecars(dataclasses.replace(found, others=unread))):
        for name in names:
            unread.pop(name, None)
        yield (
            f"Files such as {names[0]} go with {plural(len(names), 'image')}; "
            f"--sidecars {suffix} keeps them"
        )
    for command, kind in _BOX_FILES.items():
        boxes = next(filter(kind.search, found.others), None)
        if boxes:
            unread.pop(boxes, None)
            yield f"Files such as {boxes} have boxes; `shardkit convert {command}` keeps them"
    yield from unread_tables(dataclasses.replace(found, others=unread))
