"""The build of the C extensions. Without a compiler they are left out, and shardkit still works."""

from pathlib import Path

from setuptools import Extension, setup


def extension(name: str, folder: str) -> Extension:
    """One that is made of a folder's C files, and loads in every Python from 3.11 on."""
    return Extension(
        name,
        sorted(map(str, Path(folder).glob("*.c"))),
        depends=sorted(map(str, Path(folder).glob("*.h"))),
        define_macros=[("Py_LIMITED_API", "0x030B0000"), ("_FILE_OFFSET_BITS", "64")],
        # Python's own flags ask for -fwrapv, which hinders vectorising. Fused multiply-adds would
        # make resized pixels depend on the processor.
        extra_compile_args=["-O3", "-g0", "-fno-wrapv", "-ffp-contract=off", "-fvisibility=hidden"],
        py_limited_api=True,
        optional=True,
    )


setup(
    ext_modules=[
        extension("shardkit.pixels._kernel", "shardkit/pixels/kernel"),
        extension("shardkit.storage._bulk", "shardkit/storage/bulk"),
    ],
    options={"bdist_wheel": {"py_limited_api": "cp311"}},
)
