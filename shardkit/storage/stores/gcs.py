"""Google Cloud Storage, through gcsfs."""

import inspect
import os
import types
from collections.abc import Mapping
from typing import Any

from typing_extensions import override

from shardkit.base.private_api import PrivateApi
from shardkit.storage.stores.base import (
    LARGEST_PAGE,
    Answer,
    State,
    Store,
    http_answer,
    range_header,
)

_PRIVATE = PrivateApi("gcsfs", "2026.12", "read an object together with its generation")


class GcsStore(Store):
    """Google's store. An object's stamp is its generation."""

    extra = "gcs"

    def __init__(self, filesystem: Any) -> None:
        super().__init__(filesystem)
        # gcsfs fixes the number of attempts in a decorator, so setting `retries` does nothing.
        attempt = inspect.unwrap(_PRIVATE.get(type(filesystem), "_request"))
        filesystem._request = types.MethodType(attempt, filesystem)

    def _get(self, address: str, *names: str, **options: Any) -> Any:
        return self._run(_PRIVATE.get(self.filesystem, "_call")("GET", address, *names, **options))

    @override
    def object_state(self, path: str) -> State:
        bucket, _, key = path.partition("/")
        if not key:
            raise FileNotFoundError(path)
        return _state_of(self._get("b/{}/o/{}", bucket, key, json_out=True))

    @override
    def get(self, path: str, span: range | None = None) -> Answer:
        if self._is_zonal(path):
            return super().get(path, span)
        headers, data = self._get(self.filesystem.url(path), headers=range_header(span))
        return http_answer(data, span, headers, headers.get("x-goog-generation", ""))

    def _is_zonal(self, path: str) -> bool:
        """Whether the bucket is of the kind that newer versions of gcsfs read by gRPC."""
        ask = getattr(self.filesystem, "_is_zonal_bucket", None)
        return bool(ask and self._run(ask(path.partition("/")[0])))

    @override
    def states_between(self, first: str, last: str, most: int) -> dict[str, State] | None:
        bucket, _, first_key = first.partition("/")
        last_key = last.partition("/")[2]
        prefix = os.path.commonprefix([first_key, last_key])  # noqa: RUF071
        wanted = {"prefix": prefix, "startOffset": first_key, "maxResults": min(most, LARGEST_PAGE)}
        found: dict[str, State] = {}
        while len(found) < most:
            page = self._get("b/{}/o", bucket, json_out=True, **wanted)
            objects = page.get("items", [])
            found |= {f"{bucket}/{each['name']}": _state_of(each) for each in objects}
            if "nextPageToken" not in page or (objects and objects[-1]["name"] >= last_key):
                return found
            wanted["pageToken"] = page["nextPageToken"]
        return None


def _state_of(described: Mapping[str, Any]) -> State:
    return State(int(described["size"]), str(described.get("generation", "")))
