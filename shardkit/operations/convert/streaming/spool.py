"""Samples that wait on disk until they are written, so that memory stays flat."""

import os
import pickle
import tempfile
from array import array
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

from typing_extensions import override

from shardkit.base.errors import DataError, SampleError, StorageError, cause_of
from shardkit.base.on_error import OnError
from shardkit.core.fields import Field
from shardkit.core.origins import Origin
from shardkit.core.schema import KEY, Sample, Schema
from shardkit.core.source import Source
from shardkit.sources.objects.inferring import Inference
from shardkit.sources.objects.values import as_sample, in_form_of
from shardkit.storage.paths import Location


class Spool(Source):
    """A source that samples are added to. They lie in a file with no name, which only it reads.

    Its `schema` exists from the first sample on. If that is inferred, it widens as samples come.

    Args:
        near: The output. The file is on its disk if it is local, since /tmp is often small.
        names: What the values of a tuple are called.
        schema: The fields, or None to infer them.
        attrs: What holds for all the samples.
        on_error: Whether a sample that does not fit raises, or is listed in `faults`.
    """

    def __init__(
        self,
        near: Location,
        names: Sequence[str] | None,
        schema: Mapping[str, Field] | None,
        attrs: Mapping[str, Any],
        on_error: OnError,
    ) -> None:
        self.origin, self.attrs = Origin("Writer", {}), dict(attrs)
        self.faults: list[str] = []
        self.needs_keys = False
        self._offered = self._refused = 0
        self._names, self._on_error = names, on_error
        self._inference = Inference() if schema is None else None
        if schema is not None:
            self.schema = Schema(schema)
        self._file = _unnamed_file(near)
        self._bounds = array("q", [0])

    @property
    def nbytes(self) -> int:
        """The size of the samples that it holds."""
        return self._bounds[-1]

    def take_fields(self, schema: Schema) -> None:
        """Hold the samples to these fields, unless the user has given others."""
        if self._inference is not None:
            self.schema, self._inference = schema, None

    def add(self, given: object) -> None:
        """Check a sample and keep a copy. One that is refused changes nothing."""
        number, key = self._offered, None
        self._offered += 1
        try:
            sample = as_sample(given, self._names)
            key = sample.get(KEY)
            if key is None and self.needs_keys:
                raise DataError(f"it has no {KEY}, by which an append tells what is new")
            self._check_and_put({KEY: f"{number:09d}", **sample})
        except StorageError:
            raise
        except DataError as cause:
            self._refused += 1
            named = f"sample {number}" if key is None else f"sample {number} ({key!r:.100})"
            error = SampleError(f"{named}: {cause}")
            error.index, error.key = number, key
            if self._on_error == "fail":
                raise error from None
            self.faults.append(str(error))

    def fill(self, samples: Iterable[object], split: str) -> None:
        """Add all the samples of a split."""
        for sample in samples:
            self.add(sample)
        self.require_any_sample(f"the split {split}")

    def require_any_sample(self, subject: str) -> None:
        """Raise unless it has ever accepted a sample."""
        if self._offered == self._refused:
            why = f"the first failure: {self.faults[0]}" if self.faults else "none was given"
            raise DataError(f"{subject} has no samples; {why}")

    def _check_and_put(self, sample: Sample) -> None:
        inference = self._inference and self._inference.including(sample)
        is_wider = inference is not self._inference
        schema = inference.schema if inference and is_wider else self.schema
        columns: dict[str, Any] = {name: [None] for name in (KEY, *schema)}
        schema.store(in_form_of(schema, sample), columns, 0)
        self.put({name: column[0] for name, column in columns.items()})
        self.schema, self._inference = schema, inference

    def put(self, stored: Sample) -> None:
        """Keep the stored values of a sample that has been checked."""
        content = pickle.dumps(stored, pickle.HIGHEST_PROTOCOL)
        try:
            self._file.seek(self.nbytes)
            self._file.write(content)
        except OSError as error:
            raise _no_room(error) from error
        self._bounds.append(self.nbytes + len(content))

    def clear(self) -> None:
        """Forget the samples. The schema and the faults stay."""
        self._bounds = array("q", [0])

    def close(self) -> None:
        """Free the file."""
        with suppress(OSError):  # What it has not flushed is no longer wanted.
            self._file.close()

    @override
    def __len__(self) -> int:
        return len(self._bounds) - 1

    @override
    def __getitem__(self, index: int) -> Sample:
        start, stop = self._bounds[index], self._bounds[index + 1]
        try:
            self._file.seek(start)
            content = self._file.read(stop - start)
        except OSError as error:
            raise _no_room(error) from error
        return in_form_of(self.schema, pickle.loads(content))

    @override
    def describe_sample(self, index: int) -> str:
        return f"the sample {self[index][KEY]!r:.100}"


def _unnamed_file(near: Location) -> IO[bytes]:
    folders = [near, *near.absolute().parents] if isinstance(near, Path) else []
    existing = next((folder for folder in folders if folder.is_dir()), None)
    is_usable = existing is not None and os.access(existing, os.W_OK)
    return tempfile.TemporaryFile(dir=existing if is_usable else None, prefix=".")


def _no_room(error: OSError) -> StorageError:
    return StorageError(
        f"samples cannot wait on disk until they are written ({cause_of(error)}); "
        "make room beside the output, or in TMPDIR if the output is a URL"
    )
