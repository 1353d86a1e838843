"""Backups. One has the form of an embedded data folder, whichever deployment it came from."""

import hashlib
import json
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path
from tempfile import NamedTemporaryFile

from sqlalchemy import Connection, Integer, delete, func, insert, select

from coweave_store import garbage, tasks
from coweave_store.database import Database
from coweave_store.layout import DATABASE_FILE, OBJECTS_FOLDER
from coweave_store.models import ApiKey, Base, Capacity, Dataset, Garbage, Heartbeat, Job, Project, now
from coweave_store.objects import FolderObjects, flush
from coweave_store.store import Store

#: Written last, so a backup without it is incomplete.
MANIFEST = "backup.json"


class BackupError(Exception):
    """A backup cannot be made or restored."""


def back_up(store: Store, copy: Database, folder: Path) -> list[str]:
    """Fill `folder`, whose migrated database is `copy`, while the service runs.

    Returns the locations of which the store has lost files. They do not stop the rest being saved.
    """
    objects, lost, files = FolderObjects(folder / OBJECTS_FOLDER), [], [DATABASE_FILE]
    # Objects never change, and none is deleted under this lock. So all that the snapshot names can be read.
    with store.database.lock(garbage.LOCK):
        with _snapshot(store.database) as source, copy.write() as session:
            _copy_rows(source, session.connection())
            # Attempts that are running now will have been lost, through no fault of theirs.
            for claim in tasks.claims(session, expired_only=False):
                tasks.put_back(session, claim)
            for model in (Capacity, Garbage, Heartbeat):
                session.execute(delete(model))
            locations = garbage.locations_in_use(session)
        for location, size in locations.items():
            keys = store.objects.sizes(location)
            if not keys or sum(keys.values()) < size:
                lost.append(location)
            for key in keys:
                with NamedTemporaryFile(dir=folder) as draft:
                    draft.writelines(store.objects.stream(key))
                    draft.flush()
                    objects.put(key, Path(draft.name))
                files.append(f"{OBJECTS_FOLDER}/{key}")
    copy.engine.dispose()
    sums = {name: _sha256(folder / name) for name in files}
    manifest = {"coweave": version("coweave"), "created_at": now().isoformat(), "sha256": sums}
    (folder / MANIFEST).write_text(json.dumps(manifest, indent=1) + "\n")
    for path in (folder / MANIFEST, folder, folder.parent):
        flush(path)
    return lost


def verify(folder: Path) -> list[str]:
    """The keys of a backup's objects, once every file has been found to match its checksum."""
    try:
        sums = json.loads((folder / MANIFEST).read_text())["sha256"]
    except (FileNotFoundError, ValueError, KeyError):
        raise BackupError(f"{folder} has no readable {MANIFEST}, so it is not a finished backup.") from None
    for name, expected in sums.items():
        if ".." in Path(name).parts or not (folder / name).is_file() or _sha256(folder / name) != expected:
            raise BackupError(f"{folder / name} is missing or has changed. Use another backup.")
    return [name.removeprefix(f"{OBJECTS_FOLDER}/") for name in sums if name != DATABASE_FILE]


def restore(store: Store, copy: Database, folder: Path, keys: list[str]) -> None:
    """Fill an unused store. The rows come last and all at once, so an interrupted restore can be repeated."""
    with store.database.read() as session:
        _require_unused(session.connection())
    for key in keys:
        store.objects.put(key, folder / OBJECTS_FOLDER / key)
    with _snapshot(copy) as source, store.database.write() as session:
        _require_unused(session.connection())
        _copy_rows(source, session.connection())


def _require_unused(connection: Connection) -> None:
    # `coweave migrate` makes the default project, and may have made the first key.
    for model, allowed in ((Dataset, 0), (Job, 0), (Project, 1), (ApiKey, 1)):
        if connection.execute(select(func.count()).select_from(model)).scalar_one() > allowed:
            raise BackupError(
                f"The database is in use: its table {model.__tablename__} has rows. "
                "Restore into a new database or data folder."
            )


@contextmanager
def _snapshot(database: Database) -> Iterator[Connection]:
    with database.engine.connect() as connection:
        if not database.is_sqlite:
            connection.execution_options(isolation_level="REPEATABLE READ")
        yield connection


def _copy_rows(source: Connection, target: Connection) -> None:
    tables = Base.metadata.sorted_tables
    for table in reversed(tables):
        target.execute(delete(table))
    for table in tables:
        for rows in source.execute(select(table).execution_options(yield_per=500)).mappings().partitions():
            target.execute(insert(table), [dict(row) for row in rows])
        counter = table.autoincrement_column
        if target.dialect.name == "postgresql" and counter is not None and isinstance(counter.type, Integer):
            sequence = func.pg_get_serial_sequence(table.name, counter.name)
            target.execute(select(func.setval(sequence, func.max(counter))))


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
