"""`verify --against-source` for every source and option, and for manifests that lie."""

import datetime
import json
import shutil

import numpy as np
import PIL.Image
import pytest

import shardkit
from shardkit import Bytes, UsageError
from shardkit.series import Normalization, split_by_date, stored_as
from shardkit.sources import ERA5, Arrays, Coco, GeoTiffs, ImageFolder
from shardkit.sources.geotiff import ByBand
from tests.support import scenes
from tests.support.foreign import write_tar
from tests.support.sources import Numbers, picture
from tests.support.weather import hours, saved, weather


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    root = tmp_path_factory.mktemp("inputs")
    names = [f"{split}/{label}/{n}" for split in ("train", "val") for label in "ab" for n in "01"]
    for seed, name in enumerate(names):
        pixels = picture(seed, 16, 24)
        for path, values in {
            f"photos/{name}.jpg": pixels,
            f"masks/{name}.png": pixels[..., 0],
        }.items():
            (root / path).parent.mkdir(parents=True, exist_ok=True)
            PIL.Image.fromarray(values).save(root / path)
    (root / "labels.csv").write_text("file,n,kind\na/0.jpg,1,x\nb/1.jpg,0,y\n")
    images = [{"id": 1, "file_name": "a/0.jpg"}]
    boxes = [{"id": 1, "image_id": 1, "category_id": 4, "bbox": [1, 2, 30, 4]}]
    coco = {"images": images, "annotations": boxes, "categories": [{"id": 4, "name": "x"}]}
    (root / "more").mkdir()
    for split in ("train", "test"):
        np.savez(root / f"more/{split}2.npz", x=np.ones((1, 2), int), y=[1])
    for split in ("train", "val"):
        (root / f"instances_{split}.json").write_text(json.dumps(coco))
        np.savez(root / f"{split}.npz", x=np.arange(2400).reshape(-1, 2), y=np.arange(1200))
        scenes.scene(root / f"scenes/{split}.tif", scenes.pixels() % 3)
        scenes.scene(root / f"labels/{split}.tif", scenes.pixels()[:2] % 2)
    saved(weather(hours(8)), root / "a.nc")
    write_tar(root / "other.tar", {"a.txt": b"1", "b.txt": b"2"})
    shardkit.convert(Numbers(5), root / "ours", workers=1)
    return root


SOURCES = {
    "labels": lambda at: ImageFolder(at / "photos/train", labels=at / "labels.csv", label_column=3),
    "masks": lambda at: ImageFolder(
        at / "photos", masks=at / "masks", mask_dtype=np.int16, max_side=np.int64(12), quality=80
    ),
    "image splits": lambda at: ImageFolder([at / "photos/val"], first_label=1).split(
        {"a": 0.5, "b": 0.5}, seed=3
    ),
    "views of splits": lambda at: (
        ImageFolder(at / "photos").select({"label"}).rename({"label": "y"})
    ),
    "joined splits": lambda at: Arrays(at / "*.npz") + Arrays(at / "more/*.npz"),
    "coco": lambda at: Coco(at / "*.json", images=at / "photos/val", contiguous=True),
    "arrays": lambda at: Arrays(at / "{train,val}.npz", fields=("x",)),
    "slice": lambda at: Arrays(at / "val.npz").subset(slice(None, 9, np.int64(2))),
    "long range": lambda at: Arrays(at / "val.npz").subset(range(1100)),
    "indices": lambda at: shardkit.open(at / "ours").subset(np.array([4, 2, 0])),
    "mask": lambda at: shardkit.open(at / "ours").subset(np.arange(5) > 2),
    "tiles": lambda at: GeoTiffs(
        at / "scenes",
        tile=8,
        bands=range(1, 3),
        nodata=0,
        min_valid=0.45,
        scale={(1, 2): (0, 2)},
        dtype=np.float16,
        labels=at / "labels",
        label_band=1,
        class_map={0: 0, 1: ByBand(2, {0: 1, 1: "ignore"})},
        label_dtype=np.dtype("int16"),
    ).split({"a": ["train"], "b": "*"}),
    "joined tiles": lambda at: shardkit.concat(
        GeoTiffs(at / f"scenes/{name}.tif", tile=8) for name in ("train", "val")
    ),
    "weather": lambda at: ERA5(
        at / "a.nc",
        vars={"z"},
        levels=np.array([500]),
        start=datetime.date(2020, 1, 1),
        end=np.datetime64("2020-01-02T18", "ns"),
        step=datetime.timedelta(hours=12),
        region=(60, 0, 0, 120),
        dtype="float16",
        normalize=True,
    ),
    "windows": lambda at: stored_as(
        split_by_date(ERA5(at / "a.nc"), {"a": (None, 2020)})["a"],
        normalize=Normalization.of(ERA5(at / "a.nc"), workers=1),
    ).windows(history=["0h", np.timedelta64(6, "h")], normalize=ERA5(at / "a.nc").between(2020)),
    "other shards": lambda at: shardkit.open(at / "other.tar", schema={"txt": Bytes()}),
    "raw": lambda at: shardkit.open(at / "other.tar", raw={"txt"}),
}


@pytest.mark.parametrize("name", SOURCES)
def test_every_source_and_option_is_made_again(inputs, tmp_path, name):
    shardkit.convert(SOURCES[name](inputs), tmp_path, workers=1)
    found = shardkit.verify(tmp_path, against_source=True, workers=1)
    assert (found.findings, found.samples > 0) == ([], True)


def test_a_changed_label_is_found(inputs, tmp_path):
    labels = shutil.copy(inputs / "labels.csv", tmp_path)
    source = ImageFolder(inputs / "photos/train", labels=labels, label_column="n")
    shardkit.convert(source, tmp_path / "out", workers=1)
    (tmp_path / "labels.csv").write_text("file,n,kind\na/0.jpg,0,x\nb/1.jpg,0,y\n")
    (finding,) = shardkit.verify(tmp_path / "out", against_source=True, workers=1).findings
    assert (finding.key, "'label' differs" in finding.cause) == ("a/0", True)


def test_indices_too_many_to_record_are_not_called_code(inputs, tmp_path):
    shardkit.convert(Arrays(inputs / "val.npz").subset(np.arange(1100)), tmp_path, workers=1)
    with pytest.raises(UsageError, match=r"does not hold the ndarray.*against_source=source"):
        shardkit.verify(tmp_path, against_source=True, workers=1)


def call(name, **arguments):
    return {"$call": name, "arguments": arguments}


OURS = call("open", inputs=["ours"])


@pytest.mark.timeout(30)
@pytest.mark.parametrize(
    ("source", "cause"),
    [
        (call("open", inputs=["other.tar"], streaming=False), "'streaming' is not an argument"),
        (call("open", inputs=["other.tar"], indexes="new"), "'indexes' is not an argument"),
        (call("open", inputs=["ours"], cache_dir="new"), "'cache_dir' is not an argument"),
        (call("open", inputs=["other.tar"]), "fields or classes differ"),
        (call("open", inputs=[3]), "not a list of paths"),
        (call("ImageFolder", inputs=["{1..100000000}"]), "too many paths"),
        (call("ImageFolder", inputs=["{a,b}" * 40]), "too many paths"),
        (call("ImageFolder", inputs=["{1..9999}"] * 999), "too many paths"),
        (call("GeoTiffs", inputs=["scenes"], tile=10**9, edge="pad"), "beyond any real use"),
        (call("ERA5", inputs=["a.nc"], step="99999999d"), "beyond any real use"),
        (call("subset", self=OURS, indices=[[1], [2, 3]]), "cannot be read"),
        (call("subset", self=OURS, indices=call("range", bounds=[0, 10**12])), "proportion"),
        (call("subset", self=OURS, indices=[0] * 2000), "2,000 entries"),
        (call("split", self="a b"), "calls split on a str"),
        (call("select", self=OURS), "cannot be read"),
        (call("Schema", description={"a": {"kind": "text"}}), "cannot be read"),
        (OURS | {"part": 0}, "cannot be read"),
        ({"$call": "open", "arguments": 3}, "cannot be read"),
    ],
)
def test_a_manifest_is_not_trusted(inputs, tmp_path, monkeypatch, source, cause):
    shutil.copytree(
        inputs, tmp_path, dirs_exist_ok=True, ignore=shutil.ignore_patterns("other*.idx")
    )
    monkeypatch.chdir(tmp_path)
    manifest = tmp_path / "ours/manifest.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"source": source}))
    before = sorted(tmp_path.rglob("*"))
    (finding,) = shardkit.verify("ours", against_source=True, workers=1).findings
    assert cause in finding.cause
    assert sorted(tmp_path.rglob("*")) == before
