"""Receiving a file, within its project's storage quota."""

import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from fastapi.concurrency import run_in_threadpool

from coweave_analysis.errors import InputError
from coweave_service.creating import Body
from coweave_service.problems import tolerating_outages
from coweave_store import quotas
from coweave_store.layout import RAW
from coweave_store.models import Dataset
from coweave_store.store import Store

#: A body of unknown length reserves this much ahead, or as much as it has if that is less.
_AHEAD_BYTES = 64 * 2**20


@asynccontextmanager
async def received(store: Store, body: Body, dataset: Dataset) -> AsyncIterator[None]:
    """Store the body as a data set's raw file, which is removed again unless the block saves the data set."""
    try:
        await store.objects.receive(f"{dataset.upload_location}/{RAW}", _reserving(store, body, dataset))
        if not body.size:
            message = "The body is empty. Send the file as the body: curl --data-binary @FILE."
            raise InputError(message, code="empty_file")
        dataset.size_bytes = dataset.stored_bytes = body.size
        dataset.sha256 = body.digest.hexdigest()
        yield
    except Exception:
        # In an outage the reservation stays, and the upload is dropped when that expires.
        with tolerating_outages():
            await run_in_threadpool(_drop, store, dataset.id)
        raise


async def _reserving(store: Store, body: Body, dataset: Dataset) -> AsyncIterator[bytes]:
    """The body's chunks, each only once storage has been set aside for it."""

    def reserve(renewing: bool) -> tuple[int, float]:
        needed = body.announced or body.size
        wanted = body.announced or needed + min(needed, _AHEAD_BYTES)
        with store.database.write() as session:
            granted = quotas.reserve(
                session, dataset.project_id, dataset.id, needed, wanted, renewing=renewing
            )
        return granted, time.monotonic() + quotas.RESERVATION_SECONDS / 10

    reserved, renew_at = await run_in_threadpool(reserve, False)
    async for chunk in body.chunks():
        if body.size > reserved or time.monotonic() > renew_at:
            reserved, renew_at = await run_in_threadpool(reserve, True)
        yield chunk


def _drop(store: Store, upload_id: str) -> None:
    with store.database.write() as session:
        quotas.drop_upload(session, upload_id)
    store.collect_garbage()
