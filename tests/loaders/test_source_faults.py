"""The inputs that a source goes on without count in a loader, as they do in a conversion."""

import json

import numpy as np
import pytest

import shardkit
from shardkit import DataError
from shardkit.loaders import Loader
from shardkit.sources import Arrays, Coco, GeoTiffs, ImageFolder
from tests.support import needs, scenes
from tests.support.foreign import write_tar
from tests.support.sources import encoded, keys, picture


def photos(folder, names):
    folder.mkdir()
    for name in names:
        (folder / f"{name}.png").write_bytes(encoded(picture(0, 8, 8), "PNG"))
    return folder


def coco(root):
    content = {
        "images": [{"id": name, "file_name": f"{name}.png"} for name in ("good", "bad")],
        "annotations": [{"image_id": "bad", "category_id": 1, "bbox": [1, 2]}],
        "categories": [{"id": 1, "name": "x"}],
    }
    (root / "instances.json").write_text(json.dumps(content))
    return Coco(root / "instances.json", images=photos(root / "images", ["good", "bad"]))


def masked(root):
    images = photos(root / "images", ["good", "bad"])
    return ImageFolder(images, masks=photos(root / "masks", ["good"]))


def arrays(root):
    np.save(root / "good.npy", np.arange(3))
    (root / "bad.npy").write_bytes(b"cut")
    return Arrays(root)


def rasters(root):
    scenes.scene(root / "good.tif", scenes.pixels())
    (root / "bad.tif").write_bytes(b"II*\0cut")
    return GeoTiffs(root)


@pytest.mark.parametrize("make", [coco, masked, arrays, rasters])
@pytest.mark.parametrize("is_view", [False, True])
def test_faults_are_refused_or_reported(tmp_path, caplog, make, is_view):
    source = make(tmp_path)
    if is_view:
        source = source.select(next(iter(source.schema)))
    with pytest.raises(DataError, match=r"(?s)bad.*on_error='skip'"):
        Loader(source, 1)
    loader = Loader(source, 1, on_error="skip", max_errors=0)
    assert [key[:4] for key in keys(loader)] == ["good"]
    assert [str(error) for error in loader.skipped] == list(source.faults)
    assert "Skipped 1 input" in caplog.text


def test_a_torch_dataset_does_the_same(tmp_path):
    needs.extra("torch")
    from shardkit.loaders.torch import TorchDataset

    source = coco(tmp_path)
    with pytest.raises(DataError, match=r"bad\.png"):
        TorchDataset(source)
    assert len(TorchDataset(source, on_error="skip").skipped) == 1


def test_what_was_skipped_on_opening_needs_no_second_consent(tmp_path):
    write_tar(tmp_path / "good.tar", {"a.txt": b"1"})
    write_tar(tmp_path / "bad.tar", {"b.txt": b"2" * 2000})
    (tmp_path / "bad.tar").write_bytes((tmp_path / "bad.tar").read_bytes()[:1000])
    data = shardkit.open(tmp_path / "*.tar", on_error="skip")
    loader = Loader(data.subset([0]) + data, 2)
    assert keys(loader) == ["a", "a"]
    assert "bad.tar" in str(loader.skipped[0])
