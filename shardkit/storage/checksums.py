"""XXH3 checksums of whole files, and of their blocks so that a part can be checked alone."""

import base64
from collections.abc import Iterable

import xxhash

BLOCK_BYTES = 1 << 20

_KEPT_BYTES = 4


def checksum(data: bytes) -> str:
    """The checksum that manifests use: XXH3, 64 bits, in hexadecimal."""
    return xxhash.xxh3_64_hexdigest(data)


def checksum_of(chunks: Iterable[bytes | memoryview]) -> str:
    """The `checksum` of some bytes that come in pieces."""
    running = xxhash.xxh3_64()
    for chunk in chunks:
        running.update(chunk)
    return running.hexdigest()


def block_checksum(block: bytes | memoryview) -> bytes:
    """The short checksum that a manifest keeps for each block."""
    return xxhash.xxh3_64_digest(block)[:_KEPT_BYTES]


def unpack_block_checksums(text: str) -> list[bytes]:
    """Each block's checksum, from the text that `Checksums.blocks` gives."""
    joined = base64.b64decode(text)
    return [joined[at : at + _KEPT_BYTES] for at in range(0, len(joined), _KEPT_BYTES)]


def packed_length(file_size: int) -> int:
    """The length of `Checksums.blocks` for a file of this size."""
    blocks = (file_size + BLOCK_BYTES - 1) // BLOCK_BYTES
    triples = (blocks * _KEPT_BYTES + 2) // 3
    return 4 * triples  # Base64 writes three bytes as four characters.


class Checksums:
    """The running checksums of a file, as a whole and block by block."""

    def __init__(self) -> None:
        self._whole, self._block = xxhash.xxh3_64(), xxhash.xxh3_64()
        self._finished: list[bytes] = []
        self._room = BLOCK_BYTES

    def update(self, data: bytes | memoryview) -> None:
        """Take in the file's next bytes."""
        rest = memoryview(data)
        while rest:
            part, rest = rest[: self._room], rest[self._room :]
            self._whole.update(part)
            self._block.update(part)
            self._room -= len(part)
            if not self._room:
                self._finished.append(self._block.digest()[:_KEPT_BYTES])
                self._block.reset()
                self._room = BLOCK_BYTES

    @property
    def whole(self) -> str:
        """The `checksum` of all the bytes so far."""
        return self._whole.hexdigest()

    @property
    def blocks(self) -> str:
        """The checksums of the blocks so far, joined, in Base64."""
        joined = b"".join(self._finished)
        if self._room < BLOCK_BYTES:  # The last block is a short one.
            joined += self._block.digest()[:_KEPT_BYTES]
        return base64.b64encode(joined).decode()
