"""Draft a revision from the models: `python -m coweave_migrations "What changes"`."""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from alembic import command
from alembic.script import ScriptDirectory

from coweave_migrations.schema import alembic_config, upgrade
from coweave_store.database import Database

with TemporaryDirectory() as folder:
    database = Database(Path(folder, "draft.db"))
    upgrade(database)
    with alembic_config(database) as config:
        number = int(ScriptDirectory.from_config(config).get_current_head() or 0) + 1
        command.revision(config, sys.argv[1], autogenerate=True, rev_id=f"{number:04d}")
