"""Each project's limit on calls a minute, which holds over all gateways together.

The budget is in the database. A gateway draws a hundredth of it at a time, so few calls cost a query.
"""

import asyncio
import math
import time
from dataclasses import dataclass, field

from fastapi.concurrency import run_in_threadpool

from coweave_service.callers import Caller
from coweave_service.problems import Refusal
from coweave_store import quotas
from coweave_store.store import Store


@dataclass
class _Allowance:
    per_minute: int
    calls: int = 0
    empty_until: float = 0.0
    drawing: asyncio.Lock = field(default_factory=asyncio.Lock)


class RateLimit:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._allowances: dict[str, _Allowance] = {}

    async def admit(self, caller: Caller) -> None:
        """Count a call, or refuse it. A facility admin, who sets the limits, is never locked out by one."""
        if not (per_minute := caller.max_requests_per_minute) or caller.has("facility_admin"):
            return
        allowance = self._allowances.get(caller.project_id)
        if not allowance or allowance.per_minute != per_minute:
            allowance = self._allowances[caller.project_id] = _Allowance(per_minute)
        async with allowance.drawing:
            if not allowance.calls and allowance.empty_until <= time.monotonic():
                allowance.calls, pause = await run_in_threadpool(self._draw, caller.project_id, per_minute)
                # A caller that ignores Retry-After costs at most one query a second.
                allowance.empty_until = time.monotonic() + (pause if allowance.calls else max(1, pause))
            if allowance.calls:
                allowance.calls -= 1
                return
        seconds = max(1, math.ceil(allowance.empty_until - time.monotonic()))
        detail = (
            f"The project may make {per_minute:,} calls a minute. Try again in {seconds} s, and wait with "
            "?wait=SECONDS or a webhook in place of polling."
        )
        raise Refusal(429, "rate_limited", detail, headers={"Retry-After": str(seconds)})

    def _draw(self, project_id: str, per_minute: int) -> tuple[int, float]:
        with self._store.database.write() as session:
            return quotas.take_calls(session, project_id, per_minute, max(1, per_minute // 100))
