"""The real gcsfs, with anonymous credentials, against the reading part of Google's JSON API."""

import json
from urllib.parse import parse_qs, unquote, urlsplit

import fsspec
import pytest

import shardkit
from shardkit import StorageError
from shardkit.sources import GeoTiffs
from shardkit.storage import retries, stores
from shardkit.storage.paths import locate, state_of, states_of
from tests.remote import data, servers, web
from tests.support import needs


class Bucket(web.Files):
    def serve(self, name):
        site, query = self.server, parse_qs(urlsplit(self.path).query)
        key = unquote(urlsplit(self.path).path.partition("/o/")[2])
        if site.failure:
            return self.answer(site.failure)
        if not key:
            return self.answer(403) if site.missing == 403 else self.list(query)
        if not (site.root / key).is_file():
            return self.answer(site.missing)
        described = self.described(key)
        if query.get("alt") == ["media"]:
            return super().serve(key, **{"x-goog-generation": described["generation"]})
        return self.answer(200, json.dumps(described).encode())

    def described(self, key):
        status = (self.server.root / key).stat()
        return {"name": key, "size": str(status.st_size), "generation": str(status.st_mtime_ns)}

    def list(self, query):
        root, prefix = self.server.root, query.get("prefix", [""])[0]
        keys = sorted(str(path.relative_to(root)) for path in root.rglob("*") if path.is_file())
        items = [self.described(key) for key in keys if key.startswith(prefix)]
        self.answer(200, json.dumps({"kind": "storage#objects", "items": items}).encode())


@pytest.fixture
def gcs(tmp_path, monkeypatch):
    needs.extra("gcs")
    (tmp_path / "bucket").mkdir()
    with web.Site(tmp_path / "bucket", Bucket) as site:
        site.failure = None
        settings = {
            # Even with no credentials to find, gcsfs would ask a metadata server where it runs.
            "GCSFS_NO_TELEMETRY": "1",
            "NO_GCE_CHECK": "true",
            # If a later version asks all the same, it asks this server, and the test fails.
            **dict.fromkeys(
                ("GCE_METADATA_HOST", "GCE_METADATA_ROOT", "GCE_METADATA_IP"),
                site.url.removeprefix("http://"),
            ),
            "STORAGE_EMULATOR_HOST": site.url,
            "SHARDKIT_CACHE_DIR": str(tmp_path / "cache"),
            **dict.fromkeys(("NO_PROXY", "no_proxy"), servers.HOST),
        }
        for name, value in settings.items():
            monkeypatch.setenv(name, value)
        monkeypatch.setitem(fsspec.config.conf, "gs", {"token": "anon", "endpoint_url": site.url})
        monkeypatch.setattr(retries, "_PAUSES", (0, 0))
        yield site
        stores._stores.get().pop("gs", None)
        assert all("/storage/v1/b/data" in path for _, path in site.log)


@pytest.mark.parametrize("missing", [404, 403])
def test_reading_with_and_without_permission_to_list(gcs, missing):
    gcs.missing = missing
    data.our_shards(gcs.root / "ds", 1)
    assert data.versions_in(shardkit.open("gs://data/ds")) == {1}
    data.raster(gcs.root / "x.tif", 7)
    assert (GeoTiffs("gs://data/x.tif", tile=256)[3]["image"] == 7).all()
    urls = ["gs://data/ds/manifest.json", "gs://data/x.tif"]
    assert states_of(urls) == list(map(state_of, urls))


def test_a_replaced_shard_is_noticed(gcs):
    data.their_tar(gcs.root / "a.tar", 1)
    opened = shardkit.open("gs://data/a.tar")
    opened[0]
    data.their_tar(gcs.root / "a.tar", 2)
    with pytest.raises(StorageError, match="was replaced"):
        opened[29]


@pytest.mark.parametrize(
    ("status", "words", "requests"),
    [(403, "denied", 1), (401, "denied", 1), (503, "failed 3 times", 3), (429, "failed 3", 3)],
)
def test_only_our_own_attempts_are_made(gcs, status, words, requests):
    gcs.failure = status
    with pytest.raises(StorageError, match=words):
        locate("gs://data/a").read_range(0, 1)
    assert len(gcs.log) == requests
