"""Every kind of source, under every view and join, two deep, against every member of Source.

A function here that is marked with `@rule` says what one member must be for any such source.
"""

import itertools
import os
import shutil
from dataclasses import dataclass
from unittest import mock

import cloudpickle
import numpy as np
import pytest

from shardkit import Array, Image, Source
from shardkit.core.joins import Concatenation
from shardkit.core.merging import Merged
from shardkit.core.origins import origin_of
from shardkit.core.source import Omitted, as_source
from shardkit.core.view import View
from tests.core import models
from tests.core.leaves import LEAVES, write_inputs
from tests.core.models import BY_KEY, KEY, VIEWS, VIEWS_BY_MEMBER, Model, applies
from tests.support.foreign import write_tar
from tests.support.sources import assert_same_sample

RULES = {}
FILE_NAME = "__file_name__"


def rule(*members):
    def register(function):
        RULES.update(dict.fromkeys(members, function))
        return function

    return register


@dataclass
class Case:
    leaf: Source
    views: tuple
    source: Source
    model: Model

    @classmethod
    def of(cls, leaf, views):
        """None if the views cannot be made of the leaf."""
        source, model = leaf, Model.of(leaf)
        for view in views:
            if not applies(view, model):
                return None
            source, model = view(source, model)
        return cls(leaf, views, source, model)

    @property
    def indices(self):
        return np.arange(len(self.model.rows))

    def passed(self, kind):
        """Each field of a kind that is the leaf's own, with its name there."""
        fields = self.source.schema
        return [(n, old) for n, old in self.model.passed.items() if isinstance(fields.get(n), kind)]

    def assert_columns(self, columns, indices):
        for row, index in enumerate(indices):
            decoded = {n: field.decode(columns[n][row]) for n, field in self.source.schema.items()}
            sample = {KEY: columns[KEY][row], **decoded}
            assert_same_sample(self.source.schema, sample, self.model.samples[index])


# The description


@rule("schema")
def fields_keep_their_kinds(case):
    assert list(case.source.schema) == case.model.names
    for name, old in case.passed(Array | Image):
        assert case.source.schema[name] == case.leaf.schema[old]


@rule("attrs", "static")
def what_still_holds_is_kept(case):
    attrs = dict(case.source.attrs)
    assert not any(attrs.pop("field_attrs", {}).values())
    assert attrs == case.model.attrs
    assert set(case.source.static) == case.model.static
    for name in case.model.static:
        expected = case.leaf.static[name]
        for _ in range(case.model.crops):
            expected = expected[1:, :-1]
        assert np.array_equal(case.source.static[name], expected)


@rule("stats")
def statistics_describe_just_these_samples(case):
    model, known = case.model, case.leaf.stats
    described = {new: old for new, old in model.passed.items() if old in known}
    assert set(case.source.stats) == (set(described) if model.has_all_samples else set())
    for name, stats in case.source.stats.items():
        count = "count" if "count" in stats else "images"
        assert np.all(stats[count] == np.multiply(known[described[name]][count], model.copies))


@rule("notes", "faults", "shuffle_on_write", "remote_sample_bytes")
def the_rest_is_passed_on(case):
    source, leaf = case.source, case.leaf
    assert set(source.notes) >= set(leaf.notes)
    assert list(source.faults) == list(leaf.faults) * case.model.copies
    assert source.shuffle_on_write == leaf.shuffle_on_write
    assert source.remote_sample_bytes == leaf.remote_sample_bytes


@rule("splits")
def splits_are_the_same_views_of_the_leafs_splits(case):
    expected = case.leaf.splits if case.model.has_splits else {}
    assert list(case.source.splits) == list(expected)
    for name, split in case.source.splits.items():
        of_split = Case.of(as_source(expected[name]), case.views)
        of_split.assert_columns(split.read_columns(of_split.indices), of_split.indices)
        assert len(split) == len(of_split.indices)


@rule("origin")
def the_origin_names_the_inputs(case):
    origin, of_leaf = origin_of(case.source), origin_of(case.leaf)
    assert set(origin.inputs()) == set(of_leaf.inputs())
    has_own_code = case.model.runs_own_code or case.model.names_own_code
    assert origin.has_own_code == (of_leaf.has_own_code or has_own_code)


@rule("fixed_image_size")
def only_unchanged_images_have_a_known_size(case):
    passed = dict(case.passed(Image))
    for name, field in case.source.schema.items():
        if field == Image():
            expected = case.leaf.fixed_image_size(passed[name]) if name in passed else None
            assert case.source.fixed_image_size(name) == expected


@rule("extra_statistics")
def time_steps_have_their_differences_measured(case):
    has_steps = {"data", "time"} <= {*case.model.names}
    assert (case.source.extra_statistics() is not None) == has_steps


# Reading


@rule("__len__", "__getitem__", "__iter__", "__repr__")
def samples_are_the_models(case):
    source = cloudpickle.loads(cloudpickle.dumps(case.source))
    for found, expected in zip(source, case.model.samples, strict=True):
        assert_same_sample(source.schema, found, expected)
    assert f"{len(case.model.rows)} samples" in repr(source)


@rule("read_into", "read_columns")
def columns_hold_the_samples(case):
    indices = case.indices[[-1, 0, -1]]
    columns = case.source.schema.columns(3)
    case.source.read_into(indices, columns, np.array([1, 2, 0]))
    case.assert_columns(columns, indices[[2, 0, 1]])
    keys = case.source.read_columns(case.indices, [KEY])
    assert keys == {KEY: [sample[KEY] for sample in case.model.samples]}


@rule("keys", "by_key")
def samples_are_found_by_their_keys(case):
    assert case.source.keys() == [sample[KEY] for sample in case.model.samples]
    if case.model.copies == 1:
        last = case.model.samples[-1]
        assert_same_sample(case.source.schema, case.source.by_key(last[KEY]), last)


@rule("read_channels")
def channels_are_those_of_the_samples(case):
    for name, field in case.source.schema.items():
        if isinstance(field, Array) and field.channels and field.dense:
            out = np.empty((len(case.indices), *field.shape[1:]), field.dtype)
            last = np.array([len(field.channels) - 1])
            case.source.read_channels(name, case.indices, last, out, case.indices[::-1, None])
            assert np.array_equal(out[::-1], [sample[name][-1] for sample in case.model.samples])


@rule("read_lazily")
def crops_reach_the_read_where_the_leafs_do(case):
    passed = dict(case.passed(Array))
    for name, field in case.source.schema.items():
        if not (isinstance(field, Array) and len(field.shape) == 3):
            continue
        arrays = case.source.read_lazily(name, case.indices)
        if name in passed:
            assert (arrays is None) == (case.leaf.read_lazily(passed[name], np.array([0])) is None)
        for array, sample in zip(arrays or (), case.model.samples, strict=bool(arrays)):
            assert np.array_equal(array.crop(1, slice(1, 3), slice(0, 2)), sample[name][:, 1:3, :2])


@rule("stored_form")
def stored_forms_are_kept_and_give_the_fields(case):
    passed = dict(case.passed(Array))
    for name in case.source.schema:
        form = case.source.stored_form(name)
        assert (form is None) == (name not in passed or not case.leaf.stored_form(passed[name]))
        for parts, sample in zip(form or (), case.model.samples, strict=bool(form)):
            assert np.array_equal((parts["values"] - parts["mean"]) / parts["std"], sample[name])


@rule("read_measured", "measures_itself")
def the_leafs_own_measurements_are_kept(case):
    columns, stats = case.source.read_measured(case.indices[-1:])
    case.assert_columns(columns, case.indices[-1:])
    of_leaf, leaf_stats = case.leaf.read_measured(np.array(case.model.rows[-1:]))
    for name, old in case.passed(Array | Image):
        assert stats.get(name) == leaf_stats.get(old)
    if FILE_NAME in of_leaf:
        assert columns[FILE_NAME] == of_leaf[FILE_NAME]


@rule("describe_sample", "locate_sample")
def errors_name_the_leafs_sample(case):
    for index, row in enumerate(case.model.rows):
        of_first = case.source.describe_sample(index).partition(", merged with ")[0]
        assert of_first.endswith(case.leaf.describe_sample(row))
        shard = case.leaf.locate_sample(row).shard
        assert case.source.locate_sample(index) == (case.model.samples[index][KEY], shard)


@rule("will_read")
def hints_reach_the_leaf(case):
    with mock.patch.object(case.leaf, "will_read") as spy:
        Case.of(case.leaf, case.views).source.will_read(case.indices[-1:])
    hinted = {row for (rows,), _ in spy.call_args_list for row in rows.tolist()}
    assert hinted == case.model.reads[-1] or is_between_on_filter(case)


def is_between_on_filter(case):
    """It chooses among a filter's candidates, so that no frame is read, and skips the filter."""
    return case.views[0] is models.between and hasattr(case.leaf, "may_omit")


@rule("to_xarray")
def time_steps_come_back_in_order(case):
    by_time = {sample.get("time"): sample for sample in case.model.samples}
    has_steps = {"data", "time"} <= {*case.model.names} and len(by_time) == len(case.indices)
    if has_steps and len(case.views) == 1:  # It reads only through members that have rules.
        first = next(iter(case.source.to_xarray().values()))
        assert np.array_equal(first, [by_time[time]["data"][0] for time in sorted(by_time)])


# Where the samples lie


def run_lengths(case, leaf_runs):
    """Where the model's samples pass from one of the leaf's runs to another, or go back."""
    runs = np.repeat(np.arange(len(leaf_runs)), leaf_runs)[case.model.rows]
    is_start = (np.diff(runs, prepend=-1) != 0) | (np.diff(case.model.rows, prepend=-1) < 0)
    return np.diff(np.flatnonzero(is_start), append=len(runs)).tolist()


@rule("shard_counts", "read_units")
def runs_are_kept_while_the_order_is(case):
    source, leaf = case.source, case.leaf
    assert sum(source.shard_counts) == len(source)
    assert source.read_units is None or sum(source.read_units) == len(source)
    if models.reverse not in case.views:
        assert list(source.shard_counts) == run_lengths(case, leaf.shard_counts)
        assert source.read_units == (leaf.read_units and run_lengths(case, leaf.read_units))


@rule("for_writing")
def each_sample_is_written_once_in_the_leafs_units(case):
    keys = [sample[KEY] for sample in case.model.samples]
    for seed in (None, 1):
        candidates = case.source.for_writing(seed)
        written = [key for index in range(len(candidates)) for key in key_at(candidates, index)]
        assert written == keys if seed is None else sorted(written) == sorted(keys)
        units = case.leaf.for_writing(seed).read_units
        if units and set(case.views) & set(BY_KEY.values()):  # These drop omitted candidates.
            keeps_units = case.model.has_splits and case.model.copies == 1
            assert not keeps_units or len(candidates.read_units) <= len(units)
        elif units and case.model.has_all_samples:
            assert sorted(candidates.read_units) == sorted([*units] * case.model.copies)


def key_at(candidates, index):
    try:
        return candidates.read_measured(np.array([index]))[0][KEY]
    except Omitted:
        return []


# What the samples depend on


@rule("input_state")
def the_state_is_that_of_just_the_samples_read(case):
    def state_if_changed(changed):
        def leaf_state(rows):
            return [f"{row} {row in changed}" for row in rows.tolist()]

        with mock.patch.object(case.leaf, "input_state", leaf_state):
            return case.source.input_state(case.indices[-1:])

    assert (None in case.source.input_state(case.indices)) == case.model.runs_own_code
    if not is_between_on_filter(case):
        needed = case.model.reads[-1]
        assert state_if_changed(set(range(len(case.leaf))) - needed) == state_if_changed(())
        assert all(state_if_changed({row}) != state_if_changed(()) for row in needed)


@rule("fingerprint")
def the_fingerprint_tells_other_samples(case):
    has_leafs_samples = case.model.rows == list(range(len(case.leaf)))
    assert has_leafs_samples or case.source.fingerprint() != case.leaf.fingerprint()
    with mock.patch.object(case.leaf, "fingerprint", return_value="another"):
        changed = case.source.fingerprint()
    assert changed != case.source.fingerprint() or is_between_on_filter(case)


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    write_inputs(root := tmp_path_factory.mktemp("leaves"))
    return root


@pytest.mark.parametrize("kind", LEAVES)
def test_every_member_under_every_view_two_deep(inputs, kind):
    leaf = as_source(LEAVES[kind](inputs))
    chains = [*itertools.product(VIEWS), *itertools.product(VIEWS, VIEWS)]
    chains += itertools.product(BY_KEY.values())
    if kind in ("Dataset of frames", "subclass of Source"):
        chains += itertools.product(BY_KEY.values(), [*VIEWS, *BY_KEY.values()])
        chains += itertools.product(VIEWS, BY_KEY.values())
    cases = [case for views in chains if (case := Case.of(leaf, views))]
    assert len(cases) >= 56
    for case, check in itertools.product(cases, dict.fromkeys(RULES.values())):
        try:
            check(case)
        except Exception as error:
            error.add_note(f"{check.__name__}, under {[view.__name__ for view in case.views]}")
            raise


def members_of_source():
    methods = {name for name, member in vars(Source).items() if callable(member)}
    attributes = {name for name in (*vars(Source), *Source.__annotations__) if name[0] != "_"}
    return attributes | {name for name in methods if name.endswith("__")}


def test_every_member_has_a_rule():
    assert members_of_source() == RULES.keys() | VIEWS_BY_MEMBER.keys() | BY_KEY.keys() - {"merge"}


@pytest.mark.parametrize("wrapper", [View, Concatenation, Merged])
def test_no_hook_is_left_to_its_default_by_a_wrapper(wrapper):
    hooks = {name for name in RULES if callable(getattr(Source, name, None))}
    inherited = {name for name in hooks if getattr(wrapper, name) is getattr(Source, name)}
    in_terms_of_others = {"__iter__", "__repr__", "read_columns", "keys", "by_key", "to_xarray"}
    by_its_subclasses = {"read_measured", "for_writing"} if wrapper is View else set()
    assert inherited == in_terms_of_others | by_its_subclasses


@pytest.mark.parametrize(
    ("kind", "file"),
    [
        ("ImageFolder", "photos/val/b/1.jpg"),
        ("Coco", "photos/val/b/1.jpg"),
        ("Arrays of rows", "val.npz"),
        ("Arrays of files", "cases/val/1.npz"),
        ("GeoTiffs", "scenes/b.tif"),
        ("ERA5", "frames.nc"),
        ("Dataset of another tool", "other.tar"),
    ],
)
def test_the_state_of_a_built_in_source_follows_its_files(inputs, tmp_path, kind, file):
    def states():
        source = LEAVES[kind](tmp_path)
        return [source.input_state(np.array([index])) for index in (0, len(source) - 1)]

    shutil.copytree(inputs, tmp_path, dirs_exist_ok=True)
    first, last = states()
    assert first != last
    assert states() == [first, last]
    if file == "other.tar":  # Shards go by their content, and not by their times.
        write_tar(tmp_path / file, {f"{n}.{end}": b"2" for n in "abcd" for end in ("txt", "cls")})
    os.utime(tmp_path / file, (0, 0))
    assert states()[1] != last
