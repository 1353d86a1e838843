"""Data sets: upload, look at, download, delete."""

from datetime import datetime
from pathlib import Path
from typing import Annotated, Any, Self

import pyarrow as pa
from fastapi import APIRouter, Request, Response
from fastapi.concurrency import run_in_threadpool
from pydantic import BaseModel, BeforeValidator, Field, model_validator
from pydantic_core import from_json

from coweave_analysis.dataset_files import content_frame, load_dataset
from coweave_analysis.datasets import DatasetKind
from coweave_analysis.errors import InputError
from coweave_analysis.export import to_arrow
from coweave_analysis.readers.limits import MAX_BYTES
from coweave_analysis.readers.options import ReadOptions
from coweave_analysis.specs import Name, Refers
from coweave_analysis.validation import read_options
from coweave_service import downloads, inputs, records, uploads
from coweave_service.access import AppStore, FacilityAdmin, Reader, Writer
from coweave_service.callers import Caller
from coweave_service.creating import Body, RepeatKey, creating
from coweave_service.problems import Refusal
from coweave_service.records import WAIT_HELP, After, Failure, Labels, Limit, Page, Seconds, Wait
from coweave_store import audit, labels
from coweave_store.models import Dataset, DatasetStatus, new_id
from coweave_store.store import Store

router = APIRouter(prefix="/v1/datasets", tags=["datasets"])


def _label_pairs(value: str | list[str]) -> object:
    if isinstance(value, str) and value.startswith("{"):
        return from_json(value)
    pairs = [text.partition(":") for text in ([value] if isinstance(value, str) else value)]
    if not all(name and text for name, _, text in pairs):
        raise ValueError("write a label as name:value, such as lims_id:4711")
    return {name: text for name, _, text in pairs}


class UploadQuery(ReadOptions):
    kind: DatasetKind
    """What the file holds."""
    filename: Name | None = None
    """The file's name."""
    samples: Annotated[Name | None, Refers("samples")] = None
    """A sample table's id. Its sample ids settle which way round a matrix is."""
    labels: Annotated[dict[Name, Name], BeforeValidator(_label_pairs)] = Field(
        default_factory=dict, max_length=50
    )
    """The caller's own ids: `name:value`, which may be repeated, or a JSON object."""
    wait: Seconds = Field(0, description=WAIT_HELP)

    @model_validator(mode="after")
    def _check_samples(self) -> Self:
        if self.samples and self.kind != "matrix":
            raise InputError("samples settles how a matrix is read. Leave it out.", field="samples")
        return self


class DatasetRead(BaseModel):
    """A data set. What was learnt from reading it is null or empty until it is ready."""

    id: str
    project_id: str
    status: DatasetStatus
    kind: DatasetKind
    created_at: datetime
    filename: str | None
    size_bytes: int
    sha256: str = Field(description="Of the uploaded file, or of the stored files if there is a `source`.")
    options: dict[str, Any] = Field(description="The reading options that were given.")
    source: str | None = Field(description="The job or upload that this data set came out of.")
    labels: dict[str, str]
    shared: bool = Field(description="Whether every project may use it.")
    stored_bytes: int = Field(description="What it counts against its project's storage quota.")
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
async def upload_dataset(
    request: Request, response: Response, store: AppStore, caller: Writer, key: RepeatKey = None
) -> DatasetRead:
    """Upload a file as the raw body. A worker then reads it."""
    query = _upload_query(request)
    limit = min(MAX_BYTES, store.settings.max_upload_bytes or MAX_BYTES)
    body = Body(request, limit, "Compress the file with gzip, or split it.")
    async with creating(request, response, caller, key, body) as creation:
        if not (dataset_id := await creation.replay()):
            sources = await inputs.locate(request, caller, query.references(), query.wait)
            dataset = _new_dataset(caller, query)
            async with uploads.received(store, body, dataset):
                await run_in_threadpool(inputs.accept, store, caller, creation, dataset, "uploads", sources)
            dataset_id = dataset.id
    response.headers["Location"] = f"{request.url.path}/{dataset_id}"
    return DatasetRead.of(await records.wait_for(request, caller, Dataset, dataset_id, query.wait))


def _new_dataset(caller: Caller, query: UploadQuery) -> Dataset:
    not_for_reading = {"kind", "filename", "labels", "wait"}
    dataset = Dataset(
        id=new_id(Dataset.id_prefix),
        project_id=caller.project_id,
        status="processing",
        kind=query.kind,
        filename=query.filename,
        labels=query.labels,
        options=query.model_dump(mode="json", exclude_unset=True, exclude=not_for_reading),
    )
    labels.index(dataset, query.labels)
    return dataset


def _upload_query(request: Request) -> UploadQuery:
    given = {name: request.query_params.getlist(name) for name in request.query_params}
    if request.headers.get("content-type", "").lower().startswith("multipart/"):
        raise Refusal(
            415, "multipart_body", "Send the file itself as the body (curl --data-binary @FILE), not a form."
        )
    return read_options(UploadQuery, {name: all_ if all_[1:] else all_[0] for name, all_ in given.items()})


@router.get("")
def list_datasets(
    store: AppStore,
    caller: Reader,
    kind: DatasetKind | None = None,
    status: DatasetStatus | None = None,
    label: Labels = None,
    shared: bool | None = None,
    after: After = None,
    limit: Limit = 50,
) -> Page[DatasetRead]:
    """Your project's data sets, and those that are shared with all."""
    conditions, filters = (
        records.visible(caller, Dataset, label),
        {"kind": kind, "status": status, "shared": shared},
    )
    with store.database.read() as session:
        found, cursor = records.page(session, Dataset, after, limit, *conditions, **filters)
    return Page(items=[DatasetRead.of(dataset) for dataset in found], next=cursor)


@router.get("/{id}")
async def get_dataset(request: Request, caller: Reader, id: str, wait: Wait = 0) -> DatasetRead:
    return DatasetRead.of(await records.wait_for(request, caller, Dataset, id, wait))


@router.get("/{id}/content", responses=downloads.RESPONSES)
async def get_dataset_content(
    request: Request, store: AppStore, caller: Reader, id: str, query: downloads.TableQuery
) -> Response:
    """The table as it was understood, with its ids in the first column. A matrix has features in rows."""

    def load() -> tuple[pa.Table, int]:
        location = records.location_of(dataset := records.load(store, caller, Dataset, id))
        downloads.audit(store, caller, dataset)
        with store.scratch("download") as folder:
            store.objects.download(location, Path(folder))
            frame = content_frame(load_dataset(Path(folder), mapped=True))
            rows = query.rows(*frame.shape)
            return to_arrow(frame.iloc[rows.start : rows.stop].reset_index(drop=True)), len(frame)

    return await downloads.send_table(request, load, id, query)


@router.delete("/{id}", status_code=204)
def delete_dataset(store: AppStore, caller: Writer, id: str) -> None:
    """Delete a data set and its stored files. The results of finished jobs that used it stay."""
    records.remove(store, caller, Dataset, id)


@router.put("/{id}/sharing")
def share_dataset(store: AppStore, caller: FacilityAdmin, id: str) -> DatasetRead:
    """Let every project list, download and use one of your project's gene-set collections."""
    return _set_sharing(store, caller, id, shared=True)


@router.delete("/{id}/sharing")
def unshare_dataset(store: AppStore, caller: FacilityAdmin, id: str) -> DatasetRead:
    """Stop sharing a collection. Jobs that were already accepted still run."""
    return _set_sharing(store, caller, id, shared=False)


def _set_sharing(store: Store, caller: Caller, dataset_id: str, *, shared: bool) -> DatasetRead:
    with store.database.write() as session:
        dataset = records.find(session, caller.project_id, Dataset, dataset_id, lock="change")
        if dataset.kind != "gene_sets":
            message = f"Only gene_sets can be shared, and this data set is of kind {dataset.kind!r}."
            raise InputError(message, code="wrong_kind")
        records.location_of(dataset)
        if dataset.shared != shared:
            dataset.shared = shared
            audit.record(
                session,
                caller,
                dataset.project_id,
                "dataset.share" if shared else "dataset.unshare",
                dataset.id,
            )
    return DatasetRead.of(dataset)
