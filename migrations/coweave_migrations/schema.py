"""Bringing a database to the schema of this version."""

from collections.abc import Iterator
from contextlib import contextmanager

from alembic import command
from alembic.config import Config
from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory

from coweave_store.database import Database


class SchemaError(Exception):
    """The database is not at this version's revision."""


class NewerSchemaError(SchemaError):
    """The database was written by a later version."""


def _config() -> Config:
    config = Config()
    config.set_main_option("script_location", "coweave_migrations:.")
    return config


@contextmanager
def alembic_config(database: Database) -> Iterator[Config]:
    """A configuration for Alembic's commands, which then run in one transaction."""
    with database.engine.connect() as connection:
        if database.is_sqlite:
            # Batch mode drops and rebuilds a table, which would cascade to the rows that refer to it.
            connection.connection.cursor().execute("PRAGMA foreign_keys = OFF")
            connection.detach()
        config = _config()
        config.attributes["connection"] = connection
        with connection.execution_options(writes=True).begin():
            yield config


def revisions(database: Database) -> tuple[str | None, str]:
    """The database's revision, if it has one, and this version's. Raises `NewerSchemaError`."""
    with database.engine.connect() as connection:
        current = MigrationContext.configure(connection).get_current_revision()
    known = [script.revision for script in ScriptDirectory.from_config(_config()).walk_revisions()]
    if current is not None and current not in known:
        raise NewerSchemaError(
            f"The database is at revision {current!r}, which a later version of Coweave wrote. "
            "Upgrade Coweave, or use another database."
        )
    return current, known[0]


def require_current(database: Database) -> None:
    current, head = revisions(database)
    if current != head:
        state = f"is at revision {current!r}, and this version needs {head!r}" if current else "has no tables"
        raise SchemaError(f"The database {state}. Run `coweave migrate`.")


def upgrade(database: Database) -> None:
    """Safe to run from several hosts at once."""
    with database.lock("migration"):
        revisions(database)
        with alembic_config(database) as config:
            command.upgrade(config, "head")
