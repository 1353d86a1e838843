"""Probes for a supervisor or load balancer, and what the service is. They need no key."""

from typing import Literal

from fastapi import APIRouter, Request
from pydantic import BaseModel

from coweave_service.access import AppStore
from coweave_service.problems import unavailable

router = APIRouter(tags=["operations"])


class Health(BaseModel):
    status: Literal["ok"] = "ok"


@router.get("/healthz")
async def check_alive() -> Health:
    """The gateway is running."""
    return Health()


@router.get("/readyz")
def check_ready(store: AppStore) -> Health:
    """The database, the object store and a worker all answer. Otherwise 503."""
    if reason := store.why_not_ready():
        raise unavailable(reason)
    return Health()


class ServiceType(BaseModel):
    group: str
    artifact: str
    version: str


class Organization(BaseModel):
    name: str
    url: str


class ServiceInfo(BaseModel):
    id: str
    name: str
    description: str
    type: ServiceType
    organization: Organization
    version: str


@router.get("/service-info")
async def get_service_info(request: Request, store: AppStore) -> ServiceInfo:
    """This service, in the form of GA4GH service-info 1.0."""
    settings, app = store.settings, request.app
    return ServiceInfo(
        id=settings.service_id,
        name=app.title,
        description=app.summary,
        type=ServiceType(group="coweave", artifact="coweave", version="1.0.0"),
        organization=Organization(
            name=settings.organization, url=str(settings.organization_url or request.base_url)
        ),
        version=app.version,
    )
