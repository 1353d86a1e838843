"""Limits on memory and time. Nothing here touches the database, so they hold during an outage too."""

from collections.abc import Sequence

import psutil

from coweave_store.settings import Settings
from coweave_worker.orders import over_time
from coweave_worker.work import Outgrown, Work

#: Often enough that a process cannot take more than about 0.2 GB between two looks.
GUARD_SECONDS = 0.05
#: Below this share of the machine's memory, the kernel will soon pick a process to kill.
_SCARCE = 0.03


def enforce_limits(works: Sequence[Work], settings: Settings) -> None:
    """Work may exceed its estimate while there is room. When there is none, the furthest over is halted."""
    used = {}
    for work in works:
        if (child := work.child) and not work.verdict:
            used[work] = child.memory_bytes()
            work.peak_bytes = max(work.peak_bytes, used[work])
            if work.computing_seconds > settings.time_limit_seconds:
                work.halt(over_time(settings.time_limit_seconds))
    if not (over := [work for work in used if used[work] > work.estimate]):
        return
    machine = psutil.virtual_memory()
    if sum(used.values()) > settings.memory_limit or machine.available < _SCARCE * machine.total:
        furthest = max(over, key=lambda work: used[work] - work.estimate)
        furthest.halt(Outgrown(used[furthest]))
