"""Celery as a carrier of task ids. The database owns all state, so a lost or repeated message is harmless."""

import logging
import time
import uuid
from pathlib import Path
from typing import Any

from celery import Celery
from kombu.transport import filesystem
from kombu.utils.json import dumps

WORK = "coweave.work"
HEARTBEAT = "coweave.heartbeat"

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
    def __init__(self, folder: Path) -> None:
        folder.mkdir(exist_ok=True)
        self._folder = folder
        self.celery = Celery("coweave", set_as_current=False, fixups=[])
        self.celery.conf.update(
            # Unlike broker_url, these are not overridden by another application's CELERY_BROKER_URL.
            broker_read_url="filesystem://localhost",
            broker_write_url="filesystem://localhost",
            broker_transport=f"{__name__}:FolderTransport",
            broker_transport_options={
                "data_folder_in": str(folder),
                "data_folder_out": str(folder),
                "polling_interval": 0.02,
            },
            task_default_queue="coweave",
            task_ignore_result=True,
            worker_enable_remote_control=False,
            # A worker turns down at once what it has no room for, so it never sits on messages.
            worker_prefetch_multiplier=0,
        )

    def publish(self, name: str, *arguments: str) -> None:
        """Never raises: the task is safe in the database, where the sweeper will find it."""
        try:
            self.celery.send_task(name, arguments, ignore_result=True, retry=False)
        except Exception:
            log.exception("Could not publish %s%s", name, arguments)

    def purge(self) -> None:
        """Drop all messages, including any that a power cut left half written."""
        for message in self._folder.glob("*.msg"):
            message.unlink(missing_ok=True)
