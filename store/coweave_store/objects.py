"""Stored files. A location is a key prefix, used like a folder."""

import asyncio
import os
import shutil
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Iterator
from contextlib import suppress
from pathlib import Path

#: A received file is kept as numbered pieces. Unlike those of an S3 multipart upload, the pieces that a
#: killed gateway leaves are ordinary objects, which can be listed and deleted.
_PIECE = ".piece-"
_PIECE_BYTES = 8 * 2**20


class Objects(ABC):
    """A write that has returned is durable. A location is whole only once a committed row names it."""

    @abstractmethod
    def put(self, key: str, content: bytes | Path) -> None: ...

    @abstractmethod
    def stream(self, key: str) -> Iterator[bytes]:
        """Raises `FileNotFoundError`."""

    @abstractmethod
    def sizes(self, location: str = "") -> dict[str, int]:
        """The size of every object in a location, by key."""

    @abstractmethod
    def delete(self, location: str) -> None: ...

    def read(self, key: str) -> bytes:
        """Raises `FileNotFoundError`."""
        return b"".join(self.stream(key))

    async def receive(self, key: str, chunks: AsyncIterator[bytes]) -> None:
        """Store a stream, holding one piece at a time. `download` joins the pieces again."""
        held: list[bytes] = []
        size = number = 0
        async for chunk in chunks:
            held.append(chunk)
            if (size := size + len(chunk)) >= _PIECE_BYTES:
                await asyncio.to_thread(self.put, f"{key}{_PIECE}{number:06}", b"".join(held))
                held, size, number = [], 0, number + 1
        if size:
            await asyncio.to_thread(self.put, f"{key}{_PIECE}{number:06}", b"".join(held))

    def upload(self, folder: Path, location: str) -> None:
        for path in folder.rglob("*"):
            if path.is_file():
                self.put(f"{location}/{path.relative_to(folder).as_posix()}", path)

    def download(self, location: str, folder: Path) -> None:
        keys = sorted(self.sizes(location))
        if not keys:
            raise FileNotFoundError(location)
        for key in keys:
            name, _, number = key.removeprefix(f"{location}/").partition(_PIECE)
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            with (folder / name).open("ab" if int(number or 0) else "wb") as file:
                file.writelines(self.stream(key))

    def check(self) -> None:
        """Raise unless the store takes a write."""
        self.put("health", b"ok")


class FolderObjects(Objects):
    def __init__(self, folder: Path) -> None:
        folder.mkdir(exist_ok=True)
        self._folder = folder

    def put(self, key: str, content: bytes | Path) -> None:
        path = self._folder / key
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, Path):
            shutil.copyfile(content, path)
        else:
            path.write_bytes(content)
        # A file outlasts a power cut only if each folder entry that leads to it does.
        for step in (path, *path.parents[: key.count("/") + 2]):
            flush(step)

    def stream(self, key: str) -> Iterator[bytes]:
        with (self._folder / key).open("rb") as file:
            while chunk := file.read(_PIECE_BYTES):
                yield chunk

    def sizes(self, location: str = "") -> dict[str, int]:
        found = {}
        for folder, _, names in os.walk(self._folder / location):
            for path in (Path(folder, name) for name in names):
                with suppress(FileNotFoundError):
                    found[path.relative_to(self._folder).as_posix()] = path.stat().st_size
        return found

    def delete(self, location: str) -> None:
        with suppress(FileNotFoundError):
            shutil.rmtree(self._folder / location)
        if location.count("/") > 1:
            with suppress(OSError):
                (self._folder / location).parent.rmdir()

    def check(self) -> None:
        # Probes come often, and need not wait for the disk.
        (self._folder / "health").write_bytes(b"ok")


def flush(path: Path) -> None:
    """Wait until a file, or a folder's list of entries, is on the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
