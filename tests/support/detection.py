"""Images with one white box, for checking that annotations stay on what they describe."""

import numpy as np
import PIL.Image
from click.testing import CliRunner

from shardkit.cli.convert import convert
from tests.support.sources import encoded

BOX = [12, 4, 32, 12]
"""Left, top, right and bottom, in a picture 60 wide and 40 high."""


def marked(orientation=1):
    pixels = np.zeros((40, 60, 3), "uint8")
    pixels[4:12, 12:32] = 255
    exif = PIL.Image.Exif()
    exif[0x0112] = orientation
    return encoded(pixels, "PNG", exif=exif)


def white_box(image):
    rows, columns = np.nonzero(image[..., 0] > 128)
    return [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]


def write_files(root, files):
    """Write texts and bytes by relative path. None stands for the marked picture."""
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        content = marked() if content is None else content
        (root / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return root


def converted(*arguments):
    """The summary of `shardkit convert`, run in this process."""
    given = [*map(str, arguments), "--workers", "1"]
    result = CliRunner().invoke(convert, given, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.output
