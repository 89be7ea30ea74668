"""The writer that a program hands samples to."""

import os
import threading
import time
import warnings
import weakref
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from types import TracebackType
from typing import Any, Self

from shardkit.base.callers import warn_user
from shardkit.base.errors import StorageError, UsageError
from shardkit.base.on_error import OnError
from shardkit.core.fields import Field
from shardkit.datasets.manifest import to_plain_json
from shardkit.formats.compression import Compression
from shardkit.operations.convert.appending import finished_splits
from shardkit.operations.convert.output import Output, commit
from shardkit.operations.convert.request import Request
from shardkit.operations.convert.streaming.shard_by_shard import ShardByShard
from shardkit.operations.convert.streaming.spool import Spool
from shardkit.operations.convert.summary import Conversion, Outcome
from shardkit.sources.objects.accepting import field_names
from shardkit.storage import paths


class Writer:
    """A dataset that is written one sample at a time, for generators and streams of any length.

    Use it in a `with` block. The dataset appears when the block ends, and an exception that leaves
    the block commits nothing. Memory stays flat: one shard's samples wait in a temporary file, or
    with `shuffle` or `append` all of them do.

    Args:
        output: A new or empty folder, or the URL of one.
        format: "tar", which is the default, "tfrecord" or "beton".
        schema: The fields of every sample. By default they are inferred, and widened where later
            samples need it. An append takes the dataset's.
        fields: The names of the values, if the samples are tuples.
        attrs: What holds for the whole dataset, such as `{"classes": ["cat", "dog"]}`.
        shard_size: Roughly how large a shard is, "256MB" by default.
        shard_samples: The most samples in a shard, in place of `shard_size`.
        seed: Fixes the order in which shuffled samples are written.
        shuffle: Whether to shuffle all the samples before they are written.
        compression: "blosc" (fast) or "zstd" (smaller), for arrays of a fixed shape. Lossless.
        on_error: "fail" raises for a bad sample; "skip" lists it in the manifest and goes on.
        overwrite: Replace the dataset in `output`, once the new one is complete.
        append: Add the samples whose `__key__` the dataset in `output` lacks.
        replace: With `append`, store the new content of a key that has other content.

    Attributes:
        result: What was written, once the writer is closed.
    """

    def __init__(
        self,
        output: paths.PathLike,
        format: str | None = None,
        *,
        schema: Mapping[str, Field] | None = None,
        fields: str | Iterable[str] | None = None,
        attrs: Mapping[str, Any] | None = None,
        shard_size: int | str | None = None,
        shard_samples: int | None = None,
        seed: int = 0,
        shuffle: bool | None = None,
        compression: Compression | None = None,
        on_error: OnError = "fail",
        overwrite: bool = False,
        append: bool = False,
        replace: bool = False,
    ) -> None:
        self.result: Conversion | None = None
        self._was_aborted = False
        self._started, self._lock = time.perf_counter(), threading.RLock()
        folder, names = paths.locate(output), field_names(fields)
        to_plain_json(attrs)  # It raises now, and not after the stream, for what JSON cannot hold.
        with ExitStack() as stack:
            self._spool = Spool(folder, names, schema, attrs or {}, on_error)
            stack.callback(self._spool.close)
            self._request = Request.of(
                {"": self._spool},
                folder,
                format,
                shard_size=shard_size,
                shard_samples=shard_samples,
                seed=seed,
                shuffle=shuffle,
                compression=compression,
                on_error=on_error,
                overwrite=overwrite,
                append=append,
                replace=replace,
            ).for_spools()
            self._outputs = stack.enter_context(self._request.claimed())
            self._shards = self._prepare()
            stack.callback(_discard, self._outputs)
            self._held = stack.pop_all()
        self._finalizer = weakref.finalize(self, _abandon, self._held, folder, os.getpid())

    def _prepare(self) -> ShardByShard | None:
        """Check the output before any sample is made. None if all the samples must be spooled."""
        request, top = self._request, self._outputs[""]
        finished = finished_splits(self._outputs, request.sources) if request.append else {}
        if finished:
            self._spool.needs_keys = True
            for name in finished.keys() & request.sources.keys():
                self._spool.take_fields(finished[name].schema)
            return None
        if top.finished and not request.overwrite:
            raise UsageError(
                f"{top.folder} already holds a dataset; pass overwrite=True to replace it, "
                "append=True to add to it, or choose another folder"
            )
        if request.options.shuffle:
            return None
        return ShardByShard(self._spool, top, request.options)

    def write(self, sample: Any) -> None:
        """Add a sample: a dict, or a tuple whose values `fields` names.

        Its values are copied. Its `__key__` is its number, unless it has one. If it does not fit
        the fields, this raises a `SampleError`, and the writer can go on without it.
        """
        with self._lock:
            self._require_open()
            self._spool.add(sample)
            if self._shards:
                with self._ending_on_failure():
                    self._shards.write_if_full()

    def close(self) -> Conversion:
        """Write the rest and commit, which the end of a `with` block does too."""
        with self._lock:
            if self.result is None:
                self._require_open()
                with self._ending_on_failure():
                    outcomes = self._commit()
                self._let_go()
                seconds = time.perf_counter() - self._started
                self.result = Conversion(self._request.folder, outcomes, seconds)
                for outcome in outcomes.values():  # Few programs print a writer's result.
                    for doubt in outcome.doubts():
                        warn_user(f"{self._request.folder}: {doubt}")
            return self.result

    def _commit(self) -> dict[str, Outcome]:
        if not self._spool.needs_keys:  # To append nothing is no mistake.
            self._spool.require_any_sample(str(self._request.folder))
        if self._shards is None:
            return self._request.carry_out(self._outputs)
        outcome = self._shards.finish()
        commit(self._outputs, {"": outcome.manifest}, kept=())
        return {"": outcome}

    def abort(self) -> None:
        """Remove what was written, and leave the output as it was, unless it is closed."""
        self._was_aborted = True
        self._let_go()

    def _let_go(self) -> None:
        """Discard whatever is not committed, and unlock the folder."""
        with self._lock:
            self._finalizer.detach()
            self._held.close()

    @contextmanager
    def _ending_on_failure(self) -> Iterator[None]:
        """Samples that were accepted may be lost by then, so the rest must not be committed."""
        try:
            yield
        except BaseException:
            self._let_go()
            raise

    def _require_open(self) -> None:
        if not self._finalizer.alive:
            state = "is closed" if self.result else "has failed or was aborted, and wrote nothing"
            raise UsageError(f"the writer of {self._request.folder} {state}; make a new one")

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        if kind is None and not self._was_aborted:
            self.close()
        else:
            self.abort()


def _discard(outputs: Mapping[str, Output]) -> None:
    for output in outputs.values():
        with suppress(StorageError, UsageError):  # The first failure is the one to report.
            output.discard()


def _abandon(held: ExitStack, folder: paths.Location, owner: int) -> None:
    """The end of a writer that was neither closed nor aborted. A forked copy has no say in it."""
    if os.getpid() == owner:
        held.close()
        warnings.warn(
            f"the writer of {folder} was not closed, so nothing was written; use a with block",
            stacklevel=1,
        )
