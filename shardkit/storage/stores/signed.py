"""Further ranges of an S3 object, by a URL that is signed once.

botocore takes two milliseconds of processor time to build, sign and parse a request, which for a
range of a MiB is a third of the time to decode its photos. Its connections are still used, with
their proxies, certificates and time limits.
"""

import time
from collections import OrderedDict
from collections.abc import Mapping
from typing import Any, NamedTuple

from shardkit.storage.stores.base import Answer, http_answer, range_header

_PARTIAL, _TOO_MANY_REQUESTS, _SERVER_ERROR = 206, 429, 500
_USED_SECONDS = 300
_MOST_OBJECTS = 1024


class _Signed(NamedTuple):
    url: str
    at: float


class SignedRanges:
    """A short cut for objects that have been read the usual way. It explains no refusal."""

    def __init__(self) -> None:
        self._objects: OrderedDict[str, _Signed | None] = OrderedDict()
        self._refusing_buckets: set[str] = set()

    def allow(self, path: str) -> None:
        """Take note that a range of an object came the usual way."""
        self._objects.setdefault(path, None)
        if len(self._objects) > _MOST_OBJECTS:
            self._objects.popitem(last=False)

    async def get(
        self, client: Any, path: str, named: Mapping[str, str], span: range
    ) -> Answer | None:
        """A range, or None if it must be asked for the usual way. `named` has Bucket and Key."""
        from botocore.awsrequest import AWSRequest

        session = getattr(getattr(client, "_endpoint", None), "http_session", None)
        if not session or path not in self._objects or named["Bucket"] in self._refusing_buckets:
            return None
        signed = known = self._objects[path]
        if signed is None or time.monotonic() > signed.at + _USED_SECONDS:
            signed = self._objects[path] = await _sign(client, named)
        response = await session.send(AWSRequest("GET", signed.url, range_header(span)).prepare())
        status, headers = response.status_code, response.headers
        if status == _PARTIAL:
            return http_answer(await response.content, span, headers, headers.get("etag", ""))
        if status == _TOO_MANY_REQUESTS or status >= _SERVER_ERROR:
            raise ConnectionError(f"the store answered {status}")
        self._objects.pop(path, None)
        if signed is not known:  # An older signature may only have outlived its credentials.
            self._refusing_buckets.add(named["Bucket"])
        return None


async def _sign(client: Any, named: Mapping[str, str]) -> _Signed:
    client.meta.events.register("choose-signer.s3.GetObject", _keep_version_4, unique_id=__name__)
    url = await client.generate_presigned_url("get_object", dict(named), 3 * _USED_SECONDS)
    return _Signed(url, time.monotonic())


def _keep_version_4(signature_version: object, **others: object) -> object:
    """botocore would sign a URL by version 2, which newer buckets refuse."""
    return "s3v4-query" if signature_version in ("v4-query", "s3v4-query") else None
