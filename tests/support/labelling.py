"""Small trees of images with their tables, and what `convert images` makes of them."""

import contextlib
import re
import shlex

import numpy as np
from click.testing import CliRunner

import shardkit
from shardkit.cli import main
from shardkit.sources.labelling.matching import ImageNames
from shardkit.sources.labelling.table import Table, TableFile
from tests.support.sources import encoded, picture

PHOTO = encoded(picture(0, 8, 8))


def mask(value):
    return encoded(np.full((8, 8), value, "uint8"), "PNG")


def write(root, images=(), files=None):
    """Write a photo under each of some names, and texts or bytes under others."""
    for name, content in (dict.fromkeys(images, PHOTO) | (files or {})).items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return root


def table(folder, content, names, **options):
    """The table with this content, about files of these names."""
    path = write(folder, files={"table": content}) / "table"
    return Table(TableFile(path, path.name), ImageNames(names), **options)


def run(folder, command, status=0):
    """The output of `shardkit convert COMMAND -o out`, run in this process from a folder."""
    arguments = ["convert", *shlex.split(command), "-o", "out", "--workers", "1"]
    with contextlib.chdir(folder):
        result = CliRunner().invoke(main, arguments, catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.output


def ways_out(message):
    """The options that a message suggests, each as it would be typed."""
    return re.findall(r"--[a-z-]+(?: '[^']+'| (?!(?:if|to|or)\b|--)[^\s;]*[^\s,;])?", message)


def values(data, field="label"):
    """A field's plain values by key."""
    found = {sample["__key__"]: sample[field] for sample in data.select(field)}
    return {key: each.tolist() if hasattr(each, "tolist") else each for key, each in found.items()}


def splits_of(folder):
    """The datasets in an output folder by split, with "" for the only one."""
    is_single = (folder / "manifest.json").exists()
    return {"": shardkit.open(folder)} if is_single else shardkit.open_splits(folder)


def labels_in(folder):
    """The labels in an output folder by split and key; for a split that has none, its keys."""
    return {
        name: values(data) if "label" in data.schema else set(values(data, "image"))
        for name, data in splits_of(folder).items()
    }
