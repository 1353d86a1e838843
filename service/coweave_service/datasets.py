"""Data sets: upload, look at, download, delete."""

import hashlib
from collections.abc import AsyncIterator
from datetime import datetime
from pathlib import Path
from typing import Any, Self

import pyarrow as pa
from fastapi import APIRouter, Request, Response
from fastapi.concurrency import run_in_threadpool
from pydantic import BaseModel, Field, model_validator

from coweave_analysis.dataset_files import content_frame, load_dataset
from coweave_analysis.datasets import DatasetKind
from coweave_analysis.errors import InputError
from coweave_analysis.export import to_arrow
from coweave_analysis.readers.limits import MAX_BYTES
from coweave_analysis.readers.options import ReadOptions
from coweave_analysis.specs import Name, Reference
from coweave_analysis.validation import read_options
from coweave_service import downloads, inputs, records
from coweave_service.access import AppStore, body_chunks
from coweave_service.problems import Refusal
from coweave_service.records import WAIT_HELP, After, Failure, Limit, Page, Seconds, Wait
from coweave_store.layout import RAW
from coweave_store.models import DEFAULT_PROJECT, Dataset, DatasetStatus, new_id
from coweave_store.store import Store

router = APIRouter(prefix="/datasets", tags=["datasets"])


class UploadQuery(ReadOptions):
    kind: DatasetKind
    """What the file holds."""
    filename: Name | None = None
    """The file's name."""
    samples: Name | None = None
    """A sample table's id. Its sample ids settle which way round a matrix is."""
    wait: Seconds = Field(0, description=WAIT_HELP)

    @model_validator(mode="after")
    def _check_samples(self) -> Self:
        if self.samples and self.kind != "matrix":
            raise InputError("samples settles how a matrix is read. Leave it out.", field="samples")
        return self


class DatasetRead(BaseModel):
    """A data set. What was learnt from reading it is null or empty until it is ready."""

    id: str
    status: DatasetStatus
    kind: DatasetKind
    created_at: datetime
    filename: str | None
    size_bytes: int
    sha256: str = Field(description="Of the uploaded file, or of the stored files if there is a `source`.")
    options: dict[str, Any] = Field(description="The reading options that were given.")
    source: str | None = Field(description="The job or upload that this data set came out of.")
    n_features: int | None = None
    n_samples: int | None = None
    n_sets: int | None = None
    scale: str | None = None
    scale_source: str | None = None
    column_types: dict[str, str] | None = None
    notes: list[str] = Field([], description="How the file was read.")
    lineage: list[dict[str, Any]] = Field([], description="The steps that made this data set from others.")
    companions: dict[str, str] = Field({}, description="The ids of other data sets found in the same file.")
    error: Failure | None

    @classmethod
    def of(cls, dataset: Dataset) -> "DatasetRead":
        return cls.model_validate(dataset.description | vars(dataset))


@router.post("", status_code=202)
async def upload_dataset(request: Request, response: Response, store: AppStore) -> DatasetRead:
    """Upload a file as the raw body. A worker then reads it."""
    query = _upload_query(request)
    references = [Reference("samples", query.samples, "samples")] if query.samples else []
    sources = await inputs.locate(request, references, query.wait)
    dataset = Dataset(
        id=new_id(Dataset.id_prefix),
        project_id=DEFAULT_PROJECT,
        status="processing",
        kind=query.kind,
        filename=query.filename,
        options=query.model_dump(mode="json", exclude_unset=True, exclude={"kind", "filename", "wait"}),
    )
    try:
        await _receive(request, store, dataset)
        await run_in_threadpool(inputs.accept, store, dataset, "uploads", sources)
    except Exception:
        await run_in_threadpool(store.objects.delete, dataset.upload_location)
        raise
    response.headers["Location"] = f"{request.url.path}/{dataset.id}"
    return DatasetRead.of(await records.wait_for(request, Dataset, dataset.id, query.wait))


def _upload_query(request: Request) -> UploadQuery:
    given = {name: request.query_params.getlist(name) for name in request.query_params}
    if request.headers.get("content-type", "").lower().startswith("multipart/"):
        raise Refusal(
            415, "multipart_body", "Send the file itself as the body (curl --data-binary @FILE), not a form."
        )
    return read_options(UploadQuery, {name: all_ if all_[1:] else all_[0] for name, all_ in given.items()})


async def _receive(request: Request, store: Store, dataset: Dataset) -> None:
    """Stream the body into the store, and note its size and checksum."""
    limit = min(MAX_BYTES, store.settings.max_upload_bytes or MAX_BYTES)
    digest, size = hashlib.sha256(), 0

    async def counted() -> AsyncIterator[bytes]:
        nonlocal size
        async for chunk in body_chunks(request, limit, "Compress the file with gzip, or split it."):
            digest.update(chunk)
            size += len(chunk)
            yield chunk

    await store.objects.receive(f"{dataset.upload_location}/{RAW}", counted())
    if not size:
        raise InputError(
            "The body is empty. Send the file as the body: curl --data-binary @FILE.", code="empty_file"
        )
    dataset.size_bytes, dataset.sha256 = size, digest.hexdigest()


@router.get("")
def list_datasets(
    store: AppStore,
    kind: DatasetKind | None = None,
    status: DatasetStatus | None = None,
    after: After = None,
    limit: Limit = 50,
) -> Page[DatasetRead]:
    found, cursor = records.page(store, Dataset, after, limit, kind=kind, status=status)
    return Page(items=[DatasetRead.of(dataset) for dataset in found], next=cursor)


@router.get("/{id}")
async def get_dataset(request: Request, id: str, wait: Wait = 0) -> DatasetRead:
    return DatasetRead.of(await records.wait_for(request, Dataset, id, wait))


@router.get("/{id}/content", responses=downloads.RESPONSES)
async def get_dataset_content(
    request: Request, store: AppStore, id: str, query: downloads.TableQuery
) -> Response:
    """The table as it was understood, with its ids in the first column. A matrix has features in rows."""

    def load() -> pa.Table:
        location = records.location_of(records.load(store, Dataset, id))
        with store.scratch("download") as folder:
            store.objects.download(location, Path(folder))
            return to_arrow(content_frame(load_dataset(Path(folder))))

    return await downloads.send_table(request, load, id, query)


@router.delete("/{id}", status_code=204)
def delete_dataset(store: AppStore, id: str) -> None:
    """Delete a data set and its stored files. The results of finished jobs that used it stay."""
    records.remove(store, Dataset, id)
