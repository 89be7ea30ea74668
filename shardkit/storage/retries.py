"""Telling a store's passing faults from lasting ones, and trying again after the first kind."""

import errno
import logging
import random
import time
from collections.abc import Callable, Iterator
from typing import TypeVar

from shardkit.base.errors import ShardkitError, StorageError, cause_of
from shardkit.base.messages import one_line

T = TypeVar("T")

_log = logging.getLogger(__name__)
_jitter = random.SystemRandom()  # The global generator is the training script's.

_PAUSES = (0.05, 0.1, 0.2, 0.5, 1, 2, 4, 8)
_NOT_NOW = (408, 429)
_NOT_ALLOWED = (401, 403)


def with_retries(url: object, action: Callable[[], T]) -> T:
    """Raises FileNotFoundError for 404, and StorageError for whatever else persists."""
    for pause in (*_PAUSES, None):
        try:
            return action()
        except ShardkitError:
            raise
        except Exception as error:
            cause = _passing_cause(url, error)
            if pause is None:
                raise StorageError(
                    f"{url} failed {len(_PAUSES) + 1} times ({cause_of(cause)}); "
                    "check the network and the endpoint, and run the same command again"
                ) from None
            _log.info("Trying %s again: %s", url, one_line(cause_of(cause)))
            time.sleep(pause * _jitter.uniform(0.5, 1))
    raise AssertionError


def _passing_cause(url: object, error: Exception) -> BaseException:
    """Raises if trying again is of no use. fsspec words some failed requests as missing files."""
    chain = list(_causes(error))
    status = next(filter(None, map(_status, chain)), 0)
    if status >= 500 or status in _NOT_NOW or "Timeout" in str(getattr(chain[-1], "response", "")):
        return chain[-1]
    if status in _NOT_ALLOWED or any(
        isinstance(each, PermissionError) or "Credential" in type(each).__name__ for each in chain
    ):
        raise StorageError(
            f"{url}: access is denied ({status or cause_of(error)}); "
            "check the credentials and the endpoint"
        ) from None
    if status == 404 or all(isinstance(each, FileNotFoundError) for each in chain):
        raise FileNotFoundError(errno.ENOENT, "Not found (404)", str(url)) from None
    if status >= 400 or isinstance(error, ValueError | TypeError | NotImplementedError):
        raise StorageError(f"{url} was refused ({cause_of(error)}); check the URL") from None
    return chain[-1]


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error:
        yield error
        error = error.__cause__


def _status(error: BaseException) -> int:
    """The HTTP status, as botocore, aiohttp and gcsfs each carry it."""
    if isinstance(response := getattr(error, "response", None), dict):
        return int(response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0))
    # By name, since aiohttp also gives the code 400 to an answer that was cut short.
    name = {"ClientResponseError": "status", "HttpError": "code"}.get(type(error).__name__)
    return int(getattr(error, name) or 0) if name else 0
