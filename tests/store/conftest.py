from contextlib import closing

import pytest

from coweave_migrations.schema import upgrade
from coweave_store.settings import Settings
from coweave_store.store import Store


@pytest.fixture
def store(tmp_path):
    with closing(Store(Settings(data_dir=tmp_path))) as opened:
        upgrade(opened.database)
        yield opened
