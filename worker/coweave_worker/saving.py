"""Storing an attempt's files, and telling an object store that is full from one that is down."""

import errno
import time
from pathlib import Path

from coweave_store.objects import Objects
from coweave_store.outages import StorageUnavailableError, is_full


class Saver:
    """A full store may answer with a plain server error, as SeaweedFS does, and still serve reads.

    So one that refuses writes for `seconds` on end, while the files in `known` can be read, counts as full.
    """

    def __init__(self, objects: Objects, known: str, seconds: float) -> None:
        self._objects, self._known, self._seconds = objects, known, seconds
        self._refused_since: float | None = None

    def save(self, folder: Path, location: str) -> None:
        """One try. Raises `StorageUnavailableError` if another may succeed, or else `OSError`."""
        try:
            self._objects.upload(folder, location)
        except StorageUnavailableError as error:
            if is_full(error) or self._has_long_refused():
                raise OSError(errno.ENOSPC, "The object store takes no more writes") from error
            raise

    def _has_long_refused(self) -> bool:
        try:
            # The largest, because a store may keep small objects apart from the rest, with its index.
            sizes = self._objects.sizes(self._known)
            next(self._objects.stream(max(sizes, key=sizes.__getitem__, default=self._known)))
        except (StorageUnavailableError, FileNotFoundError):
            self._refused_since = None
            return False
        self._refused_since = self._refused_since or time.monotonic()
        return time.monotonic() - self._refused_since > self._seconds
