"""LitData and MosaicML's Streaming, which load from formats of their own and decode with Pillow."""

import functools
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from shardkit.operations.bench.contenders.pillow import pillow_decode
from shardkit.operations.bench.suite.writers import labelled
from shardkit.operations.bench.workload import BATCH_SIZE, Epoch


def _samples(images: Path) -> Iterator[dict[str, Any]]:
    for path, label in labelled(images):
        yield {"image": Path(path).read_bytes(), "label": label}


def _decoder(images: Path) -> Callable[[dict[str, Any]], dict[str, Any]]:
    return functools.partial(pillow_decode, ["image"], [] if images.name == "thumbs" else ["image"])


def litdata_epochs(path: str, workers: int) -> Epoch:
    """LitData's loader on a folder of images, which it first writes in its own format."""
    os.environ["LITDATA_DISABLE_VERSION_CHECK"] = "1"  # It would ask a server for its latest.
    import litdata

    images, chunks = Path(path), f"{path}.litdata"
    if not os.path.exists(chunks):
        os.mkdir(chunks)
        cache = litdata.streaming.Cache(chunks, chunk_bytes="64MB")
        for number, sample in enumerate(_samples(images)):
            cache[number] = sample
        cache.done()
        cache.merge()
    data = litdata.StreamingDataset(chunks, shuffle=True, transform=_decoder(images))
    loader = litdata.StreamingDataLoader(data, batch_size=BATCH_SIZE, num_workers=workers)
    return lambda: (batch["label"] for batch in loader)


def streaming_epochs(path: str, workers: int) -> Epoch:
    """Streaming's dataset on a folder of images, which it first writes as MDS shards."""
    import streaming
    from torch.utils.data import DataLoader

    images, shards = Path(path), f"{path}.mds"
    if not os.path.exists(shards):
        with streaming.MDSWriter(out=shards, columns={"image": "bytes", "label": "int"}) as writer:
            for sample in _samples(images):
                writer.write(sample)
    decode = _decoder(images)

    class Decoded(streaming.StreamingDataset):  # type: ignore[misc]
        def __getitem__(self, index: int) -> dict[str, Any]:
            return decode(super().__getitem__(index))

    data = Decoded(local=shards, shuffle=True, batch_size=BATCH_SIZE)
    loader: Any = DataLoader(data, BATCH_SIZE, num_workers=workers, persistent_workers=True)
    return lambda: (batch["label"] for batch in loader)
