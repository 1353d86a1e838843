"""Data sets and jobs."""

import io
import math
import os
import time
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Self
from urllib.parse import quote

from coweave_client.connection import Connection, may_pass
from coweave_client.errors import ApiError, Failed, Unreachable
from coweave_client.progress import OnProgress, progress_bar

if TYPE_CHECKING:
    import httpx2
    import pandas as pd

_HOLD_SECONDS, _PROGRESS_SECONDS = 20.0, 0.25


class Resource:
    """The service's last answer about something. Each field, however new, is an attribute."""

    collection: ClassVar[str]
    id: str
    project_id: str
    kind: str
    status: str
    error: dict[str, Any] | None

    def __init__(self, connection: Connection, fields: dict[str, Any]) -> None:
        self._connection = connection
        self.fields = fields

    if not TYPE_CHECKING:  # so that a type checker still finds mistyped names

        def __getattr__(self, name):
            try:
                return vars(self)["fields"][name]
            except KeyError:
                raise AttributeError(f"A {type(self).__name__} has no field {name!r}") from None

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *self.fields]

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.id}: {self.kind}, {self.status}>"

    @property
    def finished(self) -> bool:
        return self.status not in ("processing", "queued", "running")

    def refresh(self, *, wait: float = 0) -> Self:
        """Fetch the present state, letting the service hold its answer for up to `wait` seconds."""
        self.fields = self._connection.call("GET", self._path(), params={"wait": wait})
        return self

    def delete(self) -> None:
        self._connection.call("DELETE", self._path())

    def _path(self, *parts: str) -> str:
        if not all(part.strip(".") for part in (self.id, *parts)):
            raise ValueError("An id or a table's name cannot be empty, or only dots")
        return "/".join([self.collection, *(quote(part, safe="") for part in (self.id, *parts))])

    def _wait(self, timeout: float | None, on_progress: OnProgress | None = None) -> Self:
        answered = time.monotonic()
        deadline = answered + (math.inf if timeout is None else timeout)
        while True:
            if on_progress:
                on_progress(self.fields["stage"] or self.status, self.fields["progress"])
            if self.finished:
                return self._require_success()
            if (left := deadline - time.monotonic()) <= 0:
                raise TimeoutError(f"{self.id} is still {self.status} after {timeout} s. It carries on.")
            try:
                query = {"wait": min(left, _PROGRESS_SECONDS if on_progress else _HOLD_SECONDS)}
                # This loop does the trying again, since it knows the caller's deadline.
                self.fields = self._connection.call("GET", self._path(), params=query, retry_seconds=0)
                answered = time.monotonic()
            except (Unreachable, ApiError) as error:
                if not may_pass(error) or time.monotonic() - answered > self._connection.retry_seconds:
                    raise
                time.sleep(min(left, max(0.5, getattr(error, "retry_after", 0))))

    def _require_success(self) -> Self:
        if self.status not in ("failed", "cancelled"):
            return self
        cause = self.error or {"message": f"{self.id} was cancelled.", "code": "cancelled"}
        error = Failed(cause["message"], cause["code"], cause.get("field"))
        error.id = self.id
        raise error

    def _frame(self, path: str) -> "pd.DataFrame":
        if not (find_spec("pandas") and find_spec("pyarrow")):
            raise ImportError(
                "DataFrames need pandas and pyarrow: install coweave-client[pandas], or use download()."
            )
        import pandas as pd

        content = self._connection.send("GET", path, lambda r: r.read(), params={"format": "parquet"})
        return pd.read_parquet(io.BytesIO(content or b""))

    def _download(self, path: str, to: str | os.PathLike[str]) -> Path:
        file = Path(to).expanduser()
        if file.suffix.lower() not in (".csv", ".tsv", ".parquet", ".xlsx"):
            raise ValueError(f"{file.name!r} must end in .csv, .tsv, .parquet or .xlsx")
        draft = file.with_name(f".{file.name}.part")

        def save(response: "httpx2.Response") -> None:
            with draft.open("wb") as out:
                out.writelines(response.iter_bytes())

        try:
            self._connection.send("GET", path, save, params={"format": file.suffix[1:].lower()})
            return draft.replace(file)
        finally:
            draft.unlink(missing_ok=True)


class Dataset(Resource):
    collection = "/v1/datasets"
    sha256: str
    n_features: int | None
    n_samples: int | None
    scale: str | None
    column_types: dict[str, str] | None
    notes: list[str]
    companions: dict[str, str]
    labels: dict[str, str]
    shared: bool

    def share(self, shared: bool = True) -> Self:
        """Let all projects use a gene-set collection, or stop that. It takes a facility admin."""
        self.fields = self._connection.call("PUT" if shared else "DELETE", self._path("sharing"))
        return self

    def wait(self, *, timeout: float | None = None) -> Self:
        """Wait until the file has been read. Raises `Failed` or `TimeoutError`."""
        return self._wait(timeout)

    def content(self) -> "pd.DataFrame":
        """The table as the service understood it, indexed by id. A matrix has features in rows."""
        frame = self._frame(self._path("content"))
        return frame if self.kind == "gene_sets" else frame.set_index(frame.columns[0])

    def download(self, to: str | os.PathLike[str]) -> Path:
        """Save the content as a .csv, .tsv, .parquet or .xlsx file."""
        return self._download(self._path("content"), to)


class Job(Resource):
    collection = "/v1/jobs"
    progress: float
    stage: str | None
    spec: dict[str, Any]
    summary: dict[str, Any]
    warnings: list[dict[str, str]]
    tables: dict[str, dict[str, Any]]
    timings: dict[str, float]
    provenance: dict[str, Any]

    def wait(self, *, timeout: float | None = None, progress: bool | OnProgress = False) -> Self:
        """Wait until the job has succeeded. Raises `Failed` or `TimeoutError`.

        `progress` is True for a progress bar, or a function of the stage and the share that is done.
        """
        if progress is not True:
            return self._wait(timeout, progress or None)
        with progress_bar(self.status) as show:
            return self._wait(timeout, show)

    def cancel(self) -> Self:
        self.fields = self._connection.call("POST", self._path("cancel"))
        return self

    def table(self, name: str) -> "pd.DataFrame":
        """A result table, with exact numbers and with ids as text."""
        return self._frame(self._path("tables", name))

    def download(self, name: str, to: str | os.PathLike[str]) -> Path:
        """Save a result table as a .csv, .tsv, .parquet or .xlsx file."""
        return self._download(self._path("tables", name), to)
