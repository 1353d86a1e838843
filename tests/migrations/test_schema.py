import pytest
from alembic.autogenerate import compare_metadata
from alembic.runtime.migration import MigrationContext
from sqlalchemy import text

from coweave_migrations.schema import NewerSchemaError, upgrade
from coweave_store.database import Database
from coweave_store.models import Base
from tests.serving import new_settings


@pytest.fixture
def database(request, deployment, tmp_path):
    opened = Database(
        new_settings(request, deployment).get("COWEAVE_DATABASE_URL", tmp_path / "100% ? odd.db")
    )
    upgrade(opened)
    yield opened
    opened.engine.dispose()


def test_the_revisions_build_exactly_the_models(database):
    upgrade(database)
    with database.engine.connect() as connection:
        assert compare_metadata(MigrationContext.configure(connection), Base.metadata) == []
        assert not database.is_sqlite or connection.scalar(text("PRAGMA foreign_keys")) == 1


def test_a_database_from_a_later_version_is_refused(database):
    with database.write() as session:
        session.execute(text("UPDATE alembic_version SET version_num = '9999'"))
    with pytest.raises(NewerSchemaError, match="Upgrade Coweave"):
        upgrade(database)
