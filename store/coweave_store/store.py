"""Everything that the gateway and the worker share, opened from the settings."""

import logging
import threading
from tempfile import TemporaryDirectory

from sqlalchemy import select

from coweave_store import garbage
from coweave_store.broker import HEARTBEAT_SECONDS, Broker
from coweave_store.clock import database_time
from coweave_store.database import Database
from coweave_store.layout import DATABASE_FILE, OBJECTS_FOLDER
from coweave_store.models import Heartbeat
from coweave_store.objects import FolderObjects, Objects
from coweave_store.outages import brief, part_that_is_out
from coweave_store.s3 import S3Objects
from coweave_store.settings import Settings

log = logging.getLogger(__name__)


class Store:
    def __init__(self, settings: Settings) -> None:
        folder = settings.data_dir.resolve()
        self.settings = settings
        self.scratch_dir = folder / "scratch"
        self.scratch_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._collecting = threading.Lock()
        self.objects: Objects
        if settings.database_url and settings.broker_url:
            self.database = Database(settings.database_url.get_secret_value())
            self.objects = S3Objects(settings)
            self.broker = Broker(settings.broker_url.get_secret_value())
        else:
            self.database = Database(folder / DATABASE_FILE)
            self.objects = FolderObjects(folder / OBJECTS_FOLDER)
            self.broker = Broker(folder / "broker")

    def scratch(self, owner: str) -> TemporaryDirectory[str]:
        """A working folder on the data disk, whose name starts with `owner`."""
        return TemporaryDirectory(prefix=f"{owner}-", dir=self.scratch_dir, ignore_cleanup_errors=True)

    def collect_garbage(self) -> None:
        """Delete the objects that committed transactions have given up. An outage only postpones that."""
        try:
            with self._collecting:
                garbage.collect(self.database, self.objects)
        except Exception as error:
            if not (part := part_that_is_out(error)):
                raise
            log.warning("Stored files will be deleted once the %s answers", part)

    def has_worker(self, host: str | None = None) -> bool:
        """Whether a message has lately passed through the broker to a worker, or to one on `host`."""
        query = select(Heartbeat.worker)
        if host:
            query = query.where(Heartbeat.worker.startswith(f"{host}:", autoescape=True))
        with self.database.read() as session:
            recent = Heartbeat.seen_at > database_time(session, -4 * HEARTBEAT_SECONDS)
            return session.scalar(query.where(recent).limit(1)) is not None

    def why_not_ready(self) -> str | None:
        """A sentence for callers without a key. The cause goes to the log."""
        part = "object store"
        try:
            self.objects.check()
            part = "database"
            if self.has_worker():
                return None
            part = "broker"
            self.broker.check()
        except Exception as error:
            log.error("The %s does not answer: %s", part, brief(error))
            return f"The {part} does not answer."
        return "No worker answers. After an install, a worker's first start takes up to a minute."

    def close(self) -> None:
        self.broker.celery.close()
        self.database.engine.dispose()
