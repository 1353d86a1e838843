"""Bringing a database to the schema of this version."""

from collections.abc import Iterator
from contextlib import contextmanager

from alembic import command
from alembic.config import Config
from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory

from coweave_store.database import Database


class NewerSchemaError(Exception):
    """The database was written by a later version."""


@contextmanager
def alembic_config(database: Database) -> Iterator[Config]:
    """A configuration for Alembic's commands, which then run in one transaction."""
    with database.engine.connect() as connection:
        # Batch mode drops and rebuilds a table, which would cascade to the rows that refer to it.
        connection.connection.cursor().execute("PRAGMA foreign_keys = OFF")
        connection.detach()
        config = Config(attributes={"connection": connection})
        config.set_main_option("script_location", "coweave_migrations:.")
        with connection.execution_options(writes=True).begin():
            yield config


def upgrade(database: Database) -> None:
    with alembic_config(database) as config:
        current = MigrationContext.configure(config.attributes["connection"]).get_current_revision()
        known = {script.revision for script in ScriptDirectory.from_config(config).walk_revisions()}
        if current is not None and current not in known:
            raise NewerSchemaError(
                f"The database is at revision {current!r}, which a later version of Coweave wrote. "
                "Upgrade Coweave, or use another data folder."
            )
        command.upgrade(config, "head")
