"""Connections and transactions, on SQLite or PostgreSQL."""

import fcntl
import sqlite3
import zlib
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any

from sqlalchemy import URL, Connection, Engine, create_engine, event, func, make_url, select
from sqlalchemy.orm import Session, sessionmaker

# Up to this version, two connections in WAL mode can corrupt the file.
_LAST_WAL_RACE = (3, 51, 2)
#: So that a server that has vanished is an error within seconds. The URL can override each.
_LIBPQ = {
    "application_name": "coweave",
    "connect_timeout": "5",
    "keepalives_idle": "10",
    "keepalives_interval": "5",
    "tcp_user_timeout": "20000",
}


class Database:
    """A SQLite file, or a PostgreSQL URL. Rows stay readable after their transaction has ended."""

    def __init__(self, address: Path | str) -> None:
        self.engine = _sqlite(address) if isinstance(address, Path) else _postgresql(address)
        self.is_sqlite = isinstance(address, Path)
        self._reader = sessionmaker(self.engine)
        self._writer = sessionmaker(self.engine.execution_options(writes=True), expire_on_commit=False)

    def read(self) -> Session:
        return self._reader()

    def write(self) -> AbstractContextManager[Session]:
        """A transaction that commits when its block ends. Keep it short: on SQLite it is the only writer."""
        return self._writer.begin()

    @contextmanager
    def lock(self, name: str, *, shared: bool = False) -> Iterator[bool]:
        """A lock among all processes, which blocks no transaction and ends with its holder.

        An exclusive lock is waited for. A shared one is only tried, and the value says whether it was got.
        """
        if self.is_sqlite:
            with Path(f"{self.engine.url.database}.{name}.lock").open("w") as file:
                try:
                    fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB if shared else fcntl.LOCK_EX)
                    got = True
                except BlockingIOError:
                    got = False
                yield got
            return
        take = func.pg_try_advisory_xact_lock_shared if shared else func.pg_advisory_xact_lock
        # If the server restarts, and so drops the lock, the commit at the end raises.
        with self.engine.begin() as connection:
            if not shared:
                connection.exec_driver_sql("SET LOCAL idle_in_transaction_session_timeout = 0")
            yield connection.scalar(select(take(zlib.crc32(f"coweave.{name}".encode())))) is not False


def _postgresql(address: str) -> Engine:
    url = make_url(address)
    engine = create_engine(
        url.set(drivername="postgresql+psycopg", query=_LIBPQ | dict(url.query)),
        pool_size=8,
        max_overflow=8,
        pool_timeout=10,
        pool_pre_ping=True,
        hide_parameters=True,
    )
    event.listen(engine, "connect", _configure_postgresql)
    return engine


def _configure_postgresql(connection: Any, _: object) -> None:
    # The timeout frees the row locks of a host that froze inside a transaction.
    connection.execute("SET TIME ZONE 'UTC'; SET idle_in_transaction_session_timeout = '30s'")
    connection.commit()


def _sqlite(path: Path) -> Engine:
    url = URL.create("sqlite", database=str(path))
    engine = create_engine(url, connect_args={"timeout": 30}, pool_size=48, hide_parameters=True)
    event.listen(engine, "connect", _configure_sqlite)
    event.listen(engine, "begin", _begin)
    return engine


def _configure_sqlite(connection: sqlite3.Connection, _: object) -> None:
    connection.isolation_level = None  # `_begin` opens transactions, not the driver
    journal = "WAL" if sqlite3.sqlite_version_info > _LAST_WAL_RACE else "DELETE"
    # Below EXTRA, a power cut can bring a deleted journal back, and so undo a commit.
    pragmas = (f"journal_mode = {journal}", "synchronous = EXTRA", "foreign_keys = ON", "secure_delete = ON")
    for pragma in pragmas:
        connection.execute(f"PRAGMA {pragma}")


def _begin(connection: Connection) -> None:
    # A read that later becomes a write fails at once, whatever the busy timeout.
    connection.exec_driver_sql(
        "BEGIN IMMEDIATE" if connection.get_execution_options().get("writes") else "BEGIN"
    )
