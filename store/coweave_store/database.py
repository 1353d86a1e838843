"""Connections and transactions."""

import sqlite3
from contextlib import AbstractContextManager
from pathlib import Path

from sqlalchemy import URL, Connection, create_engine, event
from sqlalchemy.orm import Session, sessionmaker

# Up to this version, two connections in WAL mode can corrupt the file.
_LAST_WAL_RACE = (3, 51, 2)


class Database:
    """Rows stay readable after their transaction has ended."""

    def __init__(self, path: Path) -> None:
        self.engine = create_engine(
            URL.create("sqlite", database=str(path)), connect_args={"timeout": 30}, pool_size=48
        )
        event.listen(self.engine, "connect", _configure)
        event.listen(self.engine, "begin", _begin)
        self._reader = sessionmaker(self.engine)
        self._writer = sessionmaker(self.engine.execution_options(writes=True), expire_on_commit=False)

    def read(self) -> Session:
        return self._reader()

    def write(self) -> AbstractContextManager[Session]:
        """A transaction that commits when its block ends. Keep it short: it holds the write lock."""
        return self._writer.begin()


def _configure(connection: sqlite3.Connection, _: object) -> None:
    connection.isolation_level = None  # `_begin` opens transactions, not the driver
    journal = "WAL" if sqlite3.sqlite_version_info > _LAST_WAL_RACE else "DELETE"
    for pragma in (f"journal_mode = {journal}", "foreign_keys = ON", "secure_delete = ON"):
        connection.execute(f"PRAGMA {pragma}")


def _begin(connection: Connection) -> None:
    # A read that later becomes a write fails at once, whatever the busy timeout.
    connection.exec_driver_sql(
        "BEGIN IMMEDIATE" if connection.get_execution_options().get("writes") else "BEGIN"
    )
