"""Sending a table, as a file or as a page of JSON."""

import re
from collections.abc import Callable, Iterator
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import IO, Annotated, Any, Self

import pyarrow as pa
from anyio import to_thread
from fastapi import Query, Request, Response
from fastapi.responses import StreamingResponse
from pydantic import BaseModel, Field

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


TableQuery = Annotated[TableOptions, Query()]


class TablePage(BaseModel):
    """Some rows of a table. Missing and infinite values are null."""

    columns: list[str]
    rows: list[dict[str, Any]]
    total: int
    next_offset: int | None = Field(description="Give this as `offset` for the next page; null on the last.")

    @classmethod
    def of(cls, table: pa.Table, query: TableOptions) -> Self:
        limit = min(query.limit or _PAGE_ROWS, max(1, _PAGE_CELLS // max(1, table.num_columns)))
        end = query.offset + limit
        return cls(
            columns=table.column_names,
            rows=json_rows(table.slice(query.offset, limit)),
            total=len(table),
            next_offset=end if end < len(table) else None,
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
    request: Request, load: Callable[[], pa.Table], name: str, query: TableOptions
) -> Response:
    """Only a few tables are loaded at once, so that downloads cannot use up the gateway's memory."""

    def respond() -> Response:
        try:
            table = load()
        except FileNotFoundError:
            raise InputError(
                "The stored files are gone; they may just have been deleted.", code="not_found"
            ) from None
        if query.format == "json":
            return Response(TablePage.of(table, query).model_dump_json(), media_type=MEDIA_TYPES["json"])
        return _as_file(request.app.state.store, table.slice(query.offset, query.limit), name, query.format)

    # A workbook can take a minute, which other formats must not wait for.
    turns = request.app.state.workbook_turns if query.format == "xlsx" else request.app.state.table_turns
    return await to_thread.run_sync(respond, limiter=turns)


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
