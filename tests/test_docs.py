"""The examples in the README and docs run, page by page, on generated inputs."""

import re
import runpy
import shlex
import shutil

import pytest

import shardkit
from recipes.demo import run as demo
from shardkit.sources import ImageFolder
from tests.support import needs, products, vectors
from tests.support.cli import python

PAGES = [*sorted(needs.ROOT.glob("*.md")), *sorted(needs.ROOT.glob("docs/*.md"))]
EXTRAS = ("dali", "ffcv", "lightning", "tensorflow", "torch", "torchvision", "webdataset")


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def shown_output(page):
    """The lines of each `text` block that directly follows an example that is run."""
    pairs = r"^```(?:console|python)\n(?:(?!```).*\n)*```\n\n```text\n((?:(?!```).*\n)*)"
    lines = "".join(re.findall(pairs, page.read_text(), re.MULTILINE)).splitlines()
    return [line for line in lines if line.strip() not in ("", "...")]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def steady(line):
    """A line without the times and sizes that vary with the machine and the codecs."""
    return re.sub(r"[\d.,]+ (s|B|kB|MB)\b", "", line).rstrip()


def make_fields(path):
    shapes = [vectors.pixel_box(left, 40, left + 90, 200) for left in (20, 150, 300)]
    vectors.write_geojson(path, shapes, crop=["wheat", "maize", "wheat"])


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("docs")
    demo.make_photos(folder / "photos")
    demo.make_scene(folder / "scene.tif")
    make_fields(folder / "fields.geojson")
    for date, baseline in (("20210601", "03.00"), ("20230601", "05.09")):
        products.safe(folder / "products", date, baseline, side=96, spread=0)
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
    runs = [
        python("-m", *shlex.split(command.removeprefix("$ ")), cwd=folder)
        for command in commands.replace("\\\n", "").splitlines()
    ]
    runs.append(python("-c", script, cwd=folder))

    printed = "".join(run.stdout + run.stderr for run in runs).replace(f"{folder}/", "")
    printed_lines = set(map(steady, printed.splitlines()))
    assert [line for line in shown_output(page) if steady(line) not in printed_lines] == [], printed


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    links = re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text())
    targets = [(page.parent / path if path else page, anchor) for path, anchor in links]
    broken = [
        f"{path.name}#{anchor}"
        for path, anchor in targets
        if not path.exists() or (anchor and anchor not in anchors(path))
    ]
    assert broken == []


def test_the_api_page_is_current():
    pytest.importorskip("griffe")
    make_api = runpy.run_path(needs.ROOT / "docs/make_api.py")
    assert make_api["PAGE"].read_text() == make_api["page"](), "run python docs/make_api.py"
