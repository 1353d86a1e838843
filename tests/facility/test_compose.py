"""docker-compose.yml and the Dockerfile, as far as they can be checked with no engine."""

import json
import os
import re
import shlex
import shutil
import subprocess
import tomllib

import httpx2
import pytest
import typer

from coweave_cli.main import app
from coweave_store.settings import Settings
from tests.conftest import unavailable
from tests.servers import COMPOSE_FILE

ROOT = COMPOSE_FILE.parent
SECRETS = {name: f"{name}-1" for name in ("POSTGRES_PASSWORD", "REDIS_PASSWORD", "STORAGE_PASSWORD")}
SECRETS["COWEAVE_API_KEY"] = "key-1"


def config(folder, variables):
    if not shutil.which("docker-compose"):
        unavailable("needs docker-compose")
    shutil.copy(COMPOSE_FILE, folder)
    command = ["docker-compose", "config", "--format", "json"]
    environment = {"PATH": os.environ["PATH"], "HOME": str(folder)} | variables
    return subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)


@pytest.fixture(scope="module")
def services(tmp_path_factory):
    """With the secrets that the manual's commands write."""
    folder = tmp_path_factory.mktemp("compose")
    script = re.search("```sh\n(.*?)docker compose", (ROOT / "docs" / "facility.md").read_text(), re.DOTALL)[
        1
    ]
    subprocess.run(["bash", "-ec", script], cwd=folder, check=True)
    done = config(folder, {})
    assert (done.returncode, done.stderr) == (0, "")
    return json.loads(done.stdout)["services"]


@pytest.mark.parametrize("name", SECRETS)
def test_no_secret_has_a_default(tmp_path, name):
    done = config(tmp_path, SECRETS | {name: ""})
    assert done.returncode != 0 and name in done.stderr


def test_only_the_api_is_published_and_only_on_loopback(services):
    published = {name: service["ports"] for name, service in services.items() if "ports" in service}
    assert list(published) == ["api"] and [port["host_ip"] for port in published["api"]] == ["127.0.0.1"]


def test_all_that_keeps_running_is_checked_and_keeps_its_data(services):
    for name in ("api", "worker", "database", "broker", "store"):
        assert services[name]["healthcheck"]["test"] and services[name]["restart"] == "unless-stopped"
        assert bool(services[name].get("volumes")) == (name not in ("api", "worker"))


@pytest.mark.parametrize("name", ["api", "worker", "migrate"])
def test_coweave_accepts_its_command_and_settings(services, monkeypatch, name):
    command, *arguments = services[name]["command"]
    typer.main.get_command(app).commands[command].make_context(command, arguments)
    for variable, value in services[name]["environment"].items():
        monkeypatch.setenv(variable, value)
    settings = Settings()
    assert (
        services["database"]["environment"]["POSTGRES_PASSWORD"] in settings.database_url.get_secret_value()
    )
    assert services["broker"]["command"][-1] in settings.broker_url.get_secret_value()
    secret = settings.aws_secret_access_key.get_secret_value()
    assert secret == services["store"]["environment"]["AWS_SECRET_ACCESS_KEY"]


def test_the_store_wants_a_key_and_its_bucket_can_be_made_twice(servers):
    servers.store.make_bucket()
    assert httpx2.get(f"{servers.store.endpoint}/coweave", trust_env=False).status_code == 403


def test_the_image_gets_every_package_and_runs_without_root():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    packages = project["tool"]["hatch"]["build"]["targets"]["wheel"]["packages"]
    needed = {f"!{package.split('/')[0]}" for package in packages} | {"!README.md", "!LICENSE"}
    assert needed <= set((ROOT / ".dockerignore").read_text().split())
    last_stage = (ROOT / "Dockerfile").read_text().rpartition("FROM ")[2]
    assert shlex.split(re.search("^USER (.*)", last_stage, re.MULTILINE)[1]) == ["10001:10001"]
