"""JPEGs of many kinds, made by Pillow and by libjpeg-turbo's cjpeg, and ways to spoil them."""

import subprocess

import numpy as np
import PIL.Image

from tests.support import needs
from tests.support.sources import encoded

END = b"\xff\xd9"
CHROMAS = ("4:4:4", "4:2:2", "4:2:0", "grey")


def noise(seed, height, width):
    return np.random.default_rng(seed).integers(0, 256, (height, width, 3), "uint8")


def jpeg(pixels, chroma="4:2:0", **options):
    """`chroma` may also be "grey"."""
    if chroma == "grey":
        return encoded(PIL.Image.fromarray(pixels).convert("L"), **options)
    return encoded(pixels, subsampling=chroma, **options)


def cjpeg(pixels, *flags):
    """For what Pillow cannot write."""
    needs.program("cjpeg", "libjpeg-turbo-progs")
    command = ["cjpeg", *map(str, flags)]
    return subprocess.run(
        command, input=encoded(pixels, "PPM"), capture_output=True, check=True, timeout=60
    ).stdout


def inserted(file, before, added):
    """With bytes added before the first marker of a kind."""
    return file.replace(before, added + before, 1)


def cut(file):
    """Without the last third of its last scan, yet with an end marker."""
    scan = file.rindex(b"\xff\xda")
    return file[: scan + (len(file) - scan) * 2 // 3] + END


def _zeros_in_scan_header(file):
    at = file.index(b"\xff\xda")
    end = at + 2 + file[at + 3]
    return file[: end - 3] + bytes(3) + file[end:]


ODDITIES = {
    "none": lambda file: file,
    "JFIF 2": lambda file: file.replace(b"JFIF\0\1", b"JFIF\0\2", 1),
    "padding between segments": lambda file: inserted(file, b"\xff\xdb", b"\0\0"),
    "fill before a marker": lambda file: inserted(file, b"\xff\xdb", b"\xff\xff"),
    "zeros in the scan header": _zeros_in_scan_header,
    "unknown Adobe transform": lambda file: inserted(
        file, b"\xff\xdb", b"\xff\xee\0\x0eAdobe\0\x64\0\0\0\0\x07"
    ),
    "broken ICC profile": lambda file: inserted(
        file, b"\xff\xdb", b"\xff\xe2\0\x12ICC_PROFILE\0\x05\x02ab"
    ),
    "bytes after the end": lambda file: file + b"trailer",
}
"""Changes that libjpeg at most warns of, and that leave the pixels as they are."""
