"""A job's result tables."""

import pyarrow as pa
import pyarrow.parquet as pq
from fastapi import APIRouter, Request, Response

from coweave_analysis.errors import InputError, listing, suggestion
from coweave_service import downloads, records
from coweave_service.access import AppStore, Reader
from coweave_store.layout import table_file
from coweave_store.models import Job

router = APIRouter(prefix="/v1/jobs", tags=["jobs"])


@router.get("/{id}/tables/{name}", responses=downloads.RESPONSES)
async def get_table(
    request: Request, store: AppStore, caller: Reader, id: str, name: str, query: downloads.TableQuery
) -> Response:
    """One of the tables that a succeeded job lists."""

    def load() -> tuple[pa.Table, int]:
        job = records.load(store, caller, Job, id)
        location = records.location_of(job)
        if name not in (names := list(job.result["tables"])):
            hint = suggestion(name, names) if names else "It has none."
            raise InputError(f"The job has no table {listing([name])}. {hint}", code="not_found")
        downloads.audit(store, caller, job, table=name)
        file = pq.ParquetFile(pa.BufferReader(store.objects.read(f"{location}/{table_file(name)}")))
        rows = query.rows(file.metadata.num_rows, file.metadata.num_columns)
        return _take(file, rows), file.metadata.num_rows

    return await downloads.send_table(request, load, name, query)


def _take(file: pq.ParquetFile, rows: range) -> pa.Table:
    """Some rows, without holding the others unpacked."""
    kept, first = [], 0
    for batch in file.iter_batches():
        if first >= rows.stop:
            break
        if first + len(batch) > rows.start:
            kept.append(batch.slice(0, rows.stop - first).slice(max(0, rows.start - first)))
        first += len(batch)
    return pa.Table.from_batches(kept, file.schema_arrow)
