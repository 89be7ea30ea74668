"""Seeded changes to the bytes of a good input."""

import re

TOKENS = [b"", b"0", b"-1", b"99999999999999999999", b"null", b"[]", b"{}", b'"x"', b"1e999", b"\0"]


def mutated(good, rng):
    data = bytearray(good)
    for _ in range(rng.choice([1, 1, 2, 5])):
        used = [found.start() for found in re.finditer(rb"[^\0]", data)] or [0]
        at, way = rng.choice(used), rng.randrange(6)
        if way == 0:
            del data[at : at + rng.choice([1, 8, len(data)])]
        elif way == 1:
            data[at:at] = data[rng.choice(used) :][: rng.randrange(40)]
        elif way == 2 and (words := list(re.finditer(rb'\d+|"[^"]*"|\[[^]]*\]', bytes(data)))):
            data[slice(*rng.choice(words).span())] = rng.choice(TOKENS)
        else:
            size = rng.choice([1, 1, 4, 8])
            data[at : at + size] = rng.choice([bytes(size), b"\xff" * size, rng.randbytes(size)])
    return bytes(data)
