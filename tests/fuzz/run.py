"""Coverage-guided fuzzing of one parser: python -m tests.fuzz.run NAME [LIBFUZZER_FLAGS]

It needs `pip install atheris`. What it finds is written to tests/fuzz/found/, where the tests
take it up.
"""

import logging
import os
import sys
import tempfile
from pathlib import Path

import atheris


def main(name, *flags):
    with atheris.instrument_imports(include=["shardkit"]):
        from tests.fuzz.targets import targets

        folder = Path(tempfile.mkdtemp(prefix="shardkit-fuzz-"))
        os.environ["XDG_CACHE_HOME"] = str(folder / "cache")
        logging.disable()
        good, target = targets(folder)[name]
        target(good)
    (folder / "corpus").mkdir()
    (folder / "corpus/good").write_bytes(good)
    found = f"-artifact_prefix={Path(__file__).parent}/found/{name.replace(' ', '_')}."
    limits = ["-timeout=10", "-rss_limit_mb=3000", f"-max_len={2 * len(good) + 64}"]
    atheris.Setup([sys.argv[0], found, *limits, *flags, str(folder / "corpus")], target)
    atheris.Fuzz()


if __name__ == "__main__":
    main(*sys.argv[1:])
