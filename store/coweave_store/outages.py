"""Telling an outage, which passes, from a fault, which does not."""

import errno
import logging
import re
import sqlite3
import threading
import time
from collections.abc import Callable
from typing import TypeVar

from sqlalchemy import exc

T = TypeVar("T")

#: PostgreSQL's classes for a lost connection, a deadlock, a lack of resources and a shutdown.
_PASSING_STATES = ("08", "40", "53", "57")
_FULL_STORE = re.compile("507 Insufficient Storage|StorageFull|QuotaExceeded")

log = logging.getLogger(__name__)


class StorageUnavailableError(Exception):
    """The S3 store did not carry out a request."""


def part_that_is_out(error: BaseException) -> str | None:
    """The part that did not answer, if trying again later may succeed."""
    match error:
        case StorageUnavailableError():
            return "object store"
        case exc.TimeoutError() | exc.DBAPIError(connection_invalidated=True):
            return "database"
        case exc.OperationalError(orig=sqlite3.Error() as cause):
            return "database" if cause.sqlite_errorname.startswith("SQLITE_BUSY") else None
        case exc.OperationalError(orig=cause):
            # A connection that could not be made has no state.
            state = getattr(cause, "sqlstate", None)
            return "database" if not state or state.startswith(_PASSING_STATES) else None
    return None


def is_full(error: BaseException) -> bool:
    """Whether a write failed for want of room, on a disk or in the object store."""
    if isinstance(error, StorageUnavailableError):
        return bool(_FULL_STORE.search(str(error)))
    if isinstance(cause := getattr(error, "orig", None), sqlite3.Error):
        return cause.sqlite_errorname == "SQLITE_FULL"
    if not isinstance(error, OSError):
        return False
    # NumPy reports a write that fell short without the system's reason.
    return error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG) or "requested and" in str(error)


def brief(error: BaseException) -> str:
    """An outage's cause in one line, without the statement that met it."""
    return " ".join(str(getattr(error, "orig", error)).split("Debug source")[0].split())[:400]


def patiently(step: Callable[[], T], seconds: float, stopping: threading.Event | None = None) -> T:
    """Repeat `step` through an outage of up to `seconds`, or until `stopping` is set.

    A commit can succeed although its answer is lost, so the step must be safe to repeat after that too.
    """
    stopping = stopping or threading.Event()
    deadline, pause = None, 0.1
    while True:
        try:
            return step()
        except Exception as error:
            if not (part := part_that_is_out(error)):
                raise
            if deadline is None:
                deadline = time.monotonic() + seconds
                log.warning("Waiting for the %s: %s", part, brief(error))
            if time.monotonic() >= deadline or stopping.wait(pause):
                raise
            pause = min(2 * pause, 2.0)
