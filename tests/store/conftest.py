from contextlib import closing

import pytest

from coweave_migrations.schema import upgrade
from tests.deployments import open_store
from tests.serving import new_settings


@pytest.fixture
def store(request, deployment, tmp_path):
    with closing(open_store(new_settings(request, deployment), tmp_path)) as opened:
        upgrade(opened.database)
        yield opened
