"""The examples in the README and docs run, page by page, on generated inputs."""

import re
import shlex
import shutil

import pytest

import shardkit
from recipes.demo import run as demo
from shardkit.sources import ImageFolder
from tests.support import needs
from tests.support.cli import python

PAGES = [needs.ROOT / "README.md", *sorted((needs.ROOT / "docs").glob("*.md"))]
EXTRAS = ("dali", "ffcv", "lightning", "tensorflow", "torch", "torchvision", "webdataset")


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("docs")
    demo.make_photos(folder / "photos")
    demo.make_scene(folder / "scene.tif")
    demo.make_weather(folder / "era5.nc")
    return folder


@pytest.mark.parametrize(
    "page", [p for p in PAGES if blocks(p, "console") + blocks(p, "python")], ids=lambda p: p.name
)
def test_examples_run(page, inputs, tmp_path):
    folder = shutil.copytree(inputs, tmp_path / "work")
    commands, script = "".join(blocks(page, "console")), "".join(blocks(page, "python"))
    for extra in (
        extra for extra in EXTRAS if re.search(rf"^(from|import) \S*{extra}", script, re.M)
    ):
        needs.extra(extra)
    if "convert" not in commands:
        shardkit.convert(ImageFolder(folder / "photos"), folder / "shards")
        shardkit.convert(ImageFolder(folder / "photos"), folder / "betons", "beton")
    for command in commands.replace("\\\n", "").splitlines():
        python("-m", *shlex.split(command.removeprefix("$ ")), cwd=folder)
    python("-c", script, cwd=folder)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\(([^)#]+)[^)]*\)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_every_public_name_is_in_the_api_page():
    page = (needs.ROOT / "docs/api.md").read_text()
    modules = [
        "",
        "sources",
        "sources/geotiff",
        "series",
        "transforms",
        "loaders",
        "loaders/dali",
        "loaders/ffcv",
        "loaders/torch",
    ]
    files = [f"{module}/__init__.py" for module in modules]
    files += [f"loaders/{name}.py" for name in ("lightning", "tensorflow", "webdataset")]
    for file in files:
        listed = re.search(
            r"__all__ = \[(.*?)\]", (needs.ROOT / f"shardkit/{file}").read_text(), re.S
        )
        assert [name for name in re.findall(r"\w+", listed[1]) if f"`{name}`" not in page] == []
