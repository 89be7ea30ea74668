"""What `map` passes through, what it drops, and what it costs."""

import numpy as np
import pytest
import xarray as xr

import shardkit
from shardkit import Array, DataError, Image, Nullable, Scalar, UsageError
from shardkit.series import Normalization, area_weights, stored_as
from shardkit.sources import ERA5, ImageFolder
from tests.support.sources import Listed, Mixed, Numbers, encoded, picture, pillow_pixels
from tests.support.weather import LATITUDE, frames_of, hours, saved, seconds, times_of, weather

STEPS = 12


@pytest.fixture(scope="module")
def frames(tmp_path_factory):
    """A training split with a static field."""
    folder, data = tmp_path_factory.mktemp("frames"), weather(hours(STEPS))
    data["lsm"] = xr.ones_like(data.t2m.isel(valid_time=0, drop=True)).cumsum("latitude")
    shardkit.convert({"train": ERA5(saved(data, folder / "a.nc"))}, folder / "out", workers=1)
    return shardkit.open(folder / "out/train")


@pytest.fixture
def files(tmp_path):
    """JPEGs in train/ and val/ by class, and in test/ with no class."""
    names = [f"{split}/{label}/{n}" for split in ("train", "val") for label in "ab" for n in "01"]
    jpegs = {name: encoded(picture(n, 20 + n, 30)) for n, name in enumerate([*names, "test/0"])}
    for name, jpeg in jpegs.items():
        (tmp_path / "in" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "in" / f"{name}.jpg").write_bytes(jpeg)
    return jpegs


def logarithm(sample):
    return {**sample, "data": np.log(sample["data"])}


def stored_images(source, name="image"):
    columns = source.read_columns(np.arange(len(source)))
    return dict(zip(columns["__key__"], columns[name], strict=True))


@pytest.mark.parametrize("fields", [None, ["data"]])
def test_what_a_change_of_the_frames_may_make_untrue_is_dropped(frames, fields, tmp_path):
    logged = frames.map(logarithm, fields=fields)
    shardkit.convert(logged, tmp_path, workers=1)
    assert "data" not in logged.stats
    for source in (logged, shardkit.open(tmp_path)):
        assert (dict(source.attrs), dict(source.static)) == ({"step_seconds": 6 * 3600}, {})
        with pytest.raises(UsageError, match=r"map\(\) may have changed.*normalize=train"):
            source.windows(normalize=True)
    assert "latitude, longitude, lsm, training_normalization, units" in logged.notes[-1]


def test_mapped_frames_are_normalised_by_their_own_statistics(frames, tmp_path):
    logged = frames.map(logarithm, fields="data")
    shardkit.convert({"train": logged}, tmp_path, workers=1)
    converted = shardkit.open(tmp_path / "train")
    for pairs in (
        logged.windows(lead="0h", normalize=logged),
        converted.windows(lead="0h", normalize=True),
    ):
        inputs = np.stack([pair["inputs"] for pair in pairs]).astype("f8")
        assert inputs.mean((0, 2, 3)) == pytest.approx(0, abs=1e-3)
        assert inputs.std((0, 2, 3)) == pytest.approx(1, abs=1e-3)


def test_the_user_says_what_still_holds(frames):
    units = {"t2m": "log K"}
    logged = frames.map(logarithm, keep=["latitude", "lsm"], attrs={"units": units})
    assert (logged.attrs["latitude"], logged.attrs["units"]) == (LATITUDE.tolist(), units)
    assert area_weights(logged).shape == (4, 1)
    assert logged.windows(["lsm"])[0]["inputs"][0, :, 0].tolist() == [1, 2, 3, 4]
    with pytest.raises(UsageError, match=r"none called 'lattitude'.*latitude"):
        frames.map(logarithm, keep="lattitude")


def test_all_is_kept_of_the_fields_that_pass_through(frames):
    later = frames.map(
        lambda sample: {"time": sample["time"] + 60}, fields="time", keep="step_seconds"
    )
    assert (later.attrs, later.stats, list(later.static)) == (frames.attrs, frames.stats, ["lsm"])
    assert "step_seconds" not in frames.map(dict, fields="time").attrs
    assert times_of(later) == [time + 60 for time in seconds(hours(STEPS))]
    assert np.array_equal(later[3]["data"], frames_of(weather())[3])


def test_a_stored_normalisation_is_not_forgotten_in_silence(frames):
    normalised = stored_as(frames, "float32", Normalization.of(frames))
    with pytest.raises(UsageError, match="keep='stored_normalization'"):
        normalised.map(dict).windows()
    kept = normalised.map(dict, keep="stored_normalization").windows()
    assert kept[0]["inputs"] == pytest.approx(frames_of(weather())[0])
    as_it_is = normalised.map(dict, attrs={"stored_normalization": None}).windows()
    assert np.array_equal(as_it_is[0]["inputs"], normalised[0]["data"])


@pytest.mark.parametrize(("fields", "most_calls"), [(None, STEPS), (["data"], 0)])
def test_times_are_found_once_at_most(frames, fields, most_calls):
    calls = []
    mapped = frames.map(lambda sample: calls.append(1) or sample, frames.schema, fields=fields)
    windows = [mapped.windows(lead=f"{6 * steps}h") for steps in range(1, 5)]
    assert calls == []
    assert [len(pairs) for pairs in windows] == [11, 10, 9, 8]
    assert len(mapped.between("2020-01-02")) == 8
    assert len(calls) == most_calls


def test_windows_go_by_the_times_that_a_function_returns(frames):
    times = seconds(hours(STEPS))

    def move_one(sample):
        return {**sample, "time": sample["time"] + 60 * (sample["time"] == times[5])}

    assert times_of(frames.map(move_one).windows()) == [*times[:4], *times[6:-1]]


def test_new_fields_are_inferred_and_old_ones_keep_their_kinds():
    def widen(sample):
        return {"image": sample["image"][::-1], "label": sample["label"] / 2, "half": np.ones(4)}

    mapped = Mixed(3).map(widen)
    assert mapped.schema == {"image": Image(), "label": Scalar("f8"), "half": Array("f8", (4,))}
    assert (mapped[1]["__key__"], mapped[1]["label"]) == ("dir 1/sample.1", 0.5)
    assert np.array_equal(mapped[1]["image"], pillow_pixels(Mixed(3)[1]["image"])[::-1])


def test_a_field_keeps_its_kind_under_a_new_name():
    fields = {"a": Scalar("uint8"), "b": Array("f4", (None, 4)), "c": Nullable(Scalar("f4"))}
    source = Listed(fields, [{"a": 0, "b": np.zeros((2, 4), "f4"), "c": None}])
    mapped = source.map(lambda s: {"x": s["a"], "y": s["b"], "z": s["c"], "count": 0})
    assert list(mapped.schema.values()) == [*fields.values(), Scalar("int64")]


@pytest.mark.parametrize("fields", [None, ["image"]])
def test_images_that_pass_through_keep_their_files(files, tmp_path, fields, format):
    def embed(sample):
        rest = {name: value for name, value in sample.items() if name != "image"}
        return {**rest, "photo": sample["image"], "mean": sample["image"].mean((0, 1))}

    mapped = ImageFolder(tmp_path / "in").map(embed, fields=fields)
    shardkit.convert(mapped, tmp_path / "out", format, workers=1)
    splits = shardkit.open_splits(tmp_path / "out")
    assert {k: v for s in splits.values() for k, v in stored_images(s, "photo").items()} == files
    assert splits["train"].attrs["classes"] == ["a", "b"]
    assert (splits["train"].schema["label"], "label" in splits["test"].schema) == (Scalar(), False)


def test_an_image_that_is_changed_in_place_is_stored_as_changed(files, tmp_path):
    def stamp(sample):
        if sample["__key__"] == "val/b/1":
            sample["image"][0, 0] = 7
        return sample

    images = stored_images(ImageFolder(tmp_path / "in").map(stamp))
    assert images.pop("val/b/1")[0, 0].tolist() == [7, 7, 7]
    assert images.items() < files.items()


@pytest.mark.parametrize(
    ("function", "keeps"),
    [
        (lambda s: {**s, "twice": 2 * s["label"]}, True),
        (lambda s: {"y": s["label"]}, True),
        (lambda s: {"label": s["label"] % 2}, False),
        (lambda s: {"label": s["label"] + 1, "old": s["label"]}, False),
    ],
)
def test_class_names_go_when_labels_change(function, keeps):
    source = Listed({"label": Scalar()}, [{"label": n} for n in range(3)], {"classes": [*"abc"]})
    assert ("classes" in source.map(function).attrs) == keeps


def test_class_names_are_not_kept_in_silence_over_rare_changes(caplog):
    def swap(sample):
        return {"label": {3: 4, 4: 3}.get(sample["label"], sample["label"])}

    labels = Listed({"label": Scalar()}, [{"label": n} for n in range(40)], {"classes": ["c"] * 40})
    assert "classes" not in labels.map(swap, fields="label").attrs
    list(labels.map(swap))
    assert caplog.text.count("changes the labels of 000000003") == len(caplog.records) == 1

    masks = Listed({"mask": Array("u1", (3,))}, [{"mask": [0, 0, 1]}], {"classes": [*"ab"]})
    assert "classes" not in masks.map(lambda sample: {"mask": 1 - sample["mask"]}).attrs
    assert "classes" in masks.map(lambda sample: {"mask": sample["mask"][::-1]}).attrs


def test_a_kind_that_a_new_name_took_over_rounds_nothing():
    source = Listed({"x": Scalar("f4")}, [{"x": 0.1}, {"x": 0.0}])
    with pytest.raises(DataError, match=r"Pass schema=.*'float64'"):
        source.map(lambda sample: {"y": sample["x"] or 16777217.1})[1]


def test_errors_point_to_what_was_dropped(frames):
    with pytest.raises(DataError, match="keep='latitude'"):
        frames.map(dict) + frames
    with pytest.raises(UsageError, match=r"no channel 'lsm'.*lsm.*keep="):
        frames.map(dict).windows("lsm")


def test_fields_that_are_not_named_are_not_decoded():
    source = Listed({"image": Image(), "n": Scalar()}, [{"image": picture(0, 8, 8), "n": 1}])
    seen = []
    mapped = source.map(lambda sample: seen.append(list(sample)) or {"m": sample["n"]}, fields="n")
    assert (list(mapped.schema), seen) == (["image", "m"], [["__key__", "n"]])


@pytest.mark.parametrize(
    ("options", "result", "message"),
    [
        ({}, {"caption": "x"}, "returned 'caption', so add it to fields="),
        ({}, {"__key__": "x", "label": 1}, "changes the key"),
        ({"schema": {"caption": Scalar()}}, {}, "changes the field 'caption'"),
    ],
)
def test_fields_that_are_not_named_cannot_be_changed(options, result, message):
    with pytest.raises(UsageError, match=message):
        Mixed(1).map(lambda sample: result, fields="label", **options)


@pytest.mark.parametrize(
    ("value", "last"),
    [
        (lambda n: np.ones((n + 1, 2)).tolist(), [[1, 1]] * 3),
        (lambda n: n / 4 if n else 0, 0.5),
        (lambda n: None if n else 1, None),
    ],
)
def test_a_schema_that_proves_too_narrow_is_shown_widened(value, last):
    def function(sample):
        return {"x": value(sample["number"])}

    with pytest.raises(DataError, match="too narrow") as error:
        Numbers(3).map(function)[2]
    schema = eval(str(error.value).partition("Pass schema=")[2])
    assert np.array_equal(Numbers(3).map(function, schema)[2]["x"], last)
