"""What every gateway tidies up now and then, for itself and for any that was killed."""

import asyncio
import logging

from fastapi.concurrency import run_in_threadpool

from coweave_service.problems import tolerating_outages
from coweave_store import idempotency, quotas
from coweave_store.store import Store

_EVERY_SECONDS = 60

log = logging.getLogger(__name__)


def tidy(store: Store) -> None:
    """A worker then deletes the files of abandoned uploads, as it does all garbage."""
    with store.database.write() as session:
        quotas.drop_abandoned_uploads(session)
        idempotency.forget_expired(session)


async def keep_tidy(store: Store) -> None:
    while True:
        await asyncio.sleep(_EVERY_SECONDS)
        try:
            with tolerating_outages():
                await run_in_threadpool(tidy, store)
        except Exception:
            log.exception("Could not tidy up")
