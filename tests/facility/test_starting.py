"""What the facility's commands refuse to start on."""

import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from sqlalchemy import text
from typer.testing import CliRunner

from coweave_cli import facility
from coweave_cli.main import app
from coweave_migrations.schema import require_current, upgrade
from coweave_store import keys
from tests.deployments import open_store
from tests.servers import free_port

#: Nothing is contacted with these: each test spoils them first.
COMPLETE = {
    "COWEAVE_DATABASE_URL": "postgresql://coweave:hunter2@127.0.0.1:1/coweave",
    "COWEAVE_BROKER_URL": "redis://:hunter2@127.0.0.1:1/0",
    "COWEAVE_STORAGE_URL": "s3://coweave",
    "AWS_ENDPOINT_URL": "http://127.0.0.1:1",
    "AWS_ACCESS_KEY_ID": "coweave",
    "AWS_SECRET_ACCESS_KEY": "hunter2",
}


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Runs a command in this process, up to the point where it would start to serve."""
    monkeypatch.setattr(facility, "on_stop_signal", lambda handler: None)
    monkeypatch.setattr(os, "umask", lambda mask: 0)
    monkeypatch.setattr(os, "execve", lambda *_: pytest.fail("the worker started"))
    monkeypatch.setattr(facility, "listen", lambda *_: pytest.fail("the gateway started"))

    def run(variables, command, status):
        folder = {"COWEAVE_DATA_DIR": str(tmp_path), "COWEAVE_API_KEY": ""}
        done = CliRunner().invoke(app, [command], env=folder | variables, catch_exceptions=False)
        assert done.exit_code == status, done.output
        assert "hunter2" not in done.output
        return done.output

    return run


@pytest.mark.parametrize("command", ["api", "worker", "migrate"])
@pytest.mark.parametrize("name", [name for name in COMPLETE if name != "AWS_ENDPOINT_URL"])
def test_half_the_settings_are_refused_by_name(run, command, name):
    assert f"{name} is not set" in run(COMPLETE | {name: ""}, command, 2)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("COWEAVE_DATABASE_URL", "sqlite:///hunter2.db"),
        ("COWEAVE_DATABASE_URL", "postgresql://coweave:hunter2@x@127.0.0.1:1/coweave"),
        ("COWEAVE_BROKER_URL", "redis://:hunter2/x@127.0.0.1:1/0"),
        ("COWEAVE_STORAGE_URL", "/var/objects"),
        ("AWS_ENDPOINT_URL", "127.0.0.1:1"),
    ],
)
def test_a_malformed_setting_is_refused_without_showing_it(run, name, value):
    assert f"{name} must look like" in run(COMPLETE | {name: value}, "api", 2)


def test_each_deployment_points_to_the_others_commands(run):
    assert "coweave serve" in run({}, "api", 2)
    assert "coweave api" in run(COMPLETE, "serve", 2)


def test_only_the_current_revision_is_served(run, servers, tmp_path):
    variables = servers.new_settings()
    for command in ("api", "worker"):
        assert "coweave migrate" in run(variables, command, 1)
    assert "no admin key" in run(variables, "migrate", 0)
    assert "already" in run(variables | {"COWEAVE_API_KEY": "first"}, "migrate", 0)
    with closing(open_store(variables, tmp_path)) as store, store.database.write() as session:
        assert keys.is_valid(session, "first")
        session.execute(text("UPDATE alembic_version SET version_num = '9999'"))
    for command in ("api", "worker", "migrate"):
        assert "Upgrade Coweave" in run(variables, command, 1)


def test_a_server_that_cannot_be_used_is_named(run, servers):
    variables = servers.new_settings()
    run(variables, "migrate", 0)
    wrong_password = {
        "COWEAVE_DATABASE_URL": variables["COWEAVE_DATABASE_URL"].replace(
            servers.database.password, "hunter2"
        ),
        "COWEAVE_BROKER_URL": variables["COWEAVE_BROKER_URL"].replace(servers.broker.password, "hunter2"),
    }
    closed = f"127.0.0.1:{free_port()}"
    for name, value in [*wrong_password.items(), ("COWEAVE_BROKER_URL", f"redis://:hunter2@{closed}/0")]:
        assert name in run(variables | {name: value}, "worker", 1)
    for change in ({"AWS_SECRET_ACCESS_KEY": "hunter2"}, {"AWS_ENDPOINT_URL": f"http://{closed}"}):
        assert "COWEAVE_STORAGE_URL" in run(variables | change, "api", 1)


def test_several_hosts_can_migrate_at_once(servers, tmp_path):
    with closing(open_store(servers.new_settings(), tmp_path)) as store, ThreadPoolExecutor(3) as pool:
        list(pool.map(upgrade, [store.database] * 3))
        require_current(store.database)
