"""What each released version wrote still opens whole, in both deployments."""

import json
import shutil
from importlib.metadata import version
from pathlib import Path

import pytest

from coweave_store.backup import MANIFEST
from tests.deployments import coweave, run_service
from tests.serving import PATIENCE, new_settings
from tests.stored.make import ANSWERS, KEY, answer

STORED = sorted(path.parent for path in Path(__file__).parent.glob(f"*/{MANIFEST}"))


def as_before(now, before):
    """`now`, without the fields that later versions have added."""
    if isinstance(now, dict) and isinstance(before, dict):
        return {key: as_before(value, before[key]) for key, value in now.items() if key in before}
    if isinstance(now, list) and isinstance(before, list) and len(now) == len(before):
        return list(map(as_before, now, before))
    return now


def test_this_version_has_a_stored_database():
    assert version("coweave") in [folder.name for folder in STORED], "run: python -m tests.stored.make"


@pytest.mark.parametrize("stored", STORED, ids=lambda folder: folder.name)
def test_a_stored_database_opens_whole_and_can_be_worked_on(request, deployment, stored, tmp_path):
    variables, folder = new_settings(request, deployment) | {"COWEAVE_API_KEY": KEY}, tmp_path / "data"
    if deployment == "embedded":
        shutil.copytree(stored, folder, ignore=shutil.ignore_patterns(MANIFEST, ANSWERS))
    else:
        coweave(variables, "restore", stored, "--data-dir", folder)
    record = json.loads((stored / ANSWERS).read_text())
    with run_service(folder, variables) as service:
        client = service.client
        for path, before in record["answers"].items():
            assert as_before(answer(client, path), before) == before, path
        assert client.dataset(record["unread_upload"]).wait(timeout=PATIENCE).n_samples == 24
        assert client.job(record["queued_job"]).wait(timeout=PATIENCE).attempts == 1
        (network,) = client.http.get("/v1/jobs?label=lims:A-1").json()["items"]
        for job in list(client.jobs(status="succeeded")):
            assert client.submit(job.spec).wait(timeout=PATIENCE).tables.keys() >= job.tables.keys()
        client.job(network["id"]).delete()
