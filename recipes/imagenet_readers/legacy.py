"""Writers of the two old formats that shardkit only reads, to have something to read."""

import io
import struct

import numpy as np
import PIL.Image

MAGIC = struct.pack("<I", 0xCED7230A)


def write_recordio(path, samples):
    """Pairs of JPEG bytes and a label, with the index beside them, as MXNet's im2rec writes."""
    with path.open("wb") as records, path.with_suffix(".idx").open("w") as index:
        for number, (image, label) in enumerate(samples):
            index.write(f"{number}\t{records.tell()}\n")
            payload = struct.pack("<IfQQ", 0, label, number, 0) + image
            cuts = [at for at in range(0, len(payload), 4) if payload[at : at + 4] == MAGIC]
            parts = [payload[a + 4 : b] for a, b in zip([-4, *cuts], [*cuts, None], strict=True)]
            flags = [1, *[2] * (len(parts) - 2), 3] if cuts else [0]
            for flag, part in zip(flags, parts, strict=True):
                records.write(MAGIC + struct.pack("<I", flag << 29 | len(part)))
                records.write(part + bytes(-len(part) % 4))


def _varint(number):
    return bytes([number]) if number < 128 else bytes([number % 128 + 128]) + _varint(number // 128)


def write_lmdb(folder, samples, raw=False):
    """Caffe Datums: the JPEG itself, or with `raw` its pixels as planes of blue, green and red."""
    import lmdb

    with lmdb.open(str(folder), map_size=1 << 36) as database, database.begin(write=True) as write:
        for number, (image, label) in enumerate(samples):
            numbers = {5: label, 7: int(not raw)}
            if raw:
                planes = np.asarray(PIL.Image.open(io.BytesIO(image))).transpose(2, 0, 1)[::-1]
                image, numbers = planes.tobytes(), numbers | dict(enumerate(planes.shape, 1))
            datum = b"".join(
                bytes([field << 3]) + _varint(value) for field, value in numbers.items()
            )
            write.put(b"%08d" % number, datum + b"\x22" + _varint(len(image)) + image)
