"""Every view and join, each beside a model in plain Python of what it must be."""

from dataclasses import dataclass, replace

import numpy as np

import shardkit
from shardkit.series import stored_as
from tests.support.sources import Listed

KEY = "__key__"
OF_TRAINING = ("training_normalization", "diff_std_in_training")
OF_VALUES = {"latitude", "longitude", "units", "nodata", *OF_TRAINING}
SIX_HOURS = 6 * 3600


@dataclass(frozen=True)
class Model:
    samples: list
    rows: list
    """The leaf's index of each sample."""
    reads: list
    """For each sample, all the leaf's indices that it is made from."""
    passed: dict
    """The leaf's name of each field that is the leaf's, unchanged."""
    attrs: dict
    static: set
    copies: int = 1
    """How often the leaf is joined."""
    crops: int = 0
    """How often the first row and the last column were cut off."""
    has_all_samples: bool = True
    has_splits: bool = True
    runs_own_code: bool = False
    """Whether it has values that a user's code computes."""
    names_own_code: bool = False
    """Whether a user's code only chose its samples."""

    @classmethod
    def of(cls, leaf):
        rows = list(range(len(leaf)))
        names = {name: name for name in (KEY, *leaf.schema)}
        reads = [{row} for row in rows]
        return cls(
            [leaf[row] for row in rows], rows, reads, names, dict(leaf.attrs), set(leaf.static)
        )

    @property
    def names(self):
        return [name for name in self.samples[0] if name != KEY]

    def with_fields(self, old_names):
        old_names = {KEY: KEY} | old_names
        samples = [{new: sample[old] for new, old in old_names.items()} for sample in self.samples]
        passed = {new: self.passed[old] for new, old in old_names.items() if old in self.passed}
        return replace(self, samples=samples, passed=passed)

    def at(self, indices):
        picked = {
            name: [getattr(self, name)[index] for index in indices]
            for name in ("samples", "rows", "reads")
        }
        return replace(self, **picked, has_all_samples=False, has_splits=False)


def select(source, model):
    """The last field alone is often one that is cheap to read, and that omits no sample."""
    name = model.names[-1]
    if "field_attrs" in source.attrs:  # Then it is known that nothing describes that field.
        of_fields = {*OF_VALUES, "classes", "category_ids", "ignore"}
        attrs = {key: value for key, value in model.attrs.items() if key not in of_fields}
        model = replace(model, attrs=attrs, static=model.static - {"lsm"})
    return source.select(name), model.with_fields({name: name})


def rename(source, model):
    first = model.names[0]
    old_names = {f"{name}_" if name == first else name: name for name in model.names}
    return source.rename({first: f"{first}_"}), model.with_fields(old_names)


def map_samples(source, model):
    has_values = any(np.ndim(value) for value in model.samples[0].values())
    dropped = OF_VALUES if has_values else set()
    attrs = {name: value for name, value in model.attrs.items() if name not in dropped}
    static = set() if has_values else model.static
    return source.map(dict), replace(
        model, passed={}, attrs=attrs, static=static, runs_own_code=True
    )


def map_fields(source, model):
    name = f"length{len(model.names)}"
    samples = [sample | {name: len(sample[KEY])} for sample in model.samples]
    mapped = source.map(lambda sample: {name: len(sample[KEY])}, fields=[])
    return mapped, replace(model, samples=samples, runs_own_code=True)


def subset(source, model):
    return source.subset(slice(1, None)), model.at(range(1, len(model.rows)))


def reverse(source, model):
    indices = list(reversed(range(len(model.rows))))
    return source.subset(indices), model.at(indices)


def _is_wanted(sample):
    return not sample[KEY].endswith(("1", "8", "b", "01T00:00:00"))


def _of_wanted(model):
    wanted = [n for n, sample in enumerate(model.samples) if _is_wanted(sample)]
    has_all = model.has_all_samples and len(wanted) == len(model.samples)
    return replace(model.at(wanted), has_splits=model.has_splits, has_all_samples=has_all)


def without(source, model):
    unwanted = [sample[KEY] for sample in model.samples if not _is_wanted(sample)]
    return source.without(unwanted), _of_wanted(model)


def passing(source, model):
    return source.filter(_is_wanted, fields=[]), replace(_of_wanted(model), names_own_code=True)


def merge(source, model):
    """With one more column, which is in the opposite order."""
    name = f"score{len(model.names)}"
    column = [{KEY: sample[KEY], name: ord(sample[KEY][-1]) / 2} for sample in model.samples]
    samples = [sample | more for sample, more in zip(model.samples, column, strict=True)]
    merged = shardkit.merge([source, Listed({name: shardkit.Scalar("f8")}, column[::-1])])
    return merged, replace(model, samples=samples, runs_own_code=True)


def join(source, model):
    doubled = {name: getattr(model, name) * 2 for name in ("samples", "rows", "reads", "copies")}
    return source + source, replace(model, **doubled)


def between(source, model):
    second_day = np.datetime64("2020-01-02", "s").astype(int)
    later = [n for n, sample in enumerate(model.samples) if sample["time"] >= second_day]
    return source.between("2020-01-02"), model.at(later)


def half_precision(source, model):
    if model.samples[0]["data"].dtype == np.float16:
        return source, model
    samples = [sample | {"data": sample["data"].astype("f2")} for sample in model.samples]
    passed = {new: old for new, old in model.passed.items() if new != "data"}
    return stored_as(source, "float16"), replace(model, samples=samples, passed=passed)


def crop(source, model):
    samples = [sample | {"data": sample["data"][:, 1:, :-1]} for sample in model.samples]
    passed = {new: old for new, old in model.passed.items() if new != "data"}
    cuts = {"latitude": slice(1, None), "longitude": slice(-1)}
    attrs = {n: value[cuts[n]] if n in cuts else value for n, value in model.attrs.items()}
    cropped = replace(model, samples=samples, passed=passed, attrs=attrs, crops=model.crops + 1)
    return source.crop(*cuts.values()), cropped


def windows(source, model):
    by_time = {sample["time"]: n for n, sample in enumerate(model.samples)}
    times = [time for time in sorted(by_time) if time + SIX_HOURS in by_time]
    pairs = [(by_time[time], by_time[time + SIX_HOURS]) for time in times]
    samples = [
        {
            KEY: model.samples[now][KEY],
            "inputs": model.samples[now]["data"],
            "targets": model.samples[later]["data"],
            "time": model.samples[now]["time"],
        }
        for now, later in pairs
    ]
    of_frames = ("step_seconds", *OF_TRAINING)
    attrs = {name: value for name, value in model.attrs.items() if name not in of_frames}
    return source.windows(), replace(
        model.at([now for now, _ in pairs]),
        samples=samples,
        reads=[model.reads[now] | model.reads[later] for now, later in pairs],
        passed={KEY: KEY} if KEY in model.passed else {},
        attrs=attrs | {"history_seconds": [0], "lead_seconds": [SIX_HOURS]},
        has_splits=model.has_splits,
    )


VIEWS_BY_MEMBER = {
    "select": [select],
    "rename": [rename],
    "map": [map_samples, map_fields],
    "subset": [subset, reverse],
    "__add__": [join],
    "between": [between],
    "crop": [crop],
    "windows": [windows],
}
VIEWS = [*(view for views in VIEWS_BY_MEMBER.values() for view in views), half_precision]
BY_KEY = {"without": without, "filter": passing, "merge": merge}
"""These go two deep on a few kinds of source only, for the sake of time."""


def applies(view, model):
    """Whether a view can be made of a source."""
    if view in (between, crop, half_precision, windows) and not {"data", "time"} <= {*model.names}:
        return False
    return view not in (windows, merge) or model.copies == 1
