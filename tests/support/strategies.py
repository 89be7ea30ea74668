"""Hypothesis strategies for schemas and their samples."""

import numpy as np
from hypothesis import strategies as st
from hypothesis.extra import numpy as npst

from shardkit import Array, Bytes, Image, Scalar, Text
from tests.support.sources import Listed, encoded, picture

REAL = "bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 float32 float64".split()  # noqa: SIM905

AWKWARD_KEYS = [
    *("", ".", "..", "/", "a.b", "a.b.c/d.e", "/abs", "../up", "a//b", "dir/", ".hidden", "d/.x"),
    *("__meta__", "__m__/z", "two words", "tab\tnew\nline", "100%", "%41", "back\\slash", "\0"),
    *("日本語/ファイル", "é" * 80, "x" * 99, "x" * 300 + "1", "x" * 300 + "2", "a.b/" * 40 + "c"),
    *("same", "same", "nb\u00a0sp", "bad\udcffbyte", 'quo"te'),
]
UTF8_KEYS = [key for key in AWKWARD_KEYS if "\udcff" not in key]
_AWKWARD_NAMES = [
    *(
        "image",
        "label",
        "Image",
        "key",
        "cls",
        "jpg",
        "a.b",
        "a_b",
        "A B",
        "_x",
        "ü",
        "x",
        "x/shape",
    ),
    *("x_shape", "image/encoded", "sixteen_bytes_ab", "sixteen_bytes_ab1", "sixteen_bytes_ab2"),
    "very long " * 30,
]


def _fields(dtypes):
    shapes = st.lists(st.sampled_from([None, 0, 1, 2, 3, 5]), max_size=3)
    return st.one_of(
        st.builds(Array, st.sampled_from(dtypes), shapes),
        st.builds(Scalar, st.sampled_from(REAL)),
        st.sampled_from([Image(), Text(), Bytes()]),
    )


@st.composite
def _images(draw):
    pixels = picture(draw(st.integers(0, 99)), draw(st.integers(1, 24)), draw(st.integers(1, 24)))
    form = draw(st.sampled_from(["JPEG", "PNG", "BMP", None]))
    return encoded(pixels, form) if form else pixels


def _values(field):
    if isinstance(field, Array):
        sizes = (st.integers(0, 40) if size is None else st.just(size) for size in field.shape)
        return npst.arrays(field.dtype, st.tuples(*sizes))
    if isinstance(field, Scalar):
        # A signalling NaN does not survive becoming a Python float.
        return npst.from_dtype(field.dtype, allow_nan=False) | st.sampled_from(
            [field.dtype.type(np.nan if field.dtype.kind == "f" else 0)]
        )
    if isinstance(field, Image):
        return _images()
    return st.text() if isinstance(field, Text) else st.binary() | st.just(b"\x07" * 9000)


@st.composite
def sources(draw, dtypes=(*REAL, "complex64", "complex128"), keys=AWKWARD_KEYS):
    names = st.sampled_from(_AWKWARD_NAMES) | st.text(min_size=1, max_size=6)
    schema = draw(st.dictionaries(names, _fields(dtypes), min_size=1, max_size=5))
    values = {name: _values(field) for name, field in schema.items()}
    sample = st.fixed_dictionaries({"__key__": st.sampled_from(keys) | st.text(), **values})
    return Listed(schema, draw(st.lists(sample, min_size=1, max_size=6)))
