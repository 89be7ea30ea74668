import json
import re

import click
import pytest
from click.testing import CliRunner

import shardkit
from shardkit.cli import main
from tests.support import needs
from tests.support.cli import python, shardkit_cli

HEAVY = {"torch", "rasterio", "xarray", "tensorflow", "nvidia", "numpy"}


def test_help_and_import_load_no_heavy_library():
    lines = python(
        "-X", "importtime", "-m", "shardkit", "convert", "era5", "--help"
    ).stderr.splitlines()
    loaded = {line.rpartition("|")[2].strip() for line in lines}
    assert "click" in loaded
    assert not loaded & HEAVY


def test_the_loader_needs_no_framework():
    script = "import sys, shardkit.loaders, shardkit.transforms; print(*sys.modules)"
    assert set(python("-c", script).stdout.split()) & HEAVY == {"numpy"}


@pytest.mark.parametrize(
    ("extra", "module"),
    [("torch", "torch"), ("dali", "nvidia"), *((name, name) for name in ("ffcv", "tensorflow"))],
)
def test_a_missing_extra_says_what_to_install(extra, module):
    script = f"import sys; sys.modules[{module!r}] = None; import shardkit.loaders.{extra}"
    assert f'pip install ".[{extra}]"' in python("-c", script, status=1).stderr.splitlines()[-1]


def test_convert_prints_a_summary_or_json_and_a_bar_only_when_asked(real_data, tmp_path):
    command = ["convert", "images", real_data / "photos", "-o", tmp_path]
    plain = shardkit_cli(*command)
    assert plain.stdout.startswith("Wrote 47 samples")
    assert "47 JPEGs in 'image' passed through" in plain.stdout
    assert plain.stderr == ""
    with_bar = shardkit_cli(*command, "--overwrite", "--json", "--progress")
    assert json.loads(with_bar.stdout)["samples"] == 47
    assert "/47 [00:00<" in with_bar.stderr


def test_exit_statuses(tmp_path):
    def convert(*arguments, status):
        return shardkit_cli(
            "convert", "images", *arguments, "-o", tmp_path / "out", status=status
        ).stderr

    assert "nowhere: no such file" in convert(tmp_path / "nowhere", status=2)
    assert "no images found" in convert(tmp_path, status=1)
    (tmp_path / "empty.jpg").touch()
    assert "256MB" in convert(tmp_path, "--shard-size", "huge", status=2)
    assert "empty.jpg: the image file is empty" in convert(tmp_path, status=1)


def test_the_wrong_subcommand_names_the_right_one(tmp_path):
    (tmp_path / "x.nc").write_bytes(b"CDF\x01")
    done = shardkit_cli("convert", "images", tmp_path, "-o", tmp_path / "out", status=1)
    assert "`shardkit convert era5`" in done.stderr
    assert "convert era5 INPUT" in shardkit_cli("convert", tmp_path, "-o", "out", status=2).stderr


def test_every_command_has_examples():
    commands = [main, *main.commands.values(), *main.commands["convert"].commands.values()]
    assert {"convert", "images", "verify"} <= {command.name for command in commands}
    assert [command.name for command in commands if "Examples:" not in command.help] == []


def test_the_options_of_convert_geotiff_stand_under_headings():
    text = CliRunner().invoke(main, ["convert", "geotiff", "--help"]).stdout
    _, *parts = re.split(r"^(\w[\w ]*):\n", text, flags=re.MULTILINE)
    sections = dict(zip(parts[::2], parts[1::2], strict=True))
    assert list(sections) == [
        *("Input", "Tiles", "Values", "Labels", "Labels from vectors", "Labels from tables"),
        *("Splits", "Output"),
    ]
    assert "--stride" in sections["Tiles"]
    assert "--help" in sections["Output"]


def test_every_option_has_a_sentence_and_no_summary_is_cut():
    for command in [*main.commands.values(), *main.commands["convert"].commands.values()]:
        for option in (each for each in command.params if isinstance(each, click.Option)):
            assert re.match(r"[A-Z]\w+,? .*\.", option.help), (command.name, option.name)
    for group in ([], ["convert"]):
        assert (
            "..." not in CliRunner().invoke(main, [*group, "--help"]).stdout.split("Commands:")[1]
        )


def test_version_says_which_path_is_in_use(monkeypatch):
    form = needs.kernel().FORM
    monkeypatch.delenv("SHARDKIT_KERNEL", raising=False)
    assert shardkit.accelerated()
    assert f"(C kernel, {form})" in shardkit_cli("--version").stdout
    monkeypatch.setenv("SHARDKIT_KERNEL", "0")
    assert not shardkit.accelerated()
    assert "library path, since SHARDKIT_KERNEL=0" in shardkit_cli("--version").stdout


def test_version_quiet_verbose_and_completion(mixed, tmp_path, monkeypatch):
    assert shardkit.__version__ in shardkit_cli("--version").stdout
    assert (
        shardkit_cli("-q", "verify", mixed["tar"]).stdout
        == shardkit_cli("verify", mixed["tar"], "-q").stdout
        == ""
    )
    assert (
        "shard-000000.tar"
        in shardkit_cli("convert", "shards", mixed["tar"], "-o", tmp_path, "-v").stderr
    )
    for name, value in {
        "_SHARDKIT_COMPLETE": "bash_complete",
        "COMP_WORDS": "shardkit convert ge",
        "COMP_CWORD": "2",
    }.items():
        monkeypatch.setenv(name, value)
    assert shardkit_cli().stdout == "plain,geotiff\n"
