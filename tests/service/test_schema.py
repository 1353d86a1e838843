"""Generated calls, valid and not, get no 5xx and only answers that the description allows."""

import os
import subprocess
import sys
from pathlib import Path

from tests.service.labs import GENE_SETS
from tests.serving import LIMITS, PATIENCE, upload_study

CHECKS = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"


def test_schemathesis_finds_nothing(start, deployment, tmp_path):
    # With no host allowed, no generated webhook_url is ever looked up or contacted.
    with start(deployment, tmp_path / "service", LIMITS | {"COWEAVE_WEBHOOK_HOSTS": ""}) as service:
        client = service.client
        job = client.submit(upload_study(client).spec()).wait(timeout=PATIENCE)
        client.call("POST", "/v1/datasets?kind=gene_sets&wait=60", content=GENE_SETS)
        (tmp_path / "schemathesis.toml").write_text(
            f'[[operations]]\ninclude-operation-id = "get_table"\n'
            f'parameters = {{ "path.id" = "{job.id}", "path.name" = "modules" }}\n'
        )
        command = [
            *(Path(sys.executable).with_name("schemathesis"), "run", f"{client.url}/openapi.json"),
            *("--checks", CHECKS, "--seed", "1", "--suppress-health-check", "all"),
            *("--phases", os.environ.get("COWEAVE_TEST_PHASES", "fuzzing")),
            *("--max-examples", os.environ.get("COWEAVE_TEST_EXAMPLES", "5")),
            *("--header", f"Authorization: {client.http.headers['authorization']}"),
            *("--header", "Coweave-Project: default"),
        ]
        variables = os.environ | {"no_proxy": "127.0.0.1"}
        done = subprocess.run(command, cwd=tmp_path, env=variables, capture_output=True, text=True)
        print(done.stdout[-6000:])
        assert done.returncode == 0, done.stderr
