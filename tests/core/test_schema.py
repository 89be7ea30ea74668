import numpy as np
import pytest

from shardkit import Array, Bytes, DataError, Image, Scalar, Schema, Text, UsageError


@pytest.mark.parametrize(
    ("field", "value", "words"),
    [
        (Array("float32", (1,)), np.array([0.1]), "would change"),
        (Array("uint8", (1,)), np.array([256]), "would change"),
        (Array("uint64", (1,)), np.array([-1]), "would change"),
        (Array("int64", (1,)), np.array([2**63], "uint64"), "would change"),
        (Array("float64", (1,)), np.array([2**53 + 1]), "would change"),
        (Array("int32", (1,)), np.array([np.nan]), "would change"),
        (Array("float32", (1,)), np.array([1j]), "expected float32"),
        (Array("float32", (2,)), np.ma.masked_equal(np.ones(2, "f4"), 1), "mask"),
        (Array("float32", (2, None)), np.ones((3, 1), "f4"), r"shape \(3, 1\)"),
        (Array("float32", (None,)), [[1], [2, 3]], "not an array"),
        (Scalar("int64"), 1.5, "would change"),
        (Scalar("int64"), 2**70, "expected int64"),
        (Scalar("int64"), "3", "expected int64"),
        (Scalar("int64"), None, "expected int64"),
        (Scalar("int64"), [1, 2], "one number"),
        (Scalar("bool"), 2, "would change"),
        (Scalar("float16"), 1e6, "would change"),
        (Image(), np.zeros((4, 4), "uint8"), "Array"),
        (Image(), np.zeros((4, 4, 3), "float32"), "Array"),
        (Image(), b"<html>", "not an image"),
        (Text(), b"bytes", "str"),
        (Bytes(), "text", "bytes"),
    ],
)
def test_a_value_that_would_change_is_refused(field, value, words):
    with pytest.raises(DataError, match=words):
        field.check(value)


def test_casts_that_change_nothing_are_accepted():
    assert Array("float32", (2,)).check(np.array([1.5, np.inf], ">f8")).tolist() == [1.5, np.inf]
    assert Array("uint8", (2,)).check([0, 255]).dtype == np.uint8
    assert np.isnan(Array("float16", (1,)).check(np.array([np.nan]))).all()
    assert Scalar("float32").check(0.1) == np.float32(0.1)


@pytest.mark.parametrize(
    "make",
    [
        lambda: Array("object", (1,)),
        lambda: Array("datetime64[s]", (1,)),
        lambda: Array("float32", (-1,)),
        lambda: Array("float32", (2,), dims=("a", "b")),
        lambda: Array("float32", (2,), channels=("a",)),
        lambda: Schema(),
        lambda: Schema(__key__=Text()),
        lambda: Schema(image=Image),
    ],
)
def test_a_bad_declaration_is_refused(make):
    with pytest.raises(UsageError):
        make()
