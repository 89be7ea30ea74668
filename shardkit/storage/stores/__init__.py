"""The kinds of store behind a `Url`: what each needs beyond fsspec's common interface."""

from shardkit.base.errors import UsageError
from shardkit.base.extras import needs
from shardkit.base.forks import PerProcess
from shardkit.storage.stores.base import Store
from shardkit.storage.stores.gcs import GcsStore
from shardkit.storage.stores.s3 import S3Store
from shardkit.storage.stores.web import WebStore

_KINDS: dict[str, type[Store]] = {
    **dict.fromkeys(("s3", "s3a"), S3Store),
    **dict.fromkeys(("gs", "gcs"), GcsStore),
    **dict.fromkeys(("http", "https"), WebStore),
}

_stores: PerProcess[dict[str, Store]] = PerProcess(dict)


def store_for(scheme: str) -> Store:
    """This process's store for a scheme."""
    stores = _stores.get()
    if scheme not in stores:
        stores.setdefault(scheme, _new_store(scheme))
    return stores[scheme]


def _new_store(scheme: str) -> Store:
    import fsspec

    kind = _KINDS.get(scheme, Store)
    try:
        filesystem_class = fsspec.get_filesystem_class(scheme)
    except (ImportError, ValueError) as error:
        if kind.extra and error.__cause__:
            with needs(kind.extra):  # The cause names the module that is absent.
                raise error.__cause__ from None
        raise UsageError(f"{scheme}:// cannot be used: {error}") from None
    options = kind.options(fsspec.config.conf.get(scheme, {}))
    return kind(filesystem_class(use_listings_cache=False, skip_instance_cache=True, **options))
