"""Telling a store's passing faults from lasting ones, and trying again after the first kind."""

import errno
import logging
import random
import sys
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from shardkit.base.errors import ShardkitError, StorageError, cause_of
from shardkit.base.messages import one_line
from shardkit.storage import cancelling

T = TypeVar("T")

_log = logging.getLogger(__name__)
_jitter = random.SystemRandom()  # The global generator is the training script's.

_PAUSES = (0.05, 0.1, 0.2, 0.5, 1, 2, 4, 8)
_NOT_NOW = (408, 429)
_NOT_ALLOWED = (401, 403)
_BEYOND_THE_END = 416
_S3_TIMEOUT_CODES = ("RequestTimeout", "RequestTimeoutException")  # Their status is 400.
_CREDENTIAL_ERRORS = (
    "botocore.exceptions.NoCredentialsError",
    "botocore.exceptions.PartialCredentialsError",
    "botocore.exceptions.CredentialRetrievalError",
    "botocore.exceptions.UnknownCredentialError",
    "google.auth.exceptions.DefaultCredentialsError",
    "azure.identity.CredentialUnavailableError",
)


class DeniedError(StorageError):
    """A store does not accept the caller's credentials for a request."""


class ChangedError(StorageError):
    """A remote file is not the one that was opened."""


def changed(url: object) -> ChangedError:
    """The error for a remote file that was replaced or removed under its reader."""
    return ChangedError(f"{url} was replaced or removed after it was opened; open it again")


def with_retries(url: object, action: Callable[[], T]) -> T:
    """Make a request, and make it again after each passing fault, with growing pauses.

    Raises FileNotFoundError for 404, and StorageError for whatever else persists.
    """
    pauses = iter(_PAUSES)
    while True:
        cancelling.raise_if_cancelled()
        try:
            return action()
        except ShardkitError:
            raise
        except Exception as error:
            chain = list(_causes(error))
            _raise_if_lasting(url, chain)
            cause, pause = cause_of(chain[-1]), next(pauses, None)
            if pause is None:
                raise StorageError(
                    f"{url} failed {len(_PAUSES) + 1} times ({cause}); "
                    "check the network and the endpoint, and run the same command again"
                ) from None
            _log.info("Trying %s again: %s", url, one_line(cause))
            cancelling.pause(pause * _jitter.uniform(0.5, 1))


def _raise_if_lasting(url: object, chain: list[BaseException]) -> None:
    """Raise if trying again is of no use.

    The causes count too, since fsspec raises FileNotFoundError for some failed requests.
    """
    error = chain[0]
    status = next(filter(None, map(_status, chain)), 0)
    if status >= 500 or status in _NOT_NOW or _s3_code(chain[-1]) in _S3_TIMEOUT_CODES:
        return
    if status in _NOT_ALLOWED or any(map(_is_denial, chain)):
        raise DeniedError(
            f"{url}: access is denied ({status or cause_of(error)}); check the credentials, the "
            "endpoint and the path; where listing is forbidden, name files or one dataset's folder"
        ) from None
    if status == _BEYOND_THE_END:
        raise changed(url) from None
    if status == 404 or all(isinstance(each, FileNotFoundError) for each in chain):
        raise FileNotFoundError(errno.ENOENT, "Not found (404)", str(url)) from None
    if status >= 400 or isinstance(error, ValueError | TypeError | NotImplementedError):
        raise StorageError(f"{url} was refused ({cause_of(error)}); check the URL") from None


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error:
        yield error
        error = error.__cause__


def _is_instance(error: BaseException, class_path: str) -> bool:
    """`isinstance` for an optional library's class. One that was never imported raised nothing."""
    module, _, name = class_path.rpartition(".")
    return isinstance(error, getattr(sys.modules.get(module), name, ()))


def _is_denial(error: BaseException) -> bool:
    if isinstance(error, PermissionError):
        return True
    return any(_is_instance(error, class_path) for class_path in _CREDENTIAL_ERRORS)


def _s3_response(error: BaseException) -> dict[str, Any]:
    response = getattr(error, "response", None)
    return response if isinstance(response, dict) else {}


def _s3_code(error: BaseException) -> object:
    return _s3_response(error).get("Error", {}).get("Code")


def _status(error: Any) -> int:
    """The HTTP status, as aiohttp, gcsfs and botocore each carry it; 0 if there is none."""
    # Only this class, since aiohttp also gives the code 400 to an answer that was cut short.
    if _is_instance(error, "aiohttp.ClientResponseError"):
        return int(error.status or 0)
    if _is_instance(error, "gcsfs.retry.HttpError"):
        return int(error.code or 0)
    if type(error) is OSError and str(error).startswith("Forbidden: "):  # Also from gcsfs.
        return 403
    return int(_s3_response(error).get("ResponseMetadata", {}).get("HTTPStatusCode", 0))
