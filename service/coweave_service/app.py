"""The gateway."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing
from importlib.metadata import version

from anyio import CapacityLimiter
from fastapi import Depends, FastAPI

from coweave_service import datasets, events, health, jobs, tables
from coweave_service.access import KeyCheck
from coweave_service.description import DescribedApp
from coweave_service.problems import answer_errors_as_problems
from coweave_store.settings import Settings
from coweave_store.store import Store


def build_app(settings: Settings) -> FastAPI:
    """The app for a migrated database. Set `app.state.closing` to end waits and streams before a shutdown."""

    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        app.state.table_turns = CapacityLimiter(3)
        with closing(Store(settings)) as app.state.store:
            yield

    app = DescribedApp(
        title="Coweave",
        summary="Co-expression networks and causal mediation",
        version=version("coweave"),
        lifespan=lifespan,
        generate_unique_id_function=lambda route: route.name,
        # FastAPI's own pages load their scripts from a CDN.
        docs_url=None,
        redoc_url=None,
    )
    app.state.closing = False
    answer_errors_as_problems(app)
    app.include_router(health.router)
    require_key = Depends(KeyCheck())
    for resource in (datasets, jobs, tables, events):
        app.include_router(resource.router, prefix="/v1", dependencies=[require_key])
    return app
