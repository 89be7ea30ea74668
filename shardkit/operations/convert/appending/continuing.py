"""Making a source again with what it needs from the dataset that it is appended to.

A reader says what that is in a static method `arguments_for_append(arguments, earlier, attrs)`. It
gets the arguments of its call, those of its calls that made the dataset, and the dataset's attrs,
and returns the arguments to change.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from shardkit import sources
from shardkit.core.origins import CALL, as_recorded, origin_of
from shardkit.core.source import Source
from shardkit.datasets.manifest import Manifest, split_folders, to_plain_json
from shardkit.storage.paths import MANIFEST_NAME, Location


def manifests_in(folder: Location) -> list[Manifest]:
    """The manifest of a dataset, or those of its finished splits."""
    places = [folder, *split_folders(folder)]
    return [Manifest.read(place) for place in places if (place / MANIFEST_NAME).exists()]


def changed_arguments(
    reader: str, arguments: Mapping[str, Any], manifests: Sequence[Manifest]
) -> dict[str, Any]:
    """What one of shardkit's readers changes of its arguments, to add to a dataset."""
    hook = getattr(getattr(sources, reader), "arguments_for_append", None)
    if hook is None or not manifests:
        return {}
    calls = (call for manifest in manifests for call in _calls_in(manifest.source))
    earlier = [call["arguments"] for call in calls if call[CALL] == reader]
    return dict(hook(arguments, earlier, manifests[0].attrs))


def continued(source: Source, manifests: Sequence[Manifest]) -> Source:
    """The source with its readers' changes. One that cannot be made again stays as it is."""
    # verify's package imports this one.
    from shardkit.operations.verify.replaying import NotRecorded, replay

    origin = origin_of(source)
    if origin.has_own_code:
        return source
    recorded, is_changed = to_plain_json(origin.to_json()), False
    for call in list(_calls_in(recorded)):
        if call[CALL] in sources.__all__:
            changes = changed_arguments(call[CALL], call["arguments"], manifests)
            call["arguments"] |= to_plain_json(as_recorded(changes))
            is_changed |= bool(changes)
    try:
        return replay(recorded, len(source.for_writing(None))) if is_changed else source
    except NotRecorded:
        return source


def _calls_in(recorded: Any) -> Iterator[dict[str, Any]]:
    """The calls in a recorded value, at any depth."""
    if isinstance(recorded, dict):
        if CALL in recorded and isinstance(recorded.get("arguments"), dict):
            yield recorded
        recorded = list(recorded.values())
    if isinstance(recorded, list):
        for each in recorded:
            yield from _calls_in(each)
