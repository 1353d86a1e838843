"""Celery as a carrier of task ids. The database owns all state, so a lost or repeated message is harmless."""

import logging
import time
import uuid
from pathlib import Path
from typing import Any

from celery import Celery
from kombu.entity import Exchange, Queue
from kombu.transport import filesystem
from kombu.utils.json import dumps

WORK = "coweave.work"
HEARTBEAT = "coweave.heartbeat"
HEARTBEAT_SECONDS = 5
_QUEUE = "coweave"

log = logging.getLogger(__name__)


class _RenamingChannel(filesystem.Channel):
    # Fanout keeps its bindings in files that have the same race, and nothing here needs it.
    supports_fanout = False

    def _put(self, queue: str, payload: object, **_: Any) -> None:  # type: ignore[override]
        """Write, then rename. kombu creates the file before it locks it, so a reader can find it empty."""
        draft = Path(self.data_folder_out, f"{time.time_ns()}_{uuid.uuid4().hex}")
        draft.write_text(dumps(payload))  # type: ignore[no-untyped-call]
        draft.rename(f"{draft}.{queue}.msg")


class FolderTransport(filesystem.Transport):
    Channel = _RenamingChannel


class Broker:
    """A folder, or a Redis URL."""

    def __init__(self, address: Path | str) -> None:
        self._address = address
        self._silent_until = 0.0
        self.celery = Celery("coweave", set_as_current=False, fixups=[])
        if isinstance(address, Path):
            address.mkdir(exist_ok=True)
            url, transport = "filesystem://localhost", f"{__name__}:FolderTransport"
            folders = {"data_folder_in": str(address), "data_folder_out": str(address)}
            options: dict[str, Any] = folders | {"polling_interval": 0.02}
        else:
            url, transport = address, None
            options = {"socket_connect_timeout": 2, "socket_timeout": 3, "max_retries": 0}
            if url.startswith("rediss:") and "ssl_" not in url.partition("?")[2]:
                # Given no TLS option, kombu would accept any certificate.
                url += f"{'&' if '?' in url else '?'}ssl_cert_reqs=required"
            # Every worker hears every message, since only a worker knows what it has room for.
            # Celery does not declare a `Broadcast` queue when it publishes, and Redis then makes it a list.
            to_all = Queue(_QUEUE, Exchange(_QUEUE, type="fanout"))  # type: ignore[no-untyped-call]
            self.celery.conf.task_queues = [to_all]
        self.celery.conf.update(
            # Unlike broker_url, these are not overridden by another application's CELERY_BROKER_URL.
            broker_read_url=url,
            broker_write_url=url,
            broker_transport=transport,
            broker_transport_options=options,
            broker_connection_retry_on_startup=True,
            broker_connection_max_retries=None,
            broker_channel_error_retry=True,
            task_default_queue=_QUEUE,
            task_ignore_result=True,
            worker_consumer="coweave_store.consumer:WatchfulConsumer",
            worker_enable_remote_control=False,
            # Ours acknowledge early, so none is cancelled. Left unset, this warns at each reconnection.
            worker_cancel_long_running_tasks_on_connection_loss=True,
            # A worker turns down at once what it has no room for, so it never sits on messages.
            worker_prefetch_multiplier=0,
        )

    def publish(self, name: str, *arguments: str) -> None:
        """Never raises: the task is safe in the database, where the sweeper will find it."""
        if time.monotonic() < self._silent_until:
            return
        started = time.monotonic()
        try:
            self.celery.send_task(name, arguments, ignore_result=True, retry=False)
        except Exception as error:
            # A broker that makes callers wait for a timeout is left alone for a while.
            self._silent_until = time.monotonic() + 2 * (time.monotonic() - started)
            log.warning("Could not publish %s: %s", name, error)

    def check(self) -> None:
        """Raise unless the broker answers."""
        with self.celery.connection_for_write() as connection:
            connection.default_channel.queue_declare(_QUEUE)

    def consume(self, threads: int) -> None:
        """Run the tasks that are registered on `celery`, for ever."""
        self.celery.WorkController(
            pool="threads",
            concurrency=threads,
            use_eventloop=False,  # for `WatchfulConsumer`
            without_gossip=True,
            without_mingle=True,
            without_heartbeat=True,
        ).start()

    def purge(self) -> None:
        """Drop a folder's messages, including any that a power cut left half written. Redis keeps none."""
        if isinstance(self._address, Path):
            for message in self._address.glob("*.msg"):
                message.unlink(missing_ok=True)
