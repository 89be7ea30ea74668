"""S3, through s3fs.

Its own `cat_file` asks for the size first and drops the ETag, and its `info` lists after each miss.
"""

import os
from collections.abc import Mapping
from typing import Any

from typing_extensions import override

from shardkit.base.private_api import PrivateApi
from shardkit.storage.stores.base import (
    LARGEST_PAGE,
    REQUESTS_AT_ONCE,
    Answer,
    State,
    Store,
    http_answer,
    range_header,
)
from shardkit.storage.stores.signed import SignedRanges

_PRIVATE = PrivateApi("s3fs", "2026.9", "read an object together with its ETag")


class S3Store(Store):
    """A store that speaks S3."""

    extra = "s3"

    def __init__(self, filesystem: Any) -> None:
        super().__init__(filesystem)
        self._signed = SignedRanges()

    @classmethod
    @override
    def options(cls, configured: Mapping[str, Any]) -> dict[str, Any]:
        own = {"retries": {"max_attempts": 0}, "max_pool_connections": 4 * REQUESTS_AT_ONCE}
        return {"config_kwargs": own | configured.get("config_kwargs", {})}

    async def _request(self, operation: str, **parameters: Any) -> Any:
        call = _PRIVATE.get(self.filesystem, "_call_s3")
        return await call(operation, self.filesystem.req_kw, **parameters)

    def _object(self, path: str) -> dict[str, str]:
        bucket, key, version = self.filesystem.split_path(path)
        if not key:
            raise FileNotFoundError(path)
        return {"Bucket": bucket, "Key": key} | ({"VersionId": version} if version else {})

    @override
    def object_state(self, path: str) -> State:
        found = self._run(self._request("head_object", **self._object(path)))
        return State(found["ContentLength"], found.get("ETag", ""))

    @override
    def get(self, path: str, span: range | None = None) -> Answer:
        # Options such as a customer's key, or paying as the requester, need headers.
        is_plain = not (self.filesystem.req_kw or self.filesystem.s3_additional_kwargs)
        return self._run(self._range(path, span) if span and is_plain else self._get(path, span))

    async def _range(self, path: str, span: range) -> Answer:
        named = self._object(path)
        await self.filesystem.set_session()
        client = await self.filesystem.get_s3(named["Bucket"])
        answer = await self._signed.get(client, path, named, span)
        if answer is None:
            answer = await self._get(path, span)
            self._signed.allow(path)
        return answer

    async def _get(self, path: str, span: range | None) -> Answer:
        response = await self._request("get_object", **self._object(path), **range_header(span))
        try:
            data = await response["Body"].read()
        finally:
            response["Body"].close()
        headers = response["ResponseMetadata"]["HTTPHeaders"]
        return http_answer(data, span, headers, response.get("ETag", ""))

    @override
    def states_between(self, first: str, last: str, most: int) -> dict[str, State] | None:
        bucket, _, first_key = first.partition("/")
        last_key = last.partition("/")[2]
        prefix = os.path.commonprefix([first_key, last_key])  # noqa: RUF071
        if "--x-s3" in bucket:  # A directory bucket lists in no order.
            return None
        start = {"StartAfter": first_key[:-1]} if first_key[:-1] > prefix else {}
        wanted = {"Bucket": bucket, "Prefix": prefix, "MaxKeys": min(most, LARGEST_PAGE)}
        found: dict[str, State] = {}
        while len(found) < most:
            page = self._run(self._request("list_objects_v2", **wanted, **start))
            objects = page.get("Contents", [])
            for each in objects:
                found[f"{bucket}/{each['Key']}"] = State(each["Size"], each.get("ETag", ""))
            keys = [each["Key"] for each in objects]
            if not page.get("IsTruncated") or (keys and keys[-1] >= last_key):
                return found
            start = {"ContinuationToken": page["NextContinuationToken"]}
        return None
