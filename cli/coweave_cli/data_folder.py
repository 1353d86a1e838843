"""Taking charge of the embedded service's data folder."""

import fcntl
import os
import shutil
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from sqlalchemy import select

from coweave_cli.first_key import settle_key_file
from coweave_cli.messages import stop
from coweave_client.connection import KEY_FILE, LOCK_FILE
from coweave_migrations.schema import NewerSchemaError, upgrade
from coweave_store.backup import MANIFEST
from coweave_store.layout import UPLOADS
from coweave_store.models import Dataset
from coweave_store.settings import Settings
from coweave_store.store import Store


@contextmanager
def exclusive(folder: Path) -> Iterator[None]:
    """Make the folder if need be, and keep any other service out of it."""
    os.umask(0o077)
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / LOCK_FILE).open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            stop(f"Another coweave serve is using {folder}. Stop it, or choose another --data-dir.")
        yield


@contextmanager
def open_data_folder(settings: Settings) -> Iterator[Store]:
    """The folder's store, migrated and with a key. No other service can open it meanwhile."""
    folder = settings.data_dir
    if (folder / MANIFEST).exists():
        stop(f"{folder} is a backup, which a service would change. Use `coweave restore` to copy it.")
    with exclusive(folder), closing(Store(settings)) as store:
        try:
            upgrade(store.database)
        except NewerSchemaError as error:
            stop(str(error))
        settle_key_file(store, folder / KEY_FILE)
        _clear_transfers(store)
        yield store


def _clear_transfers(store: Store) -> None:
    """Remove what a killed gateway left of uploads and downloads."""
    for path in store.scratch_dir.glob("download-*"):
        shutil.rmtree(path) if path.is_dir() else path.unlink()
    with store.database.read() as session:
        waiting = {d.upload_location for d in session.scalars(select(Dataset).filter_by(status="processing"))}
    for location in {key.rpartition("/")[0] for key in store.objects.sizes(UPLOADS)} - waiting:
        store.objects.delete(location)
