"""Other tools' shards whose plain reading would be wrong."""

import numpy as np
import pytest

import shardkit
from shardkit import Array, Bytes, DataError, Scalar
from tests.support import needs
from tests.support.foreign import write_examples


@pytest.fixture(scope="module")
def tf():
    needs.extra("tensorflow")
    import tensorflow

    return tensorflow


def test_serialised_tensors_are_their_arrays(tmp_path, tf):
    dtypes = ["bool", "float16", "float32", "float64", "complex64", "complex128"]
    dtypes += [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
    samples = [
        {dtype: (np.arange(600).reshape(2, 300) * n % 100).astype(dtype) for dtype in dtypes}
        | {"boxes": np.ones((n, 4), "float32"), "number": np.int64(n), "one": np.array([n])}
        | {"half": tf.constant([1.5, -n], tf.bfloat16)}
        for n in range(3)
    ]
    examples = [
        {name: [tf.io.serialize_tensor(value).numpy()] for name, value in sample.items()}
        for sample in samples
    ]
    data = shardkit.open(write_examples(tmp_path / "x.tfrecord", examples))
    assert all(data.schema[dtype] == Array(dtype, (2, 300)) for dtype in dtypes)
    assert data.schema["boxes"] == Array("float32", (None, 4))
    assert (data.schema["number"], data.schema["one"]) == (Scalar(), Array("int64", (1,)))
    for n, sample in enumerate(samples):
        for name, value in (sample | {"half": [1.5, -n]}).items():
            assert np.array_equal(data[n][name], value), name
    assert shardkit.open(tmp_path, raw=["boxes"])[1]["boxes"] == examples[1]["boxes"][0]


def test_a_schema_never_takes_the_header_of_a_tensor_for_data(tmp_path, tf):
    values = np.arange(300, dtype="float32")
    tensors = {"x": values, "words": ["a", "bc"]}
    example = {name: [tf.io.serialize_tensor(value).numpy()] for name, value in tensors.items()}
    almost = example["x"][0] + b"\xff"
    path = write_examples(tmp_path / "x.tfrecord", [example | {"almost": [almost]}])

    def read(name, field):
        return shardkit.open(path, schema={name: field})[0][name]

    assert np.array_equal(read("x", Array("float32", (None,))), values)
    assert np.array_equal(read("x", Array("float32", (None, 4))), values.reshape(-1, 4))
    assert read("almost", Array("uint8", (None,))).tobytes() == almost
    assert shardkit.open(path).schema["words"] == Bytes()
    with pytest.raises(DataError, match="tensor of strings; read it as Bytes"):
        read("words", Array("uint8", (None,)))
