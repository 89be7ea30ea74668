"""The kernel's C, apart from Python: under the sanitizers, form against form, and on Arm."""

import os
import platform
import re
import sys
import sysconfig

import pytest

from tests.kernel.programs import (
    FOUND,
    HERE,
    SANITIZED,
    STAGES,
    build,
    build_mutator,
    run,
    write_seeds,
)
from tests.support import needs

MUTATIONS = 10 * int(os.environ.get("MUTATIONS", "40"))


@pytest.fixture(scope="module")
def seeds(tmp_path_factory):
    return write_seeds(tmp_path_factory.mktemp("kernel") / "seeds")


def test_each_vector_routine_equals_its_plain_form(tmp_path):
    if needs.kernel().FORM != "AVX2":
        pytest.skip("needs a processor with AVX2")
    checked = run(build(tmp_path / "forms", "cc", SANITIZED, [HERE / "forms.c"])).split()
    sources = "".join(stage.read_text() for stage in STAGES)
    routines = set(re.findall(r"FORM\((\w+)", sources))
    assert routines - set(checked) == {"read_mcus", "skip_mcus"}  # `fuzz.c` compares those.


@pytest.mark.timeout(120 + MUTATIONS // 4)
def test_mutated_files_under_the_sanitizers(tmp_path, seeds):
    needs.program("cc", "gcc")
    program = build_mutator(tmp_path / "mutate", "cc", SANITIZED)
    assert int(run(program, 0, *seeds).split()[0]) == len(seeds)
    decoded = int(run(program, MUTATIONS, *seeds, *FOUND.glob("*"), timeout=None).split()[0])
    assert 0.02 < decoded / (MUTATIONS * len(seeds)) < 0.5  # So both outcomes were reached often.


@pytest.mark.timeout(120 + MUTATIONS // 4)
def test_mutated_shards_and_indexes_under_the_sanitizers(tmp_path, monkeypatch):
    needs.program("cc", "gcc")
    flags = [*SANITIZED, "-shared", "-fPIC", f"-isystem{sysconfig.get_path('include')}"]
    sources = sorted(needs.ROOT.glob("shardkit/storage/bulk/*.c"))
    extension = build(tmp_path / "bulk.so", "cc", flags, sources)
    monkeypatch.setenv("LD_PRELOAD", run("cc", "-print-file-name=libasan.so").strip())
    monkeypatch.setenv("ASAN_OPTIONS", "detect_leaks=0")  # Python frees little as it ends.
    monkeypatch.setenv("PYTHONMALLOC", "malloc")
    monkeypatch.delenv("SHARDKIT_KERNEL", raising=False)
    monkeypatch.chdir(needs.ROOT)
    count = MUTATIONS // 4  # Each opens a dataset, in a Python that the sanitizer slows.
    printed = run(
        sys.executable,
        "-m",
        "tests.kernel.mutate_bulk",
        extension,
        tmp_path,
        count,
        timeout=None,
    )
    read, given_up = map(int, printed.split())
    assert min(read, given_up) > count / 20


def test_arm_gives_the_same_bits(tmp_path, seeds):
    if platform.machine() != "x86_64":
        pytest.skip("needs an x86-64 machine to compare with")
    needs.program("aarch64-linux-gnu-gcc", "gcc-aarch64-linux-gnu libc6-dev-arm64-cross")
    needs.program("qemu-aarch64", "qemu-user")
    here = build_mutator(tmp_path / "here", "cc", ["-O1"])
    arm = build_mutator(tmp_path / "arm", "aarch64-linux-gnu-gcc", ["-O3", "-static"])
    assert run("qemu-aarch64", arm, 100, *seeds) == run(here, 100, *seeds)
