"""Taking charge of the embedded service's data folder."""

import fcntl
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import typer
from sqlalchemy import select

from coweave_cli.messages import BAD_INPUT, stop
from coweave_client.connection import KEY_FILE
from coweave_migrations.schema import NewerSchemaError, upgrade
from coweave_store import keys
from coweave_store.layout import UPLOADS
from coweave_store.models import Dataset
from coweave_store.settings import Settings
from coweave_store.store import Store


@contextmanager
def open_data_folder(settings: Settings) -> Iterator[Store]:
    """The folder's store, migrated and with a key. No other service can open it meanwhile."""
    folder = settings.data_dir
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    with (folder / "serve.lock").open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            stop(f"Another coweave serve is using {folder}. Stop it, or choose another --data-dir.")
        with closing(Store(settings)) as store:
            try:
                upgrade(store.database)
            except NewerSchemaError as error:
                stop(str(error))
            _settle_key(store, folder / KEY_FILE)
            _clear_transfers(store)
            yield store


def _settle_key(store: Store, key_file: Path) -> None:
    """A key in the environment replaces the present one. Without either, make one."""
    secret = store.settings.api_key
    given = None if secret is None else secret.get_secret_value().strip()
    if given is not None and not re.fullmatch(r"[!-~]+", given):
        stop("COWEAVE_API_KEY must be ASCII without spaces, since it is sent in a header.", BAD_INPUT)
    with store.database.write() as session:
        if given:
            if not keys.is_valid(session, given):
                keys.set_admin_key(session, given)
                key_file.unlink(missing_ok=True)
        elif not keys.has_admin_key(session):
            key = keys.new_key()
            key_file.unlink(missing_ok=True)
            with os.fdopen(os.open(key_file, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "w") as file:
                file.write(f"{key}\n")
            keys.set_admin_key(session, key)
            typer.echo(f"Made an API key, and saved it in {key_file}", err=True)


def _clear_transfers(store: Store) -> None:
    """Remove what a killed gateway left of uploads and downloads."""
    for path in store.scratch_dir.glob("download-*"):
        shutil.rmtree(path) if path.is_dir() else path.unlink()
    with store.database.read() as session:
        waiting = {d.upload_location for d in session.scalars(select(Dataset).filter_by(status="processing"))}
    for location in {key.rpartition("/")[0] for key in store.objects.sizes(UPLOADS)} - waiting:
        store.objects.delete(location)
