"""Celery's consumer, made to notice a broker that has gone silent."""

import logging
import time
from collections.abc import Callable
from typing import Any

from celery.worker.consumer import Consumer

from coweave_store.broker import HEARTBEAT_SECONDS

log = logging.getLogger(__name__)


class WatchfulConsumer(Consumer):
    """Reconnects when no message has come for a while. It needs Celery's blocking loop.

    After a restart or a cut in the network, a connection to Redis can look open and deliver nothing. Each
    worker publishes heartbeats, and hears its own, so silence means just that.
    """

    silence_seconds: float = 3 * HEARTBEAT_SECONDS
    _heard_at = 0.0

    def ensure_connected(self, conn: Any) -> Any:
        def report(error: Exception, _: float) -> None:
            log.warning("Waiting for the broker: %s", error)

        # Celery's own pauses grow to half a minute.
        conn.ensure_connection(report, None, interval_start=0.5, interval_step=0.5, interval_max=2)
        self.first_connection_attempt = False
        return conn

    def create_task_handler(self, *arguments: Any) -> Callable[[object], None]:
        handle = super().create_task_handler(*arguments)
        self._heard_at = time.monotonic()

        def hear(message: object) -> None:
            self._heard_at = time.monotonic()
            handle(message)

        return hear

    def perform_pending_operations(self) -> None:
        super().perform_pending_operations()
        silent = time.monotonic() - self._heard_at > self.silence_seconds
        if silent and self.connection.transport.driver_type == "redis":
            raise ConnectionError(f"No message has come for {self.silence_seconds:g} s")
