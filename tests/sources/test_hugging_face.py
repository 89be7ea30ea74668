"""Datasets of Hugging Face's own library, in memory and as the Parquet files that it writes."""

import os
import pickle

import numpy as np
import PIL.Image
import pytest

import shardkit
from shardkit import Array, DataError, Image, Nullable, Scalar, UsageError
from shardkit.sources import Parquet
from shardkit.sources.parquet import from_hugging_face, is_hugging_face
from tests.support import needs
from tests.support.cli import python
from tests.support.detection import converted, marked, white_box
from tests.support.sources import encoded, picture

needs.package("datasets")
os.environ["HF_HUB_OFFLINE"] = "1"
import datasets
from datasets import ClassLabel, Dataset, DatasetDict, Features, List, Value

from tests.support.parquet import column, write

JPEGS = [encoded(picture(seed, 16, 24)) for seed in range(4)]
PETS = ClassLabel(names=["dog", "cat", "eel"])


def files(contents):
    return [each and {"bytes": each, "path": f"{n}.jpg"} for n, each in enumerate(contents)]


def pets(labels=(1, 0, 2, 1), contents=JPEGS, classes=PETS):
    features = Features(image=datasets.Image(), label=classes)
    return Dataset.from_dict({"image": files(contents), "label": labels}, features)


@pytest.fixture(params=["in memory", "as Parquet"])
def as_source(request, tmp_path):
    def make(dataset, **options):
        if request.param == "in memory":
            return from_hugging_face(dataset, **options)
        splits = dataset if isinstance(dataset, dict) else {"train": dataset}
        for name, split in splits.items():
            split.to_parquet(tmp_path / f"hub/data/{name}-00000-of-00001.parquet", batch_size=3)
        return Parquet(tmp_path / "hub", **options)

    return make


def stored(source, name):
    return source.read_columns(np.arange(len(source)), [name])[name]


def test_jpegs_classes_and_splits_are_kept(as_source, tmp_path, format):
    given = DatasetDict(train=pets(), test=pets([-1] * 4))
    summary = str(shardkit.convert(as_source(given), tmp_path / "out", format, workers=1))
    assert "3 class names: dog, cat, eel" in summary
    assert "4 JPEGs in 'image' passed through untouched" in summary
    for name, split in shardkit.open_splits(tmp_path / "out").items():
        assert dict(split.schema) == {"image": Image(), "label": Scalar()}
        assert split.attrs == {"classes": PETS.names, "ignore": -1}
        assert column(split, "label") == list(given[name]["label"])
        assert stored(split, "image") == JPEGS
    assert shardkit.verify(tmp_path / "out", workers=1).ok


def test_the_command_renames_columns_and_is_verified(tmp_path):
    features = Features(img=datasets.Image(), fine=PETS, coarse=ClassLabel(names=["land", "sea"]))
    rows = {"img": files(JPEGS[:2]), "fine": [2, 0], "coarse": [1, 0]}
    Dataset.from_dict(rows, features).to_parquet(tmp_path / "a.parquet")
    assert Parquet(tmp_path).attrs["classes_by_field"]["fine"] == PETS.names
    options = ["--columns", "image=img,label=coarse", "--key-column", "img.path"]
    converted("parquet", tmp_path / "a.parquet", *options, "-o", tmp_path / "out")
    data = shardkit.open(tmp_path / "out")
    assert data.attrs == {"classes": ["land", "sea"]}
    assert (data[0]["__key__"], data[0]["label"]) == ("0.jpg", 1)
    assert shardkit.verify(tmp_path / "out", against_source=True, workers=1).ok


def test_selected_rows_and_missing_images(as_source):
    whole = pets(contents=[None, *JPEGS[1:]])
    assert as_source(whole).schema["image"] == Nullable(Image())
    assert stored(as_source(whole), "image") == [None, *JPEGS[1:]]
    source = pickle.loads(pickle.dumps(as_source(whole.select([3, 1]))))
    assert source.schema["image"] == Image()
    assert stored(source, "image") == [JPEGS[3], JPEGS[1]]


def test_images_that_are_paths(as_source, tmp_path):
    (tmp_path / "a.jpg").write_bytes(JPEGS[0])
    dataset = Dataset.from_dict({"image": [str(tmp_path / "a.jpg")]})
    source = as_source(dataset.cast_column("image", datasets.Image()))
    assert stored(source, "image") == JPEGS[:1]


def test_a_path_that_leads_nowhere_is_named(tmp_path):
    write(tmp_path / "a.parquet", {"image": [{"bytes": JPEGS[0], "path": ""}, {"path": "b.jpg"}]})
    with pytest.raises(DataError, match=r"row 1: .*b.jpg, which is not there"):
        Parquet(tmp_path)[1]


def test_objects_and_arrays(as_source):
    features = Features(
        objects={"bbox": List(List(Value("float32"), length=4)), "category": List(PETS)},
        wave=datasets.Array2D((None, 2), "int16"),
    )
    objects = [{"bbox": [[1, 2, 3, 4]], "category": [2]}, {"bbox": [], "category": []}]
    waves = [[[1, 2]], [[3, 4], [5, 6]]]
    source = as_source(Dataset.from_dict({"objects": objects, "wave": waves}, features))
    assert source.attrs == {"classes": PETS.names}
    assert source.schema["wave"] == Array("int16", (None, 2))
    assert [each.tolist() for each in column(source, "wave")] == waves
    assert [each.shape for each in column(source, "objects.bbox")] == [(1, 4), (0, 4)]
    assert source[0]["objects.category"].tolist() == [2]


def segmented():
    indices = np.zeros((40, 60), "uint8")
    indices[4:12, 12:32] = 2
    mask = PIL.Image.fromarray(indices)
    mask.putpalette([0, 0, 0, 9, 9, 9, 200, 0, 0])
    features = Features(image=datasets.Image(), annotation=datasets.Image())
    return Dataset.from_dict({"image": files([marked(6)]), "annotation": [mask]}, features)


def test_masks_keep_their_values_and_follow_the_image(as_source):
    (sample,) = as_source(segmented())
    assert np.array_equal(sample["annotation"], 2 * (sample["image"][..., 0] > 128))
    (sample,) = as_source(segmented(), columns=["annotation:image"])
    assert white_box(sample["annotation"]) == [12, 4, 32, 12]


def test_masks_shrink_with_the_image(tmp_path):
    segmented().to_parquet(tmp_path / "a.parquet")
    (sample,) = Parquet(tmp_path, max_side=30)
    assert np.array_equal(sample["annotation"], 2 * (sample["image"][..., 0] > 128))


def test_splits_with_other_classes_are_refused(as_source):
    with pytest.raises(DataError, match="different classes"):
        as_source(DatasetDict(train=pets(), test=pets(classes=ClassLabel(names=[*"abc"]))))


def test_lists_of_images_are_refused_with_a_way_out(as_source):
    features = Features(pages=List(datasets.Image()), n=Value("int8"))
    dataset = Dataset.from_dict({"pages": [files(JPEGS)], "n": [1]}, features)
    with pytest.raises(DataError, match=r"several files.*--columns n$"):
        as_source(dataset)
    assert as_source(dataset, columns=["n"])[0]["n"] == 1


def test_the_format_of_a_dataset_is_heeded():
    assert list(from_hugging_face(pets().with_format("numpy", ["label"])).schema) == ["label"]
    with pytest.raises(UsageError, match="has a transform"):
        from_hugging_face(pets().with_transform(lambda batch: batch))
    assert not is_hugging_face(pets().to_iterable_dataset())


def test_converting_again_notices_another_dataset(tmp_path):
    shardkit.convert(from_hugging_face(pets()), tmp_path, workers=1)
    assert "Nothing to do" in str(shardkit.convert(from_hugging_face(pets()), tmp_path, workers=1))
    with pytest.raises(shardkit.ShardkitError, match="overwrite"):
        shardkit.convert(from_hugging_face(pets([0] * 4)), tmp_path, workers=1)


def test_neither_library_is_imported_before_it_is_needed():
    script = (
        "import sys; from shardkit.sources.parquet import is_hugging_face\n"
        "assert not is_hugging_face({}) and not {'datasets', 'pyarrow'} & sys.modules.keys()"
    )
    python("-c", script)
