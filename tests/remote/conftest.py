import itertools
import os

import pytest

from tests.remote import servers, web
from tests.support import needs

_folders = itertools.count()


@pytest.fixture(scope="session")
def _store(tmp_path_factory):
    needs.extra("s3")
    if not servers.WEED:
        pytest.skip("needs SeaweedFS: install micromamba, and run `make seaweedfs`")
    with servers.seaweed(tmp_path_factory.mktemp("seaweed")) as (port, client):
        proxy = servers.Proxy(port)
        os.environ.update(servers.s3_environment(proxy.port))
        yield proxy, client
        proxy.shutdown()


@pytest.fixture
def proxy(_store, tmp_path, monkeypatch):
    monkeypatch.setenv("SHARDKIT_CACHE_DIR", str(tmp_path / "cache"))
    _store[0].reset()
    return _store[0]


@pytest.fixture
def site(tmp_path, monkeypatch):
    """A web server for its folder `root`."""
    needs.extra("http")
    monkeypatch.setenv("SHARDKIT_CACHE_DIR", str(tmp_path / "cache"))
    for name in ("NO_PROXY", "no_proxy"):
        monkeypatch.setenv(name, servers.HOST)
    (tmp_path / "site").mkdir()
    with web.Site(tmp_path / "site") as server:
        yield server


class Bucket:
    """A folder of the bucket, reached past the proxy."""

    def __init__(self, client):
        self.client, self.prefix = client, f"folder{next(_folders)}"

    def url(self, name):
        return f"s3://data/{self.prefix}/{name}"

    def put(self, name, content):
        self.client.put_object(Bucket="data", Key=f"{self.prefix}/{name}", Body=content)

    def upload(self, path):
        for file in path.rglob("*") if path.is_dir() else [path]:
            if file.is_file():
                self.put(file.relative_to(path.parent), file.read_bytes())
        return self.url(path.name)

    def presigned(self, name):
        place = {"Bucket": "data", "Key": f"{self.prefix}/{name}"}
        return self.client.generate_presigned_url("get_object", place)

    def contents(self, name):
        prefix = f"{self.prefix}/{name}/"
        found = self.client.list_objects_v2(Bucket="data", Prefix=prefix).get("Contents", [])
        return {
            each["Key"].removeprefix(prefix): self.client.get_object(
                Bucket="data", Key=each["Key"]
            )["Body"].read()
            for each in found
        }


@pytest.fixture
def bucket(_store, proxy):
    return Bucket(_store[1])
