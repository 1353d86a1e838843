"""Stored files. A location is a key prefix, used like a folder."""

import shutil
from collections.abc import AsyncIterator
from contextlib import suppress
from pathlib import Path

from obstore.store import LocalStore


class Objects:
    """Writes are atomic: an object is whole or absent."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._store = LocalStore(folder, mkdir=True)

    def read(self, key: str) -> bytes:
        """Raises `FileNotFoundError`."""
        return self._store.get(key).bytes().to_bytes()

    async def receive(self, key: str, chunks: AsyncIterator[bytes]) -> None:
        await self._store.put_async(key, chunks, max_concurrency=2)

    def upload(self, folder: Path, location: str) -> None:
        for path in folder.rglob("*"):
            if path.is_file():
                self._store.put(f"{location}/{path.relative_to(folder).as_posix()}", path)

    def download(self, location: str, folder: Path) -> None:
        keys = self._keys(location)
        if not keys:
            raise FileNotFoundError(location)
        for key in keys:
            path = folder / key.removeprefix(f"{location}/")
            path.parent.mkdir(parents=True, exist_ok=True)
            with path.open("wb") as file:
                file.writelines(self._store.get(key).stream())

    def folders(self, location: str) -> list[str]:
        return list(self._store.list_with_delimiter(location)["common_prefixes"])

    def delete(self, location: str) -> None:
        # Listing hides the partial files that a killed writer leaves, so the folder goes as a whole.
        with suppress(FileNotFoundError):
            shutil.rmtree(self._folder / location)
        if location.count("/") > 1:
            with suppress(OSError):
                (self._folder / location).parent.rmdir()

    def check(self) -> None:
        """Raise unless the store takes a write."""
        self._store.put("health", b"ok")

    def _keys(self, location: str) -> list[str]:
        return [entry["path"] for entry in self._store.list(location).collect()]
