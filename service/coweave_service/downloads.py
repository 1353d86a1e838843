"""Sending a table, as a file or as a page of JSON."""

import re
from collections.abc import Callable, Iterator
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import IO, Annotated, Any, Self

import pyarrow as pa
from anyio import from_thread, to_thread
from fastapi import Query, Request, Response
from fastapi.responses import StreamingResponse
from pydantic import BaseModel, Field
from starlette.requests import ClientDisconnect

from coweave_analysis.errors import InputError
from coweave_analysis.export import MEDIA_TYPES, TableFormat, json_rows, write_table
from coweave_service.callers import Caller
from coweave_store.models import Dataset, Job
from coweave_store.store import Store

_PAGE_ROWS = 1000
_PAGE_CELLS = 1_000_000


class TableOptions(BaseModel):
    format: TableFormat = "csv"
    offset: int = Field(0, ge=0, lt=2**62, description="The first row, counted from 0.")
    limit: int | None = Field(
        None,
        ge=1,
        lt=2**62,
        description=f"The most rows to send. The default is all, or {_PAGE_ROWS} as JSON.",
    )

    def rows(self, n_rows: int, n_columns: int) -> range:
        """The rows to send of a table of this size."""
        limit = self.limit or n_rows
        if self.format == "json":
            limit = min(self.limit or _PAGE_ROWS, max(1, _PAGE_CELLS // max(1, n_columns)))
        return range(min(self.offset, n_rows), min(self.offset + limit, n_rows))


TableQuery = Annotated[TableOptions, Query()]


class TablePage(BaseModel):
    """Some rows of a table. Missing and infinite values are null."""

    columns: list[str]
    rows: list[dict[str, Any]]
    total: int
    next_offset: int | None = Field(description="Give this as `offset` for the next page; null on the last.")

    @classmethod
    def of(cls, rows: pa.Table, offset: int, total: int) -> Self:
        end = offset + len(rows)
        return cls(
            columns=rows.column_names,
            rows=json_rows(rows),
            total=total,
            next_offset=end if end < total else None,
        )


#: For the API description of a route that uses `send_table`.
RESPONSES: dict[int | str, dict[str, Any]] = {
    200: {"model": TablePage, "content": {media: {} for media in MEDIA_TYPES.values()}}
}


def audit(store: Store, caller: Caller, record: Dataset | Job, **details: object) -> None:
    """Note who takes data out of the service."""
    with store.database.write() as session:
        caller.audit(session, f"{type(record).__name__.lower()}.download", record.id, **details)


async def send_table(
    request: Request, load: Callable[[], tuple[pa.Table, int]], name: str, query: TableOptions
) -> Response:
    """`load` gives the rows that the query asks for, and the number of all rows.

    Only a few tables are loaded at once, so that downloads cannot use up the gateway's memory.
    """

    def respond() -> Response:
        if from_thread.run(request.is_disconnected):  # it gave up while it waited for its turn
            raise ClientDisconnect
        try:
            table, total = load()
        except FileNotFoundError:
            raise InputError(
                "The stored files are gone; they may just have been deleted.", code="not_found"
            ) from None
        if query.format == "json":
            return Response(
                TablePage.of(table, query.offset, total).model_dump_json(), media_type=MEDIA_TYPES["json"]
            )
        return _as_file(request.app.state.store, table, name, query.format)

    # A workbook can take a minute, which other formats must not wait for.
    turns = request.app.state.workbook_turns if query.format == "xlsx" else request.app.state.table_turns
    try:
        return await to_thread.run_sync(respond, limiter=turns)
    finally:
        pa.default_memory_pool().release_unused()


def _as_file(store: Store, table: pa.Table, name: str, format: TableFormat) -> Response:
    with NamedTemporaryFile(dir=store.scratch_dir, prefix="download-") as draft:
        path = Path(draft.name)
        write_table(table, path, format)
        # Open but unlinked, so that it leaves nothing behind however the download ends.
        size, file = path.stat().st_size, path.open("rb")
    filename = re.sub(r"[^\w.-]", "_", f"{name}.{format}", flags=re.ASCII)
    headers = {
        "Content-Disposition": f'attachment; filename="{filename}"',
        "Content-Length": str(size),
        "X-Content-Type-Options": "nosniff",
    }
    return StreamingResponse(_chunks(file), headers=headers, media_type=MEDIA_TYPES[format])


def _chunks(file: IO[bytes]) -> Iterator[bytes]:
    with file:
        while chunk := file.read(1 << 20):
            yield chunk
