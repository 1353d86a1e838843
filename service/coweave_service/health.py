"""Probes for a supervisor or load balancer. They need no key."""

import logging
from typing import Literal

from fastapi import APIRouter
from pydantic import BaseModel

from coweave_service.access import AppStore
from coweave_service.problems import Refusal

router = APIRouter(tags=["health"])

log = logging.getLogger(__name__)


class Health(BaseModel):
    status: Literal["ok"] = "ok"


@router.get("/healthz")
async def check_alive() -> Health:
    """The gateway is running."""
    return Health()


@router.get("/readyz")
def check_ready(store: AppStore) -> Health:
    """The database, the object store and a worker all answer. Otherwise 503."""
    part = "object store"
    try:
        store.objects.check()
        part = "database"
        if store.has_worker():
            return Health()
        detail = "No worker answers. After an install, a worker's first start takes up to a minute."
    except Exception as error:
        log.error("The %s does not answer: %s", part, error)
        detail = f"The {part} does not answer."
    raise Refusal(503, "unavailable", detail, headers={"Retry-After": "2"})
