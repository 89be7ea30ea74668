"""Building the kernel's test programs, and the files that they start from.

`python -m tests.kernel.programs SECONDS` fuzzes the kernel with clang's libFuzzer. What it finds
goes to `found/`, which the mutation test reads from then on.
"""

import itertools
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.support.jpegs import CHROMAS, jpeg, noise
from tests.support.needs import ROOT
from tests.support.sources import picture

HERE, KERNEL = Path(__file__).parent, ROOT / "shardkit/pixels/kernel"
FOUND = HERE / "found"
STAGES = sorted(set(KERNEL.glob("*.c")) - {KERNEL / "module.c"})
SANITIZED = ["-O1", "-g", "-fsanitize=address,undefined", "-fno-sanitize-recover=all"]


def run(*command, timeout=600):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=timeout)
    assert done.returncode == 0, done.stderr[-4000:]
    return done.stdout


def build(program, compiler, flags, sources):
    common = ["-Wall", "-Wextra", "-Werror", "-ffp-contract=off", "-DEXACT_SCRATCH", f"-I{KERNEL}"]
    run(compiler, *common, *flags, *sources, "-o", program)
    return program


def build_mutator(program, compiler, flags):
    return build(program, compiler, flags, [HERE / "mutate.c", HERE / "fuzz.c", *STAGES])


def write_seeds(folder):
    """Small sound JPEGs of every kind that the kernel decodes."""
    folder.mkdir()
    kinds = itertools.product(CHROMAS, (0, 1, 3), (False, True))
    for number, (chroma, interval, own_tables) in enumerate(kinds):
        size = 3 + 7 * number % 50, 3 + 29 * number % 150
        pixels = picture(number, *size) if number % 3 else noise(number, *size)
        options = {"restart_marker_blocks": interval, "optimize": own_tables}
        file = jpeg(pixels, chroma, quality=100 - 4 * number, **options)
        (folder / f"{number:02}.jpg").write_bytes(file)
    return sorted(folder.iterdir())


def fuzz(seconds):
    with tempfile.TemporaryDirectory() as work:
        flags, corpus = [*SANITIZED, "-fsanitize=fuzzer"], Path(work, "corpus")
        program = build(Path(work, "fuzz"), "clang", flags, [HERE / "fuzz.c", *STAGES])
        write_seeds(corpus)
        FOUND.mkdir(exist_ok=True)
        options = [f"-max_total_time={seconds}", "-timeout=10", f"-artifact_prefix={FOUND}/"]
        return subprocess.run([program, corpus, *options], check=False).returncode


if __name__ == "__main__":
    sys.exit(fuzz(int(sys.argv[1])))
