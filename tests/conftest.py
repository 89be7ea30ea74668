import importlib.util
import os

import pytest

import shardkit
import shardkit.sources
from tests.support import needs, sources

# No client may look for credentials, grids or updates anywhere.
os.environ.update(
    AWS_EC2_METADATA_DISABLED="true",
    HF_HUB_OFFLINE="1",
    HF_HUB_DISABLE_TELEMETRY="1",
    NO_ALBUMENTATIONS_UPDATE="1",
    NO_GCE_CHECK="true",
    PROJ_NETWORK="OFF",
    GLOO_SOCKET_IFNAME="lo",
    TF_CPP_MIN_LOG_LEVEL="2",
)
# Tests already run on every core, where OpenMP's waiting threads would only spin.
os.environ.setdefault("OMP_NUM_THREADS", "1")

if importlib.util.find_spec("hypothesis"):  # The GPU tests run with pytest alone.
    from hypothesis import HealthCheck, settings

    settings.register_profile(
        "seeded",
        derandomize=True,
        deadline=None,
        database=None,
        suppress_health_check=list(HealthCheck),
    )
    settings.load_profile("seeded")

FORMATS = ("tar", "tfrecord", "beton")


def pytest_addoption(parser):
    parser.addoption(
        "--no-skips", action="store_true", help="fail what skips, unless it needs a GPU"
    )


def pytest_configure(config):
    if not config.pluginmanager.hasplugin("timeout"):
        config.addinivalue_line("markers", "timeout: has no effect without pytest-timeout")


def pytest_ignore_collect(collection_path, config):
    """`-m gpu` imports only the files that use the marker, so it needs only what they import."""
    if config.getoption("markexpr") != "gpu" or not collection_path.match("test_*.py"):
        return None
    return None if "mark.gpu" in collection_path.read_text("utf-8") else True


def _fail_if_skipped(report, config):
    if report.skipped and config.getoption("--no-skips"):
        report.outcome, report.longrepr = "failed", f"skipped: {report.longrepr[2]}"
    return report


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    return report if item.get_closest_marker("gpu") else _fail_if_skipped(report, item.config)


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    return _fail_if_skipped((yield), collector.config)


@pytest.fixture(scope="session", autouse=True)
def _private_cache(tmp_path_factory):
    os.environ["XDG_CACHE_HOME"] = str(tmp_path_factory.mktemp("cache"))
    os.environ["SHARDKIT_CACHE_DIR"] = str(tmp_path_factory.mktemp("blocks"))


@pytest.fixture(params=FORMATS)
def format(request):
    return request.param


@pytest.fixture(scope="session")
def real_data():
    return needs.real_data()


def _in_every_format(source, folder, **options):
    for name in FORMATS:
        shardkit.convert(source, folder / name, name, workers=1, **options)
    return {name: folder / name for name in FORMATS}


@pytest.fixture(scope="session")
def mixed(tmp_path_factory):
    """`sources.Mixed(23)` in three shards, by format."""
    return _in_every_format(sources.Mixed(23), tmp_path_factory.mktemp("mixed"), shard_samples=9)


@pytest.fixture(scope="session")
def photos(real_data, tmp_path_factory):
    """The real photographs in three shards, by format."""
    source = shardkit.sources.ImageFolder(real_data / "photos")
    return _in_every_format(source, tmp_path_factory.mktemp("photos"), shard_samples=20)
