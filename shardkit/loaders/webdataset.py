"""A ready webdataset pipeline over tar shards."""

import functools
import itertools
import random
from collections.abc import Iterable, Iterator
from typing import Any

from shardkit.base.extras import needs
from shardkit.core.fields import Image
from shardkit.core.schema import KEY, Sample
from shardkit.formats.base import Layout, decode_text
from shardkit.formats.tar.names import KEY_EXTENSION, unescape_key
from shardkit.formats.tar.reader import stored_values
from shardkit.loaders import native
from shardkit.order import choose_ranks

with needs("webdataset"):
    import webdataset
    from webdataset.utils import pytorch_worker_info

__all__ = ["webdataset_pipeline"]


def webdataset_pipeline(
    data: native.Shards,
    *,
    shuffle: bool = True,
    shuffle_buffer: int = 1000,
    rank: int | None = None,
    world_size: int | None = None,
    decode_images: bool = True,
) -> Any:
    """A `webdataset.DataPipeline` of samples with the schema's names and the true keys.

    Each sample goes to one DataLoader worker of one rank, also when there are fewer shards than
    workers. Ranks may differ in count, and the shuffle is not repeatable. The ranks are torch's
    unless given. With `decode_images=False`, images stay encoded bytes.
    """
    shards = native.open_as(data, "tar", "webdataset")
    # Chosen here, since a spawned worker has no process group.
    ranks = choose_ranks(rank, world_size, pytorch_worker_info()[:2])
    paths = [str(shard.path) for shard in shards.shards]
    stages = [functools.partial(_own_samples, paths, ranks, shuffle)]
    if shuffle:
        stages.append(webdataset.shuffle(shuffle_buffer))
    decode = functools.partial(_decoded, shards.shards[0].layout, decode_images)
    return webdataset.DataPipeline(*stages, webdataset.map(decode))


def _own_samples(
    paths: list[str], ranks: tuple[int, int], shuffle: bool
) -> Iterator[dict[str, Any]]:
    """This worker's samples: split by shard while there are enough, and by sample after that."""
    _, _, worker, workers = pytorch_worker_info()
    first, step = 0, 1
    for part, parts in (ranks, (worker, workers)):
        if step == 1 and len(paths) >= parts:
            paths = paths[part::parts]
        else:
            first, step = first + part * step, step * parts
    if shuffle and step == 1:
        paths = random.SystemRandom().sample(paths, len(paths))
    for sample in itertools.islice(_samples(paths), first, None, step):
        # webdataset.map puts the tar's key back after decoding, so it is mended first.
        true_key = sample.get(KEY_EXTENSION.decode())
        escaped = sample[KEY].encode()
        sample[KEY] = unescape_key(escaped) if true_key is None else decode_text(true_key)
        yield sample


def _samples(paths: Iterable[str]) -> Iterator[dict[str, Any]]:
    for path in paths:
        with open(path, "rb") as stream:
            members = webdataset.tariterators.tar_file_expander([{"url": path, "stream": stream}])
            yield from webdataset.tariterators.group_by_keys(members)


def _decoded(layout: Layout, decode_images: bool, members: dict[str, Any]) -> Sample:
    sample = {KEY: members[KEY]}
    for name, field in layout.schema.items():
        content = next(members[e] for e in layout.names[name].split(";") if e in members)
        (stored,) = stored_values(layout, name, [content])
        sample[name] = field.decode(stored) if decode_images or field != Image() else stored
    return sample
