"""`coweave backup` and `coweave restore`."""

import os
import shutil
from collections.abc import Iterator
from contextlib import closing, contextmanager, nullcontext
from pathlib import Path

import typer

from coweave_cli.data_folder import exclusive
from coweave_cli.facility import explaining_failures
from coweave_cli.messages import BAD_INPUT, read_settings, stop
from coweave_migrations.schema import require_current, revisions, upgrade
from coweave_store import backup as backups
from coweave_store.database import Database
from coweave_store.layout import DATABASE_FILE
from coweave_store.store import Store


def backup(folder: Path, data_dir: Path) -> None:
    settings = read_settings(data_dir=data_dir)
    if not (settings.is_facility or (data_dir / DATABASE_FILE).exists()):
        stop(f"{data_dir} holds no database. Give --data-dir, or a facility's settings.", BAD_INPUT)
    if folder.exists() and any(folder.iterdir()):
        stop(f"{folder} is not empty. Give each backup a new folder.", BAD_INPUT)
    os.umask(0o077)
    with explaining_failures(), closing(Store(settings)) as store:
        require_current(store.database)
        folder.mkdir(parents=True, exist_ok=True)
        with _migrated(folder / DATABASE_FILE) as copy:
            lost = backups.back_up(store, copy, folder)
    if lost:
        stop(f"Saved all but {len(lost)} folders that the store has lost: {', '.join(lost[:10])}.")
    typer.echo(f"Saved a backup in {folder}.")


def restore(folder: Path, data_dir: Path) -> None:
    settings = read_settings(data_dir=data_dir)
    os.umask(0o077)
    try:
        with explaining_failures():
            keys = backups.verify(folder)
            with (
                nullcontext() if settings.is_facility else exclusive(data_dir),
                closing(Store(settings)) as store,
                store.scratch("restore") as scratch,
                # An earlier version's backup is migrated in a copy, and so stays as it is.
                _migrated(
                    Path(shutil.copyfile(folder / DATABASE_FILE, Path(scratch, DATABASE_FILE)))
                ) as copy,
            ):
                if revisions(store.database)[0] is None:
                    upgrade(store.database)
                require_current(store.database)
                backups.restore(store, copy, folder, keys)
    except backups.BackupError as error:
        stop(str(error))
    typer.echo(f"Restored {folder}. The keys that worked when it was made work again.")


@contextmanager
def _migrated(path: Path) -> Iterator[Database]:
    database = Database(path)
    try:
        upgrade(database)
        yield database
    finally:
        database.engine.dispose()
        for lock in path.parent.glob(f"{path.name}.*.lock"):
            lock.unlink()
