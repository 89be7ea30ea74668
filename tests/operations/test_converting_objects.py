"""`convert` on lists, iterables, torch Datasets and Hugging Face Datasets."""

import collections
import io

import numpy as np
import PIL.Image
import pytest

import shardkit
from shardkit import Array, DataError, Image, SampleError, Scalar, UsageError
from tests.support.sources import encoded, folder_bytes, picture


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


def converted(samples, output, **options):
    shardkit.convert(samples, output, **{"workers": 1} | options)
    return shardkit.open(output)


def column(data, name):
    return [np.asarray(sample[name]).tolist() for sample in data]


PAIRS = [(np.full(n % 3, n, "int16"), n) for n in range(1, 8)]
Pair = collections.namedtuple("Pair", "x y")


@pytest.mark.parametrize("kind", [list, tuple, iter])
@pytest.mark.parametrize("form", ["dict", "tuple", "named tuple"])
def test_lists_and_iterables(kind, form, out):
    make = {"dict": lambda x, y: {"x": x, "y": y}, "tuple": lambda *v: v, "named tuple": Pair}[form]
    options = {"fields": ("x", "y")} if form == "tuple" else {}
    data = converted(kind([make(*pair) for pair in PAIRS]), out, shard_samples=3, **options)
    assert dict(data.schema) == {"x": Array("int16", [None]), "y": Scalar("int64")}
    assert column(data, "x") == [x.tolist() for x, _ in PAIRS]
    assert column(data, "y") == [y for _, y in PAIRS]


def test_the_rows_of_an_array(out):
    rows = np.arange(12).reshape(4, 3)
    assert column(converted(rows, out, fields="x"), "x") == rows.tolist()


def test_a_list_is_resumed_and_verified_by_its_content(out):
    samples = [{"x": number} for number in range(9)]
    converted(samples, out, schema={"x": Scalar("uint8")})
    assert not shardkit.verify(out, against_source=samples, workers=1).findings

    samples[4] = {"x": 40}
    (finding,) = shardkit.verify(out, against_source=samples, workers=1).findings
    assert finding.key == "000000004"
    with pytest.raises(UsageError, match="already holds"):
        converted(samples, out, schema={"x": Scalar("uint8")})


def test_splits_of_both_kinds(out):
    samples = [{"x": number} for number in range(5)]
    shardkit.convert({"train": iter(samples[:3]), "val": samples[3:]}, out)
    splits = shardkit.open_splits(out)
    assert {name: column(each, "x") for name, each in splits.items()} == {
        "train": [0, 1, 2],
        "val": [3, 4],
    }


def test_a_generator_that_fails_commits_nothing(out):
    def failing():
        yield from ({"x": number} for number in range(5))
        raise OSError("the sensor is gone")

    with pytest.raises(OSError, match="sensor"):
        shardkit.convert(failing(), out, shard_samples=2)
    assert not out.exists()


@pytest.mark.parametrize(
    ("samples", "options", "error", "message"),
    [
        ([(1, 2)], {}, DataError, r'fields=\("image", "label"\)'),
        ([(1, 2)], {"fields": ["a", "b", "c"]}, DataError, "it has 2 values"),
        ([(1, 2)], {"fields": ["a", "a"]}, UsageError, "a different name"),
        ([], {}, DataError, "no samples"),
        (iter([{"x": 1}]), {"dry_run": True}, UsageError, "only once"),
        ("photos/", {}, UsageError, "is not a source"),
        (3, {}, UsageError, "is not a source"),
    ],
)
def test_refusals(samples, options, error, message, out):
    with pytest.raises(error, match=message):
        shardkit.convert(samples, out, **options)
    assert not out.exists()


def test_a_torchvision_dataset_with_its_classes(out, tmp_path):
    torchvision = pytest.importorskip("torchvision")
    for number in range(6):
        folder = tmp_path / "photos" / ("cat", "dog")[number % 2]
        folder.mkdir(parents=True, exist_ok=True)
        (folder / f"{number}.jpg").write_bytes(encoded(picture(number, 16, 16 + number)))
    dataset = torchvision.datasets.ImageFolder(tmp_path / "photos")
    data = converted(dataset, out, fields=("image", "label"), shard_samples=4)

    assert (data.schema["image"], data.attrs["classes"]) == (Image(), ["cat", "dog"])
    for sample, (image, label) in zip(data, dataset, strict=True):
        assert np.array_equal(sample["image"], image)
        assert sample["label"] == label


def test_torch_datasets_of_tensors(out, tmp_path):
    torch = pytest.importorskip("torch")
    x, y = torch.rand(5, 2, requires_grad=True), torch.arange(5).bfloat16()
    dataset = torch.utils.data.TensorDataset(x, y)

    class Streamed(torch.utils.data.IterableDataset):
        def __len__(self):
            return 5

        def __iter__(self):
            return zip(x, y, strict=True)

    data = converted(dataset, out, fields=("x", "y"))
    assert (column(data, "x"), column(data, "y")) == (x.tolist(), y.tolist())
    converted(Streamed(), tmp_path / "streamed", fields=("x", "y"))
    shard = "shard-000000.tar"
    assert (tmp_path / "streamed" / shard).read_bytes() == (out / shard).read_bytes()


def test_a_sparse_tensor_is_stored_dense(out):
    torch = pytest.importorskip("torch")
    assert column(converted([{"x": torch.eye(2).to_sparse()}], out), "x") == [[[1, 0], [0, 1]]]


def test_a_sample_that_inference_did_not_see_gives_the_schema_to_edit(out):
    class Ragged:
        def __len__(self):
            return 1000

        def __getitem__(self, index):
            return {"x": np.zeros(3 if index == 1 else 2, "int8")}

    with pytest.raises(SampleError, match=r"sample 1 .*schema=\{'x': shardkit.Array\('int8'"):
        converted(Ragged(), out)
    assert converted(Ragged(), out, schema={"x": Array("int8", [None])})[1]["x"].shape == (3,)


@pytest.mark.parametrize("is_streamed", [False, True])
def test_hugging_face_keeps_jpegs_and_class_names(is_streamed, out):
    datasets = pytest.importorskip("datasets")
    jpegs = [encoded(picture(number, 16, 16)) for number in range(3)]
    features = {"image": datasets.Image(), "label": datasets.ClassLabel(names=["b", "a"])}
    dataset = datasets.Dataset.from_dict(
        {"image": [{"bytes": jpeg, "path": None} for jpeg in jpegs], "label": [1, 0, 1]},
        datasets.Features(features),
    )
    given = dataset.to_iterable_dataset() if is_streamed else dataset
    shardkit.convert(given, out, shuffle=False, workers=1)

    data = shardkit.open(out)
    assert (data.attrs["classes"], column(data, "label")) == (["b", "a"], [1, 0, 1])
    assert all(jpeg in b"".join(folder_bytes(out).values()) for jpeg in jpegs)


@pytest.mark.parametrize("schema", [None, {"x": Array("uint64", [2])}])
def test_large_integers_in_a_list_are_not_rounded(schema, out):
    hashes = [1, 2**63 + 1]
    assert column(converted([{"x": hashes}], out, schema=schema), "x") == [hashes]
    for mixed in ([0.5, 2**60 + 1], [-1, 2**63 + 1]):
        with pytest.raises(DataError, match=f"no dtype holds both {mixed[1]}"):
            converted([{"x": mixed}], out, schema=schema, overwrite=True)


@pytest.mark.parametrize("kind", [list, iter])
@pytest.mark.parametrize("as_file", [False, True])
def test_a_deep_image_after_others_is_scaled_only_on_request(kind, as_file, out):
    deep, file = PIL.Image.new("I;16", (2, 2), 257 * 3), io.BytesIO()
    deep.save(file, "PNG")
    samples = [{"x": PIL.Image.new("RGB", (2, 2))}, {"x": file.getvalue() if as_file else deep}]
    with pytest.raises(SampleError, match=r"sample 1.*schema="):
        converted(kind(samples), out)
    assert (converted(kind(samples), out, schema={"x": Image()})[1]["x"] == 3).all()
