"""MDS shards by MosaicML's own writer, and what its own reader makes of them.

That library lies in a folder of its own, which only the child process that runs this file sees.
"""

import decimal
import pickle
import shutil
import sys
from pathlib import Path

import numpy as np
import PIL.Image

HOME = Path(sys.prefix, "mosaicml")
CODECS = ("br", "bz2", "gz:1", "snappy", "zstd:7")
HASHES = ("sha1", "md5", "blake2b", "sha3_256", "xxh3_64")
SCALARS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
SCALARS += ["float16", "float32", "float64"]


class Trap:
    """Unpickling it makes a file."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


def noise(seed, *shape, dtype="uint8"):
    return np.random.default_rng(seed).integers(0, 250, shape).astype(dtype)


def image(seed, *shape, dtype="uint8"):
    return PIL.Image.fromarray(noise(seed, *shape, dtype=dtype))


def of_every_encoding(n, folder):
    """Each column's encoding and value."""
    image(n, 16, 24, 3).save(folder / f"{n}.jpg")
    frames = [image(n + k, 8, 8, 3) for k in range(n + 1)]
    return {name: (name, np.dtype(name).type(n + 100)) for name in SCALARS} | {
        "int": ("int", -(2**62) + n),
        "str": ("str", "é" * n),
        "bytes": ("bytes", b"text" * n),
        "json": ("json", {"n": [n, None]}),
        "str_int": ("str_int", -n),
        "long": ("str_int", 10 ** (10 * n)),
        "str_float": ("str_float", [0.1, float("inf"), 1e-300][n]),
        "str_decimal": ("str_decimal", decimal.Decimal("0.10") * n),
        "any_array": ("ndarray", noise(n, n + 1, 300, dtype="float16")),
        "typed_array": ("ndarray:int32", noise(n, 1, dtype="int32")),
        "fixed_array": ("ndarray:float64:2,3", noise(n, 2, 3, dtype="float64")),
        "jpeg": ("jpeg", PIL.Image.open(folder / f"{n}.jpg")),
        "png": ("png", image(n, 5, 7, 3)),
        "png_mask": ("png", image(n, 5, 7)),
        "pil": ("pil", image(n, 5, 7, 3)),
        "pil_mask": ("pil", image(n, 5, 7)),
        "pil_palette": ("pil", image(n, 5, 7, 3).quantize(4)),
        "pil_16": ("pil", image(n, 5, 7, dtype="uint16")),
        "pil_float": ("pil", image(n, 5, 7, dtype="float32")),
        "list_jpeg": ("list[jpeg]", frames),
        "list_png": ("list[png]", frames),
        "list_pil": ("list[pil]", frames),
        "jpeg_array": ("jpeg_array", [(folder / f"{n}.jpg").read_bytes()] * 2),
    }


def _plain(value):
    if isinstance(value, list):
        return np.stack(list(map(np.asarray, value)))
    return np.asarray(value) if isinstance(value, PIL.Image.Image) else value


def main(folder):
    sys.path.append(str(HOME))
    from streaming import LocalDataset, MDSWriter
    from streaming.base.util import merge_index

    def write(name, samples, **options):
        columns = {column: encoding for column, (encoding, _) in samples[0].items()}
        with MDSWriter(out=str(folder / name), columns=columns, **options) as writer:
            for sample in samples:
                writer.write({column: value for column, (_, value) in sample.items()})

    def numbered(numbers):
        return [{"n": ("int", n), "x": ("ndarray:uint8", noise(n, 200))} for n in numbers]

    write("every", [of_every_encoding(n, folder) for n in range(3)])
    theirs = LocalDataset(str(folder / "every"))
    read = [{name: _plain(value) for name, value in theirs[n].items()} for n in range(3)]
    (folder / "every.pickle").write_bytes(pickle.dumps(read))

    write("plain", numbered(range(12)), size_limit=1200, hashes=["sha1", "xxh64"])
    for codec, hash in zip(CODECS, HASHES, strict=True):
        name = codec.partition(":")[0]
        write(name, numbered(range(12)), size_limit=1200, compression=codec, hashes=[hash])
    write("many", [{"n": ("uint16", n)} for n in range(3000)])
    large = [{"x": ("ndarray:uint8", noise(n, 700_000))} for n in range(6)]
    write("large", large, size_limit="3mb", compression="zstd")

    sizes = [image(0, 4, 4, 3), image(1, 6, 6, 3)]
    odd = {
        "__key__": ("str", "a/1"),
        "sizes": ("list[png]", sizes),
        "alpha": ("pil", image(0, 4, 4, 4)),
    }
    write("odd", [odd | {"object": ("pkl", Trap(folder / "unpickled"))}])

    write("merged/b", numbered(range(6)), size_limit=1200, compression="zstd", hashes=["xxh64"])
    write("merged/a", numbered(range(6, 12)), size_limit=1200, hashes=["xxh64"])
    merge_index(
        [str(folder / "merged" / part / "index.json") for part in "ba"], str(folder / "merged")
    )
    shutil.copytree(folder / "merged", folder / "splits/train")
    write("splits/val", numbered(range(20, 23)))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
