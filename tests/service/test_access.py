import json
import socket
import stat
import subprocess
import sys
from pathlib import Path

import httpx2

from coweave_service.app import build_app
from coweave_store.settings import Settings
from tests.serving import only_embedded, problem, stored_files


def test_every_call_but_the_probes_needs_a_valid_key(anonymous):
    paths = anonymous.get("/openapi.json").json()["paths"]
    assert [path for path in paths if not path.startswith("/v1/")] == [
        "/healthz",
        "/readyz",
        "/service-info",
        "/metrics",
    ]
    for path, methods in paths.items():
        for method in methods:
            for headers in ({}, {"Authorization": "Bearer wrong"}, {"Authorization": "Basic abc"}):
                response = anonymous.request(method, path, headers=headers, content=b"{not json")
                if path.startswith("/v1/"):
                    problem(response, 401, "unauthorized")
                    assert response.headers["www-authenticate"] == "Bearer"
                else:
                    assert response.is_success


def test_an_upload_without_a_key_is_refused_before_its_body_is_sent(client):
    url = httpx2.URL(client.url)
    with socket.create_connection((url.host, url.port), timeout=60) as connection:
        connection.sendall(
            b"POST /v1/datasets?kind=matrix HTTP/1.1\r\nHost: x\r\nContent-Length: 99999\r\n\r\n"
        )
        assert connection.recv(100).startswith(b"HTTP/1.1 401")


@only_embedded
def test_the_key_is_saved_privately_and_nowhere_else(service):
    key_file = service.data_dir / "api-key"
    assert stat.S_IMODE(key_file.stat().st_mode) == 0o600
    key = key_file.read_bytes().strip()
    assert key not in (service.data_dir / "coweave.db").read_bytes() + service.log.read_bytes()


def test_errors_of_the_framework_are_problems_too(http):
    problem(http.get("/v2/jobs"), 404, "not_found")
    problem(http.get("/v1/jobs/%00"), 404, "not_found")
    response = http.put("/v1/jobs")
    assert "allow" in response.headers
    problem(response, 405, "method_not_allowed")
    assert problem(http.get("/v1/jobs?limit=0"), 422)["errors"][0]["field"] == "limit"
    assert problem(http.get("/v1/jobs/x?wait=nan"), 422)["errors"][0]["field"] == "wait"
    problem(http.post("/v1/jobs", content=b" " * 5_000_000), 413, "too_large")


def test_an_unexpected_error_is_a_problem_that_the_log_explains(service, client, small_study):
    before = stored_files(service)
    samples = client.upload(small_study.traits, "samples")
    (record,) = (key for key in stored_files(service) - before if key.endswith("dataset.json"))
    service.store.objects.put(record, b"damaged")
    response = client.http.get(f"/v1/datasets/{samples.id}/content")
    document = problem(response, 500, "internal_error")
    assert "JSONDecodeError" not in document["detail"]
    assert document["request_id"] in service.log.read_text()


def test_the_committed_description_is_current():
    committed = json.loads((Path(__file__).parents[2] / "openapi" / "openapi.json").read_text())
    assert committed == build_app(Settings()).openapi(), (
        "run: python -m coweave_service > openapi/openapi.json"
    )


def test_the_description_has_specs_options_and_no_broken_reference(anonymous):
    response = anonymous.get("/openapi.json")
    schemas = response.json()["components"]["schemas"]
    named = {part.partition('"')[0] for part in response.text.split('"#/components/schemas/')[1:]}
    assert {"JobSpec", "WgcnaSpec", "Problem"} <= named <= schemas.keys()
    upload = response.json()["paths"]["/v1/datasets"]["post"]
    assert {"kind", "orientation", "samples", "wait"} <= {o.get("name") for o in upload["parameters"]}


def test_each_process_imports_only_what_it_needs():
    unwanted = {
        "coweave_client": "numpy pandas pydantic rich.console",
        "coweave_cli.main": "numpy pydantic httpx2 sqlalchemy",
        "coweave_worker.worker": "numpy",
        "coweave_service.app": "numba sklearn statsmodels",
    }
    code = f"""
import importlib, sys
for module, names in {list(unwanted.items())!r}:
    before = set(sys.modules)
    importlib.import_module(module)
    assert not (found := (set(sys.modules) - before) & set(names.split())), (module, found)
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
