"""Around every request: an id, a line in the log, its metrics, and an answer whatever goes wrong."""

import logging
import re
import time
import uuid
from http import HTTPMethod

from starlette.requests import Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from coweave_service.metrics import Metrics
from coweave_service.problems import answer
from coweave_store import logs
from coweave_store.models import ID_PATTERN

_POLLED = {"/healthz", "/readyz", "/metrics"}

log = logging.getLogger("coweave_service.requests")


class Observer:
    def __init__(self, app: ASGIApp, metrics: Metrics) -> None:
        self._app, self._metrics = app, metrics

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        request_id, started, status = uuid.uuid4().hex, time.perf_counter(), 0

        async def send_with_id(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                message["headers"] = [*message["headers"], (b"x-request-id", request_id.encode())]
            await send(message)

        earlier = logs.request_id.set(request_id)
        try:
            await self._app(scope, receive, send_with_id)
        except Exception as error:
            response = await answer(Request(scope), error)
            # Once an answer has begun, the server tells the caller by cutting the connection.
            if not status:
                await response(scope, receive, send_with_id)
        finally:
            self._note(scope, status, time.perf_counter() - started)
            logs.request_id.reset(earlier)

    def _note(self, scope: Scope, status: int, seconds: float) -> None:
        """Nothing that the caller wrote is kept, but for a well-formed id."""
        route = getattr(scope.get("route"), "path", "other")
        method = scope["method"] if scope["method"] in HTTPMethod.__members__ else "other"
        self._metrics.count(method, route, status, seconds)
        if route in _POLLED and status != 500:
            return
        fields = {"method": method, "route": route, "status": status, "ms": round(1000 * seconds, 1)}
        state = scope.get("state", {})
        if re.fullmatch(ID_PATTERN, target := scope.get("path_params", {}).get("id", "")):
            fields["id"] = target
        if caller := state.get("caller"):
            fields |= {"project": caller.project_id, "caller": caller.id}
        if code := state.get("problem"):
            fields["code"] = code
        log.info("request", extra={"fields": fields})
