"""The gateway."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing
from importlib.metadata import version

from anyio import CapacityLimiter
from fastapi import FastAPI

from coweave_service import audit, credentials, datasets, events, health, jobs, metrics, projects, tables
from coweave_service.callers import Callers
from coweave_service.description import DescribedApp
from coweave_service.housekeeping import keep_tidy
from coweave_service.observing import Observer
from coweave_service.problems import answer_errors_as_problems
from coweave_service.rate_limit import RateLimit
from coweave_store.settings import Settings
from coweave_store.store import Store


def build_app(settings: Settings) -> FastAPI:
    """The app for a migrated database. Set `app.state.closing` to end waits and streams before a shutdown."""

    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        with closing(Store(settings)) as store:
            app.state.store = store
            app.state.callers, app.state.rate_limit = Callers(store), RateLimit(store)
            app.state.table_turns = CapacityLimiter(3)
            # With more threads, a status call spends a third of its time passing the GIL around.
            app.state.status_turns = CapacityLimiter(4)
            app.state.workbook_turns = CapacityLimiter(1)
            app.openapi()  # calls are checked against it, and the first should not wait for it
            housekeeping = asyncio.create_task(keep_tidy(store))
            try:
                yield
            finally:
                housekeeping.cancel()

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
    app.state.metrics = metrics.Metrics()
    app.add_middleware(Observer, app.state.metrics)
    answer_errors_as_problems(app)
    # Each router has its whole path as its prefix, since logs and metrics name a route by its own path.
    for resource in (jobs, tables, events, datasets, projects, credentials, audit, health, metrics):
        app.include_router(resource.router)
    return app
