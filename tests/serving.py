"""Fixtures and helpers for tests against a real service, on both deployments."""

import contextlib
import io
import sqlite3
import time
from dataclasses import dataclass

import httpx2
import numpy as np
import pandas as pd
import psutil
import pytest
from python_calamine import CalamineWorkbook
from sqlalchemy import text

from tests.deployments import DEPLOYMENTS, run_service
from tests.servers import Servers, missing_programs

#: The shared service's limits, low enough for tests to reach.
LIMITS = {
    "COWEAVE_MEMORY_LIMIT_GB": "2",
    "COWEAVE_MAX_UPLOAD_BYTES": "40000000",
    "COWEAVE_INPUT_WAIT_SECONDS": "0.3",
    "COWEAVE_LEASE_SECONDS": "2",
    "COWEAVE_MAX_ATTEMPTS": "2",
}
PATIENCE = 120


def simulate(n_features=120, n_samples=40, seed=0):
    """Log expression in three modules, with ids that are easy to damage, and its sample table."""
    rng = np.random.default_rng(seed)
    factors = rng.normal(size=(3, n_samples))
    values = 8 + factors[np.arange(n_features) % 3] + 0.6 * rng.normal(size=(n_features, n_samples))
    features = ["007", "1e5", "=1+1", *(f"g{number}" for number in range(3, n_features))]
    ids = pd.Index([f"{number:03}" for number in range(1, n_samples + 1)], name="sample")
    age = rng.integers(20, 70, n_samples)
    samples = {
        "weight": (25 + 2 * factors[0] + rng.normal(size=n_samples)).round(2),
        "age": age,
        "age_months": 12 * age,
        "sex": rng.permutation(np.resize(["female", "male"], n_samples)),
        "species": "mouse",
        "cage": [f"cage {number // 2}" for number in range(n_samples)],
    }
    matrix = pd.DataFrame(values.round(4), pd.Index(features, name="gene"), list(ids))
    return matrix, pd.DataFrame(samples, ids)


@dataclass
class Uploaded:
    frame: pd.DataFrame
    traits: pd.DataFrame
    matrix: str
    samples: str

    def spec(self, kind="wgcna", **fields):
        defaults = {"matrix": self.matrix, "samples": self.samples, "network": {"power": 6}}
        return {"kind": kind, **defaults, **fields}


def upload_study(client, **size):
    frame, traits = simulate(**size)
    return Uploaded(frame, traits, client.upload(frame, "matrix").id, client.upload(traits, "samples").id)


only_embedded = pytest.mark.parametrize("deployment", ["embedded"], indirect=True)
only_facility = pytest.mark.parametrize("deployment", ["facility"], indirect=True)


@pytest.fixture(scope="session", params=DEPLOYMENTS)
def deployment(request):
    return request.param


@pytest.fixture(scope="session")
def servers():
    from tests.conftest import unavailable

    if missing := missing_programs():
        unavailable(f"needs PostgreSQL, Redis and SeaweedFS, and PATH has no {' or '.join(missing)}")
    with Servers() as running:
        yield running


def new_settings(request, deployment):
    """The variables of an empty deployment. Servers start only once a test needs them."""
    return request.getfixturevalue("servers").new_settings() if deployment == "facility" else {}


@pytest.fixture
def start(request):
    """`with start(deployment, folder, environment) as service` for a test that needs a service of its own."""
    return lambda deployment, folder, environment=None, **nodes: run_service(
        folder, new_settings(request, deployment) | (environment or {}), **nodes
    )


@pytest.fixture(scope="session")
def embedded_service(tmp_path_factory):
    with run_service(tmp_path_factory.mktemp("embedded"), LIMITS) as running:
        yield running


@pytest.fixture(scope="session")
def facility_service(tmp_path_factory, servers):
    with run_service(tmp_path_factory.mktemp("facility"), servers.new_settings() | LIMITS) as running:
        yield running


@pytest.fixture(scope="session")
def service(request, deployment):
    """One service of each deployment, for all tests that leave it running."""
    return request.getfixturevalue(f"{deployment}_service")


@pytest.fixture(scope="session")
def client(service):
    return service.client


@pytest.fixture(scope="session")
def http(client):
    return client.http


@pytest.fixture(scope="session")
def anonymous(client):
    with httpx2.Client(base_url=client.url, trust_env=False, timeout=PATIENCE) as connection:
        yield connection


@pytest.fixture(scope="session")
def small_study(client):
    return upload_study(client)


@pytest.fixture(scope="session")
def slow_study(client):
    """Its network takes long enough for a test to catch the child that computes it."""
    return upload_study(client, n_features=3000, n_samples=100)


@pytest.fixture(scope="session")
def finished_job(client, small_study):
    return client.submit(small_study.spec()).wait(timeout=PATIENCE)


def eventually(condition):
    """The first true value of `condition()`."""
    deadline = time.monotonic() + PATIENCE
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.005)
    return value


def is_gone(process):
    try:
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def worker_of(service):
    if service.workers:
        return psutil.Process(service.workers[0].process.pid)
    (worker,) = psutil.Process(service.process.pid).children()
    return worker


def fork_server_of(service):
    return next(child for child in worker_of(service).children() if "forkserver" in child.cmdline()[-1])


@contextlib.contextmanager
def paused(process):
    process.suspend()
    try:
        yield process
    finally:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.resume()


@contextlib.contextmanager
def worker_paused(service):
    """Freeze the worker between its transactions, so that it holds no lock on the database."""
    worker = worker_of(service)

    def freeze():
        worker.suspend()
        eventually(lambda: worker.status() == psutil.STATUS_STOPPED)

    def frozen_while_idle():
        freeze()
        time.sleep(0.02)  # for the server to read what the worker last sent
        busy = "datname = current_database() AND application_name = 'worker' AND state <> 'idle'"
        with service.store.database.read() as session:
            if not session.scalar(text(f"SELECT count(*) FROM pg_stat_activity WHERE {busy}")):
                return True
        return worker.resume()

    try:
        if service.workers:
            eventually(frozen_while_idle)
        else:
            path = service.data_dir / "coweave.db"
            with contextlib.closing(sqlite3.connect(path, timeout=PATIENCE)) as database:
                database.execute("BEGIN EXCLUSIVE")
                freeze()
        yield
    finally:
        worker.resume()


@contextlib.contextmanager
def held_in_child(service, start):
    """Call `start`, and freeze the child that takes up the work. Yields its return value and the child."""
    fork_server = fork_server_of(service)
    with paused(fork_server):
        earlier = set(fork_server.children())
        started = start()
    # Past its start-up, a child has a thread that watches the worker.
    (child,) = eventually(lambda: set(fork_server.children()) - earlier)
    eventually(lambda: child.num_threads() > 1)
    with paused(child):
        yield started, child


def stored_files(service, location=""):
    """The keys of the stored objects."""
    return set(service.store.objects.sizes(location)) - {"health"}


def scratch_files(service):
    """What the gateway and the worker have in their working folders."""
    folders = [node.folder.glob("*/scratch") for node in (*service.gateways, *service.workers)]
    return [
        path for found in folders or [[service.data_dir / "scratch"]] for f in found for path in f.iterdir()
    ]


def read_workbook(content):
    book = CalamineWorkbook.from_filelike(io.BytesIO(content))
    header, *rows = book.get_sheet_by_index(0, load_merged_cells=False).to_python()
    return pd.DataFrame(rows, columns=header)


def problem(response, status, code=None):
    """The response's problem document, checked."""
    assert response.status_code == status, response.text
    assert response.headers["content-type"] == "application/problem+json"
    document = response.json()
    assert document["status"] == status
    assert document["type"] == f"urn:coweave:problem:{code or document['code']}"
    assert document["title"] and document["detail"] and document["request_id"]
    return document
