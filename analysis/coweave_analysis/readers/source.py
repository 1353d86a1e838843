"""From an upload to bytes and text: what kind of container it is, decompression, and decoding."""

import bz2
import io
import lzma
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import IO, Any, Literal

from charset_normalizer import from_bytes
from isal import igzip

from coweave_analysis.datasets import DatasetKind, SampleTable
from coweave_analysis.errors import InputError
from coweave_analysis.readers import limits
from coweave_analysis.readers.options import ReadOptions

Container = Literal["text", "zip", "xls", "parquet", "hdf5"]
_CONTAINERS: dict[bytes, Container] = {
    b"PK\x03\x04": "zip",
    b"PK\x05\x06": "zip",
    b"\xd0\xcf\x11\xe0": "xls",
    b"PAR1\x15": "parquet",
    b"\x89HDF": "hdf5",
}
_COMPRESSIONS: dict[bytes, Callable[[IO[bytes]], Any]] = {
    rb"\x1f\x8b": igzip.open,
    rb"BZh\d1AY": bz2.open,
    rb"\xfd7zXZ": lzma.open,
}
_UNSUPPORTED = {
    rb"RD[XA]\d\n|X\n\0\0\0": "an R data file. In R, save the table with write.csv",
    rb"%%MatrixMarket": "a Matrix Market file, which has no ids. Save it as AnnData (.h5ad)",
    rb"(?s).{257}ustar": "a tar archive. Pack its files as a zip",
    rb"%PDF|\x89PNG|\xff\xd8\xff": "a document or picture. Upload the table itself",
    rb"(?i)\s*<(!doctype|html|\?xml)": "a web page or XML, perhaps from a failed download. Upload the table",
    rb'\s*(\{\s*"|\[\s*[\[{])': "JSON. Save the table as CSV",
    rb"version https://git-lfs": "a Git LFS pointer. Fetch the file that it stands for",
    rb"\x28\xb5\x2f\xfd|7z\xbc\xaf|Rar!\x1a": "compressed by zstd, 7-Zip or RAR. Use gzip or zip",
}
#: In order of preference. Any UTF-8 is also valid Windows-1252, and may even look more like language so.
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]
_PROBE_BYTES = 2**21


@dataclass(eq=False)
class Request:
    """One reading of one file: what was asked, and the notes made so far."""

    kind: DatasetKind
    filename: str | None
    options: ReadOptions
    samples: SampleTable | None
    #: A guess at the bytes of text to come, by which memory is reserved.
    expected_bytes: int = 0
    notes: list[str] = field(default_factory=list)

    def note(self, text: str) -> None:
        self.notes.append(text)


@contextmanager
def library_faults(what: str) -> Iterator[None]:
    """Around a library that parses the file: each has many error types, and all mean a damaged file."""
    try:
        yield
    except (InputError, MemoryError):
        raise
    except Exception as error:
        raise InputError(
            f"The file cannot be read as {what}: it is damaged or incomplete ({str(error)[:200]}). "
            "Save or download it again.",
            code="damaged_file",
        ) from error


@dataclass
class Allowance:
    """The bytes that have been unpacked from one upload, all its members together."""

    used: int = 0

    def spend(self, count: int) -> None:
        self.used += count
        limits.require_within(self.used, limits.MAX_DECOMPRESSED_BYTES, "bytes once unpacked")


class _Unpacked(io.RawIOBase):
    def __init__(self, stream: Any, allowance: Allowance) -> None:
        self._stream, self.allowance = stream, allowance

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        with library_faults("a compressed file"):
            count = self._stream.readinto(buffer)
        self.allowance.spend(count)
        return count


def unpacked(stream: IO[bytes], allowance: Allowance) -> "tuple[io.BufferedReader[Any], bool]":
    """A stream's bytes with their start in view for `peek`, and whether they had to be decompressed."""
    packed = _Unpacked(stream, allowance)
    start = io.BufferedReader(packed, _PROBE_BYTES)
    if opener := decompressor(start.peek()):
        packed.allowance = Allowance()  # Only what comes out counts.
        return io.BufferedReader(_Unpacked(opener(start), allowance), _PROBE_BYTES), True
    return start, False


def decompressor(start: bytes) -> Callable[[IO[bytes]], Any] | None:
    return next((opener for magic, opener in _COMPRESSIONS.items() if re.match(magic, start)), None)


def container_of(start: bytes) -> Container:
    """What a file is, from its first bytes. Its name is never asked."""
    for magic, what in _UNSUPPORTED.items():
        if re.match(magic, start[:512]):
            raise InputError(f"The file is {what}.", code="unsupported_format")
    return next((name for magic, name in _CONTAINERS.items() if start.startswith(magic)), "text")


class Text:
    """A stream of text as UTF-8 in whole lines, each ending in a bare newline."""

    def __init__(self, stream: IO[str]) -> None:
        self._stream = stream

    @classmethod
    def decode(cls, stream: "io.BufferedReader[Any]", request: Request) -> "Text":
        encoding = request.options.encoding or _encoding(stream.peek())
        if encoding != "utf_8":
            request.note(f"The text was decoded as {encoding}.")
        return cls(io.TextIOWrapper(stream, encoding))

    def read(self, size: int = 0) -> bytes:
        """About `size` characters and the rest of their line; nothing at the end."""
        try:
            start, rest = self._stream.read(size), self._stream.readline(limits.MAX_LINE_BYTES + 1)
            limits.require_within(len(rest), limits.MAX_LINE_BYTES, "characters in one line")
            data = (start + rest).removeprefix("\ufeff").encode()
        except UnicodeError as error:
            raise _undecodable() from error
        return data if data.endswith(b"\n") or not data else data + b"\n"


def _encoding(start: bytes) -> str:
    if len(start) == _PROBE_BYTES:
        start = start[: len(start.rstrip(bytes(range(128, 256)))) // 2 * 2]  # Not within a character.
    fitting = from_bytes(start, cp_isolation=_ENCODINGS, threshold=100, preemptive_behaviour=False)
    if not fitting:
        raise _undecodable()
    return min((match.encoding for match in fitting), key=_ENCODINGS.index)


def _undecodable() -> InputError:
    return InputError(
        "The file is not text in a known encoding. Save it as UTF-8, or name its encoding (such as cp1252 "
        "or gb18030) in the option encoding.",
        code="unknown_encoding",
        field="encoding",
    )
