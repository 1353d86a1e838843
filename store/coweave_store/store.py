"""Everything that the gateway and the worker share, opened from the settings."""

from datetime import timedelta
from tempfile import TemporaryDirectory

from sqlalchemy import delete, select

from coweave_store.broker import Broker
from coweave_store.database import Database
from coweave_store.layout import DATABASE_FILE, OBJECTS_FOLDER
from coweave_store.models import Garbage, Heartbeat, now
from coweave_store.objects import FolderObjects, Objects
from coweave_store.s3 import S3Objects
from coweave_store.settings import Settings

HEARTBEAT_SECONDS = 5


class Store:
    def __init__(self, settings: Settings) -> None:
        folder = settings.data_dir.resolve()
        self.settings = settings
        self.scratch_dir = folder / "scratch"
        self.scratch_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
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
        """Delete the objects that committed transactions have given up."""
        with self.database.read() as session:
            locations = session.scalars(select(Garbage.location).limit(500)).all()
        for location in locations:
            self.objects.delete(location)
        if locations:
            with self.database.write() as session:
                session.execute(delete(Garbage).where(Garbage.location.in_(locations)))

    def has_worker(self) -> bool:
        recently = now() - timedelta(seconds=4 * HEARTBEAT_SECONDS)
        with self.database.read() as session:
            return session.scalar(select(Heartbeat.worker).where(Heartbeat.seen_at > recently)) is not None

    def close(self) -> None:
        self.broker.celery.close()
        self.database.engine.dispose()
