"""Files that go with a sample by its name, such as a.txt with the caption of a.jpg."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from shardkit.base.errors import DataError
from shardkit.base.units import plural
from shardkit.core.fields import Bytes, Field, Text
from shardkit.sources.labelling.columns import Values
from shardkit.sources.labelling.request import Found
from shardkit.storage import paths
from shardkit.storage.naming import without_suffix
from shardkit.storage.reading import read_file
from shardkit.storage.text import read_text

_TEXT_SUFFIXES = frozenset({
    "txt", "text", "caption", "cap", "tags", "cls", "json", "jsonl", "geojson",
    "xml", "yaml", "yml", "toml", "csv", "tsv", "md", "html",
})  # fmt: skip
_SUFFIXES_TRIED = 4


def find_sidecars(found: Found, suffix: str) -> list[str | None]:
    """The name of each file's sidecar: beside it, or else the only one of its name elsewhere."""
    by_stem = {
        name[: -len(suffix) - 1]: name
        for name in found.others
        if name.lower().endswith(f".{suffix.lower()}")
    }
    beside = [by_stem.get(without_suffix(name)) or by_stem.get(name) for name in found.names]
    if any(beside) or not by_stem:
        return beside
    # In a folder of their own, as captions/ beside images/. One folder may differ, and no more.
    by_place = defaultdict(set)
    for stem, name in by_stem.items():
        for place in _places(stem):
            by_place[place].add(name)
    fitting = [
        set[str]().union(*(by_place.get(place, ()) for place in _places(without_suffix(name))))
        for name in found.names
    ]
    claims = Counter(name for names in fitting for name in names)
    return [
        min(names) if len(names) == 1 and claims[min(names)] == 1 else None for names in fitting
    ]


def _places(stem: str) -> list[str]:
    """A path as it is, and with each of its folders in turn left out."""
    parts = stem.split("/")
    return [stem, *("/".join(parts[:cut] + parts[cut + 1 :]) for cut in range(len(parts) - 1))]


def sidecar_files(found: Found, suffix: str, notes: list[str]) -> Values:
    """The location of each file's sidecar, with the field that their contents have."""
    sidecars = find_sidecars(found, suffix)
    lacking = [name for name, sidecar in zip(found.names, sidecars, strict=True) if not sidecar]
    if len(lacking) == len(sidecars):
        raise DataError(
            f"{found.where}: no image has a .{suffix} file of its name, as "
            f"{without_suffix(lacking[0])}.{suffix} would be; check --sidecars, and give the "
            "folder that holds both as the input, or for masks see --mask-suffix"
        )
    name, sidecar = next(pair for pair in zip(found.names, sidecars, strict=True) if pair[1])
    notes.append(f"{suffix!r} is from files such as {sidecar}, which goes with {name}")
    if lacking:
        count = plural(len(lacking), "image")
        notes.append(f"{suffix!r} is None for {count} with no such file, such as {lacking[0]}")
    kind = Text() if suffix.lower() in _TEXT_SUFFIXES else Bytes()
    return Values(kind, [found.others[sidecar] if sidecar else None for sidecar in sidecars])


def read_sidecars(kind: Field, files: Sequence[str | None]) -> list[str | bytes | None]:
    """The contents of some sidecars."""

    def read(file: str) -> str | bytes:
        return read_text(paths.locate(file)) if isinstance(kind, Text) else read_file(file)

    contents = iter(paths.for_each(read, [file for file in files if file]))
    return [next(contents) if file else None for file in files]


def unread_sidecars(found: Found) -> Iterator[tuple[str, list[str]]]:
    """The commonest suffixes of the other files that are sidecars, each with those files."""
    suffixes = Counter(
        name.rpartition(".")[2] for name in found.others if without_suffix(name) != name
    )
    for suffix, _ in suffixes.most_common(_SUFFIXES_TRIED):
        sidecars = list(filter(None, find_sidecars(found, suffix)))
        if sidecars:
            yield suffix, sidecars
