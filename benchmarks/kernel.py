"""What the kernel's options gain and cost, on one thread: python -m benchmarks.kernel PHOTOS

PHOTOS is a folder of baseline JPEG photographs. Each time is the best of five passes.
"""

import io
import sys
import timeit
from pathlib import Path

import numpy as np
import PIL.Image

from shardkit.base.randomness import derive, make_key
from shardkit.pixels import _kernel, codec
from shardkit.pixels.preparing import Preparation
from shardkit.transforms import CenterCrop, RandomResizedCrop, Resize
from shardkit.transforms.geometry import Geometry


def cuts_of(files, steps):
    geometry, keys = Geometry(codec.sizes_of(files)), derive(make_key(0), np.arange(len(files)))
    for step in steps:
        step.apply(geometry, keys)
    return geometry


def render(files, steps, fast=False, use_vectors=True):
    """The pixels, and the seconds that they took."""
    geometry = cuts_of(files, steps)
    table, out = geometry.table(), np.empty((len(files), *geometry.shape[0], 3), np.uint8)

    def call():
        assert not _kernel.render(files, table, out, (0,) * 3, (1,) * 3, False, fast, use_vectors)

    return out, min(timeit.repeat(call, number=1, repeat=5))


def encoded(image, **options):
    file = io.BytesIO()
    image.save(file, "JPEG", **options)
    return file.getvalue()


def report_fast(files):
    for shrink in (2, 4, 8):
        side = min(codec.sizes_of(files).min(), 8 * 56) // 8 * 8
        steps = [CenterCrop(side), Resize(side // shrink)]
        (exact, slow), (scaled, quick) = (render(files, steps, fast) for fast in (False, True))
        error = np.abs(exact.astype(int) - scaled)
        print(
            f"fast=True, shrinking by {shrink}: {slow / quick:.2f} times the rate; error "
            f"{error.mean():.1f} on average, {np.quantile(error, 0.99):.0f} at the 99th "
            f"percentile, {error.max()} at most"
        )


def main(folder):
    originals = [PIL.Image.open(path).convert("RGB") for path in sorted(folder.rglob("*.jpg"))]
    crop = [RandomResizedCrop(224)]
    report_fast([encoded(image, quality=90) for image in originals if min(image.size) >= 448])
    large = [encoded(PIL.Image.fromarray(np.tile(o, (4, 4, 1))), quality=90) for o in originals]
    gain = render(large, crop)[1] / render(large, crop, fast=True)[1]
    print(f"fast=True, random resized crops of 4 x 4 photographs: {gain:.2f} times the rate")
    for quality in (90, 95):  # Chroma is halved at the first, and not at the second.
        plain, marked = (
            [
                Preparation(quality=quality, restart_markers=each)._jpeg(np.array(o))
                for o in originals
            ]
            for each in (False, True)
        )
        gain = render(plain * 8, crop)[1] / render(marked * 8, crop)[1]
        size = sum(map(len, marked)) / sum(map(len, plain))
        print(
            f"Restart markers at quality {quality}: {gain:.2f} times the rate, {size:.2f} the bytes"
        )
    share = render(plain, crop)[1] / render(plain, crop, use_vectors=False)[1]
    print(f"The plain form: {share:.2f} times the rate of {_kernel.FORM}")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
