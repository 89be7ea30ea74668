"""One call of `convert`, with its arguments checked: forecast, written in part, or carried out."""

import dataclasses
from collections.abc import Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

from shardkit.base.errors import UsageError
from shardkit.base.on_error import OnError
from shardkit.base.units import whole_number
from shardkit.core.origins import origin_of
from shardkit.core.source import Source
from shardkit.datasets.manifest import Manifest
from shardkit.execution.scheduler import Scheduler
from shardkit.formats import get_format
from shardkit.formats.compression import Compression
from shardkit.operations.convert.appending import (
    Append,
    aimed_at_whole,
    continued,
    finished_splits,
    inherited_options,
    manifests_in,
)
from shardkit.operations.convert.draft import Draft
from shardkit.operations.convert.forecast import Forecast
from shardkit.operations.convert.options import Options, shard_limits
from shardkit.operations.convert.output import Output, claimed, commit, require_apart, shared
from shardkit.operations.convert.parts import Part, Share, require_same_plan, write_part
from shardkit.operations.convert.repeating import (
    confirm_finished,
    remember_inputs,
    require_same_settings,
)
from shardkit.operations.convert.summary import Outcome
from shardkit.operations.first_release import LATER_FIELDS, without_later_fields
from shardkit.storage.paths import MANIFEST_NAME, Location


@dataclass(frozen=True)
class Request:
    """Sources by split, and what to do with them in a folder."""

    folder: Location
    sources: Mapping[str, Source]
    options: Options
    overwrite: bool
    append: bool
    replace: bool

    @classmethod
    def of(
        cls,
        sources: dict[str, Source],
        folder: Location,
        format: str | None,
        *,
        shard_size: int | str | None,
        shard_samples: int | None,
        seed: int,
        shuffle: bool | None,
        compression: Compression | None,
        on_error: OnError,
        overwrite: bool,
        append: bool,
        replace: bool,
        fresh: bool = False,
        workers: int | None = None,
        scheduler: Scheduler | None = None,
        progress: bool | None = None,
    ) -> "Request":
        """The request for `convert`'s arguments. An append takes its defaults from the dataset."""
        _require_compatible(overwrite, append, replace)
        inputs = (path for each in sources.values() for path in origin_of(each).inputs())
        require_apart(folder, inputs)
        defaults: Mapping[str, Any] = {}
        if append:
            folder, sources = aimed_at_whole(folder, sources)
            defaults, manifests = inherited_options(folder), manifests_in(folder)
            sources = {name: continued(each, manifests) for name, each in sources.items()}
        if not overwrite:
            sources = {name: _as_stored_in(folder / name, each) for name, each in sources.items()}
        if shard_size is None and shard_samples is None:
            shard_size, shard_samples = defaults.get("shard_size"), defaults.get("shard_samples")
        most_bytes, most_samples = shard_limits(shard_size, shard_samples)
        options = Options(
            format=get_format(defaults.get("format", "tar") if format is None else format),
            shard_size=most_bytes,
            shard_samples=most_samples,
            seed=whole_number("seed", seed, 0),
            shuffle=defaults.get("shuffle") if shuffle is None else shuffle,
            compression=compression or defaults.get("compression"),
            on_error=on_error,
            fresh=fresh,
            workers=workers,
            scheduler=scheduler,
            progress=progress,
        )
        return cls(folder, sources, options, overwrite, append, replace)

    def for_spools(self) -> "Request":
        """The same, for streams: only this process can read them, and no earlier run saw them."""
        options = dataclasses.replace(self.options, workers=1, scheduler=None, fresh=True)
        return dataclasses.replace(self, options=options)

    def forecast(self) -> Forecast:
        """What would be written."""
        plan = self._plan_append(self._look()) if self.append else None
        return Forecast.of(self.folder, plan.works if plan else self._drafts())

    def write_part(self, part: Part, started: float) -> Share:
        """Write one share of the shards, and leave the commit to another run."""
        outputs = self._look()
        plan = self._plan_append(outputs)
        works = plan.works if plan else self._unfinished(self._drafts(), outputs)
        return write_part(part, self.folder, works, outputs, self._look, started)

    def claimed(self) -> AbstractContextManager[dict[str, Output]]:
        """The locked folder and its splits."""
        return claimed(*self._claim)

    def carry_out(self, outputs: Mapping[str, Output]) -> dict[str, Outcome]:
        """Write what the claimed folder lacks, and commit."""
        plan = self._plan_append(outputs)
        drafts = {} if plan else self._drafts()
        if self.options.fresh:
            for each in outputs.values():
                each.forget_receipts()
        if plan is None:
            outcomes = self._write_and_commit(drafts, outputs)
            return {name: outcomes[name] for name in self.sources}
        if not self.options.fresh:
            require_same_plan(outputs[""].folder, plan.works)
        return plan.carry_out()

    @property
    def _claim(self) -> tuple[Location, list[str], bool]:
        """The folder, the splits, and whether it may hold other splits too."""
        return self.folder.absolute(), list(self.sources), self.overwrite or self.append

    def _look(self) -> dict[str, Output]:
        return shared(*self._claim)

    def _plan_append(self, outputs: Mapping[str, Output]) -> Append | None:
        """None unless there is a dataset to append to. An append to nothing is a conversion."""
        finished = finished_splits(outputs, self.sources) if self.append else {}
        if not finished:
            return None
        return Append(self.sources, outputs, finished, self.options, self.replace)

    def _drafts(self) -> dict[str, Draft]:
        return {name: Draft(source, self.options, name) for name, source in self.sources.items()}

    def _unfinished(
        self, drafts: Mapping[str, Draft], outputs: Mapping[str, Output]
    ) -> dict[str, Draft]:
        """The drafts of the splits to write. The finished ones must have the same settings."""
        unfinished = {}
        for name, draft in drafts.items():
            finished = outputs[name].finished
            if finished and not self.overwrite:
                require_same_settings(draft, outputs[name].folder, finished)
            else:
                unfinished[name] = draft
        return unfinished

    def _write_and_commit(
        self, drafts: Mapping[str, Draft], outputs: Mapping[str, Output]
    ) -> dict[str, Outcome]:
        """Confirm the splits that are finished, write the others, and commit those together."""
        unfinished = self._unfinished(drafts, outputs)
        if unfinished and not self.options.fresh:
            require_same_plan(outputs[""].folder, unfinished)
        confirmed: dict[str, Outcome] = {}
        for name, draft in drafts.items():
            finished = outputs[name].finished
            if finished and name not in unfinished:
                confirmed[name] = confirm_finished(draft, outputs[name], finished)
        written = {name: draft.write(outputs[name]) for name, draft in unfinished.items()}
        outcomes = confirmed | written

        train = drafts.get("train")
        shared_attrs = train.shared_attrs(outcomes["train"].manifest) if train else {}
        splits = sorted(name for name in drafts if name)
        for outcome in written.values():
            attrs = outcome.manifest.attrs | shared_attrs
            outcome.manifest = dataclasses.replace(outcome.manifest, attrs=attrs, splits=splits)

        manifests = {name: each.manifest for name, each in written.items()}
        commit(outputs, manifests, kept=confirmed.keys())
        for name, outcome in outcomes.items():
            remember_inputs(outputs[name], outcome)
        return outcomes


def _as_stored_in(folder: Location, source: Source) -> Source:
    fields = getattr(source, "schema", ())  # A stream has none until its first sample.
    if LATER_FIELDS.issubset(fields) and (folder / MANIFEST_NAME).exists():
        return without_later_fields(source, Manifest.read(folder).schema)
    return source


def _require_compatible(overwrite: bool, append: bool, replace: bool) -> None:
    if overwrite and append:
        raise UsageError(
            "--overwrite replaces the dataset, and --append adds to it; choose one. "
            "To append and replace the samples that have changed, pass --append --replace"
        )
    if replace and not append:
        raise UsageError("--replace goes with --append; to replace all, pass --overwrite")
