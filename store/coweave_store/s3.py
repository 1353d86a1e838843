"""Objects in an S3-compatible store."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING

from obstore.exceptions import BaseError
from obstore.store import S3Store

from coweave_store.objects import Objects
from coweave_store.outages import StorageUnavailableError
from coweave_store.settings import Settings

if TYPE_CHECKING:
    from obstore.store import S3Config


class S3Objects(Objects):
    """Gives up within seconds, with `StorageUnavailableError`: how long to wait is the caller's choice."""

    def __init__(self, settings: Settings) -> None:
        # Without keys, the client would ask the cloud's metadata address for some.
        if not (settings.storage_url and settings.aws_access_key_id and settings.aws_secret_access_key):
            raise ValueError("An S3 store needs a URL and both keys")
        bucket, _, prefix = settings.storage_url.removeprefix("s3://").partition("/")
        config: S3Config = {
            "access_key_id": settings.aws_access_key_id,
            "secret_access_key": settings.aws_secret_access_key.get_secret_value(),
        }
        if endpoint := settings.aws_endpoint_url:
            config["endpoint"] = endpoint
        self._store = S3Store(
            bucket,
            prefix=prefix.strip("/") or None,
            config=config,
            client_options={
                "allow_http": bool(endpoint and endpoint.startswith("http://")),
                "connect_timeout": "3s",
                "read_timeout": "30s",
                # The default of 30 s covers the whole body, which would cut off every large download.
                "timeout": "6h",
            },
            retry_config={"max_retries": 2, "retry_timeout": timedelta(seconds=5)},
        )

    def put(self, key: str, content: bytes | Path) -> None:
        with _requests():
            self._store.put(key, content, use_multipart=None if isinstance(content, Path) else False)

    def stream(self, key: str) -> Iterator[bytes]:
        with _requests(missing_is_outage=False):
            yield from map(bytes, self._store.get(key).stream())

    def sizes(self, location: str = "") -> dict[str, int]:
        with _requests():
            return {entry["path"]: entry["size"] for entry in self._store.list(location or None).collect()}

    def delete(self, location: str) -> None:
        if keys := list(self.sizes(location)):
            with _requests():
                self._store.delete(keys)


@contextmanager
def _requests(*, missing_is_outage: bool = True) -> Iterator[None]:
    """Only a read can miss an object. For any other request, it is the bucket that is missing."""
    try:
        yield
    except (BaseError, FileNotFoundError) as error:
        if isinstance(error, FileNotFoundError) and not missing_is_outage:
            raise
        raise StorageUnavailableError(str(error)) from None
