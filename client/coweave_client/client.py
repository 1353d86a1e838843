"""The client."""

import io
import json
import os
import re
from collections.abc import Iterator, Mapping
from importlib.util import find_spec
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, Literal, Self, TypeVar

from coweave_client.connection import RETRY_SECONDS, Connection, find_service
from coweave_client.errors import CoweaveError
from coweave_client.resources import Dataset, Job, Resource

if TYPE_CHECKING:
    import pandas as pd

Kind = Literal["matrix", "samples", "gene_sets", "annotation"]
R = TypeVar("R", bound=Resource)
#: In a matrix of counts, only its name tells a column of ids from a sample.
_ID_NAME = r"entrez|^(gene|feature|probe)?[ _.]?(id)?$"


class Client:
    """A connection to a Coweave service.

    Give `url` and `key`, or the `data_dir` of a `coweave serve` on this machine. With neither, the client
    uses COWEAVE_URL and COWEAVE_API_KEY, or else the service on COWEAVE_DATA_DIR or ./coweave-data.

    `key` may be an OpenID Connect token; a member of several projects then names one as `project`. A call
    is tried again for `retry_seconds` while the service is busy or away.
    """

    def __init__(
        self,
        url: str | None = None,
        key: str | None = None,
        *,
        data_dir: str | os.PathLike[str] | None = None,
        project: str | None = None,
        retry_seconds: float = RETRY_SECONDS,
    ) -> None:
        url, key = find_service(url, key, data_dir)
        self._connection = Connection(url, key, project=project, retry_seconds=retry_seconds)
        self.url = self._connection.url
        #: The underlying HTTP client, with the address and key set, for calls that the SDK does not wrap.
        self.http = self._connection.http

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self.http.close()

    def is_ready(self) -> bool:
        try:
            self._connection.call("GET", "/readyz", retry_seconds=0)
        except CoweaveError:
            return False
        return True

    def call(self, method: str, path: str, **options: Any) -> Any:
        """The JSON answer of any call, with the SDK's retries and errors. Give `params` or `json`."""
        return self._connection.call(method.upper(), path, **options)

    def upload(
        self,
        source: "str | os.PathLike[str] | pd.DataFrame",
        kind: Kind,
        *,
        wait: bool = True,
        idempotency_key: str | None = None,
        **options: Any,
    ) -> Dataset:
        """Upload a file or DataFrame, and by default wait until it has been read.

        A DataFrame's ids are its index, or its first column if the index only numbers the rows. `options`
        are the reading options, such as `id_column`, `orientation`, `column_types` or `samples`.
        """
        filename, file = _open(source, kind)
        given = {"kind": kind, "filename": filename, **_declared_types(source, kind), **options}
        query = {name: _query_value(value) for name, value in given.items() if value is not None}
        query = {name: value for name, value in query.items() if value != "[]"}
        with file:
            fields = self._connection.call(
                "POST", Dataset.collection, params=query, content=file, idempotency_key=idempotency_key
            )
        dataset = Dataset(self._connection, fields)
        return dataset.wait() if wait else dataset

    def submit(
        self, spec: Mapping[str, Any] | None = None, /, *, idempotency_key: str | None = None, **fields: Any
    ) -> Job:
        """Submit a job, given as a mapping, as keywords or both. Data sets and jobs stand for their ids.

        With an `idempotency_key` of your own, a script that is run again gets the same job back.
        """
        body = json.dumps({**(spec or {}), **fields}, default=_json_value)
        headers = {"Content-Type": "application/json"}
        return Job(
            self._connection,
            self._connection.call(
                "POST", Job.collection, content=body, headers=headers, idempotency_key=idempotency_key
            ),
        )

    def dataset(self, id: str) -> Dataset:
        return Dataset(self._connection, {"id": id}).refresh()

    def job(self, id: str) -> Job:
        return Job(self._connection, {"id": id}).refresh()

    def datasets(
        self, *, kind: Kind | None = None, status: str | None = None, labels: Mapping[str, str] | None = None
    ) -> Iterator[Dataset]:
        """All data sets, newest first."""
        return self._list(Dataset, labels, kind=kind, status=status)

    def jobs(
        self, *, kind: str | None = None, status: str | None = None, labels: Mapping[str, str] | None = None
    ) -> Iterator[Job]:
        """All jobs, newest first."""
        return self._list(Job, labels, kind=kind, status=status)

    def _list(
        self, resource: type[R], labels: Mapping[str, str] | None, **filters: str | None
    ) -> Iterator[R]:
        query: dict[str, object] = {name: value for name, value in filters.items() if value is not None}
        if labels:
            query["label"] = [f"{name}:{value}" for name, value in labels.items()]
        while True:
            page = self._connection.call("GET", resource.collection, params=query)
            yield from (resource(self._connection, fields) for fields in page["items"])
            if not page["next"]:
                return
            query["after"] = page["next"]


def _open(source: "str | os.PathLike[str] | pd.DataFrame", kind: Kind) -> tuple[str, IO[bytes]]:
    if isinstance(source, str | os.PathLike):
        path = Path(source).expanduser()
        return path.name, path.open("rb")
    if not hasattr(source, "columns"):
        raise TypeError(f"Upload a path or a pandas DataFrame, not a {type(source).__name__}")
    index = _index_holds_ids(source, kind)
    numeric = all(dtype.kind in "fiu" for dtype in source.dtypes)
    if numeric and index and source.columns.is_unique and find_spec("pyarrow"):
        # Far quicker than text, and it keeps float32 values exactly.
        return "frame.parquet", io.BytesIO(
            source.rename(columns=str).to_parquet(index=True, compression=None)
        )
    return "frame.csv", io.BytesIO(source.to_csv(index=index).encode())


def _declared_types(source: "str | os.PathLike[str] | pd.DataFrame", kind: Kind) -> dict[str, Any]:
    """As text, a categorical of numbers would be read as continuous."""
    if kind != "samples" or isinstance(source, str | os.PathLike):
        return {}
    coded = [
        str(name)
        for name, dtype in source.dtypes.items()
        if dtype == "category" and dtype.categories.dtype.kind in "fiu"
    ]
    return {"column_types": dict.fromkeys(coded, "categorical")} if coded else {}


def _index_holds_ids(frame: "pd.DataFrame", kind: Kind) -> bool:
    """Unnamed whole numbers can be ids, such as Entrez's, or only row numbers beside a column of ids."""
    if frame.index.name is not None or frame.index.dtype.kind not in "iu" or frame.empty:
        return True
    first_column = frame.dtypes.iloc[0].kind
    row_numbers = frame.index.tolist() == list(range(len(frame)))
    named_as_ids = kind != "matrix" or re.search(_ID_NAME, str(frame.columns[0]), re.IGNORECASE)
    if named_as_ids and first_column in "iu" and frame.iloc[:, 0].is_unique:
        # Filtering or sorting scrambles row numbers, which as ids would give samples each other's traits.
        return False
    return first_column == "f" or (first_column in "iu" and not row_numbers)


def _json_value(value: Any) -> object:
    if isinstance(value, Resource):
        return value.id
    if hasattr(value, "tolist"):  # NumPy's and pandas' numbers and lists
        return value.tolist()
    raise TypeError(f"A {type(value).__name__} cannot be part of a spec; upload data first, and give its id")


def _query_value(value: object) -> str:
    written = json.dumps(value, default=_json_value)
    if written.startswith("["):  # the service takes lists of text, also for -999 or a column named 2020
        return json.dumps([str(member) for member in json.loads(written)])
    return json.loads(written) if written.startswith('"') else written
