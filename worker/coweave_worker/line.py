"""A child's end of the pipe to its worker."""

import threading
import time
from multiprocessing.connection import Connection
from typing import Any

from coweave_worker.orders import Progress, ShardRequest

_REPORT_SECONDS = 0.5


class Line:
    """Threads may share it, but only one may ask."""

    def __init__(self, pipe: Connection) -> None:
        self._pipe = pipe
        self._lock = threading.Lock()
        self._stage = ""
        self._sent_at = 0.0

    def report(self, stage: str, fraction: float) -> None:
        """Sends each new stage, and progress within a stage twice a second."""
        with self._lock:
            if stage != self._stage or time.monotonic() - self._sent_at >= _REPORT_SECONDS:
                self._stage, self._sent_at = stage, time.monotonic()
                self._pipe.send(Progress(stage, float(fraction)))

    def tell(self, request: ShardRequest) -> None:
        with self._lock:
            self._pipe.send(request)

    def ask(self, request: ShardRequest) -> Any:
        self.tell(request)
        return self._pipe.recv()
