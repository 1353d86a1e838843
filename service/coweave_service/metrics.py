"""Prometheus metrics. They need no key, so they are totals over all projects, and name none."""

from collections.abc import Iterator
from typing import get_args

from fastapi import APIRouter, Request, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector, generate_latest
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector
from sqlalchemy import func, select

from coweave_service.access import AppStore
from coweave_service.problems import tolerating_outages
from coweave_store.models import Job, JobStatus, Lane, Task, Webhook, made_at, now
from coweave_store.store import Store

router = APIRouter(tags=["operations"])

_SECONDS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10, 60, 600)


class Metrics:
    """What this gateway has answered."""

    def __init__(self) -> None:
        self.registry = CollectorRegistry()
        ProcessCollector(registry=self.registry)
        self._requests = Counter(
            "coweave_http_requests",
            "Requests answered.",
            ["method", "route", "status"],
            registry=self.registry,
        )
        self._seconds = Histogram(
            "coweave_http_request_seconds",
            "Time to the end of an answer, including any that the caller asked to wait.",
            ["method", "route"],
            buckets=_SECONDS,
            registry=self.registry,
        )

    def count(self, method: str, route: str, status: int, seconds: float) -> None:
        self._requests.labels(method, route, status).inc()
        self._seconds.labels(method, route).observe(seconds)


class _State(Collector):
    """What the database says, which is the same from every gateway."""

    def __init__(self, store: Store) -> None:
        self._store = store

    def collect(self) -> Iterator[Metric]:
        found: list[Metric] = []
        with tolerating_outages():
            found = self._read()
        yield GaugeMetricFamily("coweave_database_up", "1 if the database answers.", bool(found))
        yield from found

    def _read(self) -> list[Metric]:
        by_lane = select(Task.lane, func.count(), func.min(Task.id)).group_by(Task.lane)
        with self._store.database.read() as session:
            jobs = dict(session.execute(select(Job.status, func.count()).group_by(Job.status)).all())
            waiting = session.execute(by_lane.where(Task.token.is_(None))).all()
            running = session.execute(by_lane.where(Task.token.is_not(None))).all()
            owed = session.scalar(select(func.count()).select_from(Webhook)) or 0
        lanes = dict.fromkeys(get_args(Lane), 0.0)
        ages = {lane: max(0.0, (now() - made_at(oldest)).total_seconds()) for lane, _, oldest in waiting}
        return [
            _gauge("jobs", "Jobs that are kept.", "status", {s: jobs.get(s, 0) for s in get_args(JobStatus)}),
            _gauge("queue_depth", "Tasks that wait.", "lane", lanes | {lane: n for lane, n, _ in waiting}),
            _gauge("queue_oldest_seconds", "The age of a task that has waited long.", "lane", lanes | ages),
            _gauge(
                "tasks_running", "Tasks on a worker.", "lane", lanes | {lane: n for lane, n, _ in running}
            ),
            GaugeMetricFamily("coweave_webhooks_pending", "Webhooks that are still owed.", owed),
            GaugeMetricFamily("coweave_worker_up", "1 if a worker answers.", self._store.has_worker()),
        ]


def _gauge(name: str, meaning: str, label: str, values: dict[str, float]) -> Metric:
    family = GaugeMetricFamily(f"coweave_{name}", meaning, labels=[label])
    for key, value in values.items():
        family.add_metric([key], value)
    return family


@router.get("/metrics", response_class=PlainTextResponse)
def get_metrics(request: Request, store: AppStore) -> Response:
    """This gateway's requests, and the state of the queue, for Prometheus."""
    text = generate_latest(request.app.state.metrics.registry) + generate_latest(_State(store))
    return Response(text, media_type="text/plain; version=0.0.4; charset=utf-8")
