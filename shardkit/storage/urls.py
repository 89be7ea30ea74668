"""Objects in a store, through fsspec, with the part of `pathlib.Path` that shardkit uses."""

import posixpath
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

from shardkit.base.errors import UsageError
from shardkit.base.extras import needs
from shardkit.base.forks import PerProcess
from shardkit.base.messages import without_secrets
from shardkit.storage.retries import with_retries

T = TypeVar("T")
Item = TypeVar("Item")

REQUESTS_AT_ONCE = 16

_WEB = ("http", "https")
_EXTRAS = {"s3": "s3", "s3a": "s3", "gs": "gcs", "gcs": "gcs", "http": "http", "https": "http"}
_STAMPS = ("ETag", "etag", "generation", "Last-Modified", "LastModified", "mtime", "created")
_PATIENCE_SECONDS = 60

_filesystems: PerProcess[dict[str, Any]] = PerProcess(dict)


class State(NamedTuple):
    """A file's size and a stamp, such as its time or ETag. It changes when the file does."""

    size: int
    stamp: str


@dataclass(frozen=True, order=True, repr=False)
class Url:
    """The address of an object or folder in a store. Every request made through it is retried.

    `str()` leaves out any password or token; `whole` has them.
    """

    address: str
    query: str = ""

    @classmethod
    def parse(cls, text: str) -> "Url":
        """A Url from text. A web address's query is kept apart, and passed on to its children."""
        if not text.startswith(_WEB):  # In a bucket, "?" is part of a name or a glob.
            return cls(text.rstrip("/"))
        address, mark, query = text.partition("?")
        return cls(address.rstrip("/"), mark + query)

    @property
    def whole(self) -> str:
        """The text of the URL, with any password or token."""
        return self.address + self.query

    def __str__(self) -> str:
        return without_secrets(self.address)

    __repr__ = __str__

    def __truediv__(self, name: str) -> "Url":
        return Url(f"{self.address}/{name}".rstrip("/"), self.query)

    @property
    def name(self) -> str:
        """The last part of the address."""
        return self.address.rpartition("/")[2]

    @property
    def suffix(self) -> str:
        """The last suffix of the name, with its dot."""
        return posixpath.splitext(self.name)[1]

    @property
    def parent(self) -> "Url":
        """The folder above. A bucket or a host is its own parent."""
        above = self.address.rpartition("/")[0]
        return Url(above, self.query) if "://" in above else self

    def with_name(self, name: str) -> "Url":
        """Another name in the same folder."""
        return self.parent / name

    def absolute(self) -> "Url":
        """This URL, since every URL is absolute."""
        return self

    resolve = absolute

    @property
    def _scheme(self) -> str:
        return self.address.partition("://")[0]

    @property
    def is_web(self) -> bool:
        """Whether it is on a web server, which can only be read, and perhaps not listed."""
        return self._scheme in _WEB

    def _ask(self, request: Callable[[Any, str], T]) -> T:
        """Call `request` with the fsspec file system and the path in it, with retries."""
        store = _filesystem(self._scheme)
        return with_retries(self, lambda: request(store, self._path_in_store()))

    def _path_in_store(self) -> str:
        from fsspec.core import strip_protocol

        return str(strip_protocol(self.whole))

    def _info(self) -> dict[str, Any]:
        try:
            found: dict[str, Any] = self._ask(lambda store, path: store.info(path))
        except FileNotFoundError:
            return {}
        if found.get("mimetype") == "text/html":  # A web server shows a folder as a page.
            return found | {"type": "directory"}
        return found

    def is_file(self) -> bool:
        """Whether the store has an object here."""
        return self._info().get("type") == "file"

    def is_dir(self) -> bool:
        """Whether the store has objects below this address, or a web server a page at it."""
        return self._info().get("type") == "directory"

    def exists(self) -> bool:
        """Whether it is an object or a folder."""
        return bool(self._info())

    def state(self) -> State:
        """The object's size and stamp. Raises FileNotFoundError if it is absent."""
        info = self._ask(lambda store, path: store.info(path))
        if info.get("size") is None:
            raise UsageError(f"the server does not tell the size of {self}; download it first")
        stamps = [info[key] for key in _STAMPS if key in info]
        return State(info["size"], str(stamps[0]) if stamps else "")

    def read_bytes(self) -> bytes:
        """The whole object."""
        return bytes(self._ask(lambda store, path: store.cat_file(path)))

    def read_range(self, offset: int, size: int) -> bytes:
        """Exactly `size` bytes from `offset`. A short answer is asked for again."""

        def fetch(store: Any, path: str) -> bytes:
            data: bytes = store.cat_file(path, start=offset, end=offset + size)
            if len(data) >= offset + size:  # A server that knows no ranges sends the whole file.
                return data[offset : offset + size]
            if len(data) != size:
                raise ConnectionError(f"{len(data):,} of {size:,} bytes came")
            return data

        return self._ask(fetch) if size else b""

    def iterdir(self) -> Iterator["Url"]:
        """The objects and folders directly in this folder, sorted; none if it is absent."""
        with suppress(FileNotFoundError):
            found = self._ask(lambda store, path: _relative(store.ls(f"{path}/", False), path))
            yield from (self / name for name in found if "/" not in name)

    def names_below(self) -> list[str]:
        """The sorted relative paths of all the objects below this folder."""
        return self._ask(lambda store, path: _relative(store.find(f"{path}/"), path))

    def matches(self) -> list["Url"]:
        """The sorted URLs that match this one as a glob."""
        found = self._ask(lambda store, path: store.glob(path))
        scheme = "" if self.is_web else f"{self._scheme}://"
        return sorted(Url.parse(scheme + path) for path in found)

    def write_bytes(self, data: bytes) -> None:
        """Create or replace the object. It appears only when complete."""
        self._change(lambda store, path: store.pipe_file(path, data))

    def upload(self, local: str) -> None:
        """`write_bytes` with the content of a local file."""
        self._change(lambda store, path: store.put_file(local, path))

    def replace(self, target: "Url") -> None:
        """Move the object by a copy and a removal. The target appears only when complete."""
        self._change(lambda store, path: store.cp_file(path, target._path_in_store()))
        self.unlink()

    def unlink(self, missing_ok: bool = True) -> None:
        """Remove the object. One that is absent is never an error."""
        with suppress(FileNotFoundError):
            self._change(lambda store, path: store.rm_file(path))

    def _change(self, request: Callable[[Any, str], Any]) -> None:
        if self.is_web:
            raise UsageError(f"{self} can only be read; write to a folder or a bucket")
        self._ask(request)


def _relative(found: Iterable[str], folder: str) -> list[str]:
    below = (path[len(folder) + 1 :] for path in found if path.startswith(f"{folder}/"))
    return sorted({name.rstrip("/") for name in below if name})


def _filesystem(scheme: str) -> Any:
    """This process's fsspec file system for a scheme."""
    filesystems = _filesystems.get()
    if scheme not in filesystems:
        filesystems[scheme] = _new_filesystem(scheme)
    return filesystems[scheme]


def _filesystem_class(scheme: str) -> Any:
    import fsspec

    try:
        return fsspec.get_filesystem_class(scheme)
    except (ImportError, ValueError) as error:
        if scheme in _EXTRAS and error.__cause__:
            with needs(_EXTRAS[scheme]):  # The cause names the module that is absent.
                raise error.__cause__ from None
        raise UsageError(f"{scheme}:// cannot be used: {error}") from None


def _new_filesystem(scheme: str) -> Any:
    import fsspec

    kind = _filesystem_class(scheme)
    options: dict[str, Any] = {"use_listings_cache": False, "skip_instance_cache": True}
    if _EXTRAS.get(scheme) == "s3":
        own = {"retries": {"max_attempts": 0}, "max_pool_connections": 4 * REQUESTS_AT_ONCE}
        options["config_kwargs"] = own | fsspec.config.conf.get("s3", {}).get("config_kwargs", {})
    elif scheme in _WEB:
        import aiohttp

        patience = aiohttp.ClientTimeout(
            sock_connect=_PATIENCE_SECONDS, sock_read=_PATIENCE_SECONDS
        )
        own = {"timeout": patience, "trust_env": True}
        options["client_kwargs"] = own | fsspec.config.conf.get(scheme, {}).get("client_kwargs", {})
    store = kind(**options)
    store.retries = 1  # The layers' attempts would multiply.
    return store


def at_once(request: Callable[[Item], T], items: Iterable[Item]) -> list[T]:
    """The results of many requests, in order. Several are under way at a time."""
    pool = ThreadPoolExecutor(REQUESTS_AT_ONCE, "shardkit-requests")
    try:
        return list(pool.map(request, items))
    finally:
        pool.shutdown(cancel_futures=True)
