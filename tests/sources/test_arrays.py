import numpy as np
import pytest
import xarray as xr
import zarr

import shardkit
from shardkit import Array, DataError, Scalar, Text
from shardkit.sources import Arrays
from tests.support import needs
from tests.support.cli import shardkit_cli


def volume(number):
    return np.random.default_rng(number).normal(size=(2 + number, 3, 4)).astype("float32")


def save(path, array):
    path.parent.mkdir(parents=True, exist_ok=True)
    np.save(path, array)


@pytest.mark.parametrize(
    "pattern",
    [
        "{field}/case_{n}.npy",
        "case_{n}_{field}.npy",
        "{field}_{n}.npy",
        "case_{n}/{field}.npy",
        "{field}/{n}_{field}.npy",
    ],
)
def test_files_are_paired_by_name(tmp_path, pattern):
    for n in range(3):
        save(
            tmp_path / pattern.format(n=n, field="image"),
            np.asfortranarray(volume(n).astype(">f4")),
        )
        save(tmp_path / pattern.format(n=n, field="mask"), volume(n) > 0)
    source = Arrays(tmp_path)
    assert dict(source.schema) == {
        "image": Array("float32", (None, 3, 4)),
        "mask": Array(bool, (None, 3, 4)),
    }
    assert len(source) == 3
    for n, sample in enumerate(source):
        assert np.array_equal(sample["image"], volume(n))
        assert np.array_equal(sample["mask"], volume(n) > 0)


def test_npz_files_in_split_folders(format, tmp_path):
    for n, split in enumerate(["train", "train", "val"]):
        (tmp_path / "in" / split).mkdir(parents=True, exist_ok=True)
        np.savez_compressed(tmp_path / f"in/{split}/{n}.npz", x=volume(n), age=40 + n, site="é")
    shardkit_cli("convert", "arrays", tmp_path / "in", "-o", tmp_path / "out", "--format", format)
    (sample,) = shardkit.open(tmp_path / "out/val")
    assert (sample["__key__"], sample["age"], sample["site"]) == ("val/2", 42, "é")
    assert np.array_equal(sample["x"], volume(2))
    assert shardkit.verify(tmp_path / "out", against_source=True, workers=1).ok


def test_a_missing_partner_a_cut_file_and_objects_are_faults(tmp_path):
    for n in range(5):
        save(tmp_path / f"in/images/{n}.npy", volume(n))
        save(tmp_path / f"in/masks/{n}.npy", volume(n))
    (tmp_path / "in/masks/1.npy").unlink()
    (cut := tmp_path / "in/images/2.npy").write_bytes(cut.read_bytes()[:-4])
    save(tmp_path / "in/images/3.npy", np.array([{}]))
    with pytest.raises(DataError, match=r"2\.npy.*cut short"):
        shardkit.convert(Arrays(tmp_path / "in"), tmp_path / "out")
    made = shardkit.convert(Arrays(tmp_path / "in"), tmp_path / "out", on_error="skip").manifest
    assert made.samples == 2
    for words, message in zip(
        ("cut short", "no partner", "never unpickled"), made.skipped, strict=True
    ):
        assert words in message


TABLE = {
    "sequence": np.random.default_rng(0).integers(0, 4, (50, 20), "uint8"),
    "tracks/signal": np.random.default_rng(1).normal(size=(50, 2, 20)).astype("float16"),
    "target": np.arange(50) / 4,
}


def write_table(path, table):
    if path.suffix == ".npz":
        return np.savez(path, **table)
    if path.suffix == ".zarr":
        group = zarr.open_group(path, mode="w")
        return [group.create_array(n, data=v, chunks=(7, *v.shape[1:])) for n, v in table.items()]
    needs.extra("hdf5")
    import h5py

    with h5py.File(path, "w") as file:
        return [file.create_dataset(n, data=v, compression="gzip") for n, v in table.items()]


@pytest.mark.parametrize("name", ["x.zarr", "x.h5", "x.npz"])
def test_rows_along_the_first_axis(tmp_path, name):
    write_table(tmp_path / name, TABLE)
    shardkit.convert(Arrays(tmp_path / name), tmp_path / "out", shard_samples=20, workers=2)
    data = shardkit.open(tmp_path / "out")
    assert data.schema["target"] == Scalar("float64")
    for field, values in TABLE.items():
        assert np.array_equal([sample[field] for sample in data], values)
    assert "Nothing to do" in str(
        shardkit.convert(Arrays(tmp_path / name), tmp_path / "out", shard_samples=20)
    )


def test_strings_and_arrays_of_another_length(tmp_path):
    write_table(tmp_path / "x.h5", {"name": np.array([b"chr1", b"chr22"]), "bins": np.arange(5)})
    with pytest.raises(DataError, match=r"differ along their first axis.*--fields"):
        Arrays(tmp_path / "x.h5")
    source = Arrays(tmp_path / "x.h5", fields=["name"])
    assert (source.schema["name"], [sample["name"] for sample in source]) == (
        Text(),
        ["chr1", "chr22"],
    )


def test_npy_files_side_by_side_are_columns(tmp_path):
    save(tmp_path / "x.npy", TABLE["sequence"])
    save(tmp_path / "y.npy", TABLE["target"])
    sample = Arrays([tmp_path / "x.npy", tmp_path / "y.npy"])[49]
    assert (sample["x"].tolist(), sample["y"]) == (TABLE["sequence"][49].tolist(), 12.25)


@pytest.mark.parametrize(
    "pattern", ["{field}_{split}.npy", "{split}/{field}.npy", "{split}_{field}.npy"]
)
def test_whole_splits_in_npy_files_are_rows(tmp_path, pattern):
    for split, count in (("train", 7), ("test", 3)):
        save(tmp_path / pattern.format(field="x", split=split), TABLE["sequence"][:count])
        save(tmp_path / pattern.format(field="y", split=split), TABLE["target"][:count])
    found = {
        name: [sample["y"] for sample in split] for name, split in Arrays(tmp_path).splits.items()
    }
    assert found == {"train": TABLE["target"][:7].tolist(), "test": [0, 0.25, 0.5]}


@pytest.mark.parametrize(
    ("names", "fields", "count"),
    [
        (["era5_x", "era5_y"], ["x", "y"], 4),
        (["train", "test"], ["data"], 8),
        (["a1", "a2"], ["data"], 2),
    ],
)
def test_files_that_are_named_directly(tmp_path, names, fields, count):
    for name in names:
        save(tmp_path / f"{name}.npy", np.zeros((4, 2)))
    source = Arrays([tmp_path / f"{name}.npy" for name in names])
    assert (list(source.schema), len(source)) == (fields, count)


@pytest.mark.parametrize("version", [2, 3])
def test_packed_stores_whose_names_share_a_stem(tmp_path, version):
    packed = {
        "t": {"dtype": "int16", "scale_factor": 0.01, "add_offset": 273, "_FillValue": -32767}
    }
    for name in ("run_0.1", "run_0.2"):
        xr.Dataset({"t": ("n", [280.5, np.nan])}).to_zarr(
            tmp_path / name, encoding=packed, zarr_format=version
        )
    assert np.array_equal(
        [sample["t"] for sample in Arrays(tmp_path)], [280.5, np.nan] * 2, equal_nan=True
    )


def test_objects_that_are_not_asked_for_do_no_harm(tmp_path):
    np.savez(tmp_path / "a.npz", image=volume(0), meta={"a": 1})
    assert np.array_equal(Arrays(tmp_path, fields=["image"])[0]["image"], volume(0))
