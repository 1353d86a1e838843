"""Write this version's stored database: `python -m tests.stored.make`, once for each release.

It is a backup of an embedded service with simulated data, and what that service answered. Those of earlier
versions are never written again: they stand for the data that users have.
"""

import hashlib
import json
import sys
import tempfile
from importlib.metadata import version
from pathlib import Path

from tests.deployments import coweave, run_service
from tests.serving import upload_study, worker_paused

#: The key of every stored database. It opens nothing else.
KEY = "the-key-of-the-stored-test-databases"
ANSWERS = "answers.json"


def fill(client):
    """Something of every sort that a database holds. Returns the study."""
    study = upload_study(client, n_features=96, n_samples=24)
    network = client.submit(study.spec(name="network", labels={"lims": "A-1"})).wait()
    client.submit(study.spec("causal_wgcna", phenotype="weight", modules=network.id, resamples=50)).wait()
    client.submit(kind="preprocess", matrix=study.matrix, steps=[{"step": "quantile_normalize"}]).wait()
    client.submit(kind="differential", matrix=study.matrix, samples=study.samples, phenotype="sex").wait()
    flat = client.upload(study.frame * 0 + 8.5, "matrix", scale="log")
    assert client.submit(study.spec(matrix=flat.id)).refresh(wait=60).status == "failed"
    for kind, body in [
        ("gene_sets", b"first\tsimulated\tg3\tg6\tg9\nsecond\tsimulated\tg4\tg7\n"),
        ("annotation", b"gene,symbol\ng3,Abc1\ng4,Abc2\n"),
        ("matrix", b"no table"),
    ]:
        client.http.post(f"/v1/datasets?kind={kind}&wait=60", content=body).raise_for_status()
    client.http.post("/v1/projects", json={"name": "lab", "max_running_jobs": 2}).raise_for_status()
    client.http.post("/v1/projects/lab/keys", json={"name": "lims", "role": "read"}).raise_for_status()
    return study


def paths(client):
    yield from ("/v1/projects/lab", "/v1/projects/lab/keys")
    for dataset in client.datasets():
        yield f"/v1/datasets/{dataset.id}"
        if dataset.status == "ready":
            yield f"/v1/datasets/{dataset.id}/content?format=csv"
    for job in client.jobs():
        yield f"/v1/jobs/{job.id}"
        yield from (f"/v1/jobs/{job.id}/tables/{name}?format=csv" for name in job.tables)


def answer(client, path):
    """A record, or the checksum of a table."""
    response = client.http.get(path).raise_for_status()
    return hashlib.sha256(response.content).hexdigest() if path.endswith("csv") else response.json()


def main():
    target = Path(__file__).parent / version("coweave")
    if target.exists():
        sys.exit(f"{target} exists. Delete it only if this version has not been released.")
    with (
        tempfile.TemporaryDirectory() as folder,
        run_service(Path(folder), {"COWEAVE_API_KEY": KEY}) as service,
    ):
        client = service.client
        study = fill(client)
        with worker_paused(service):
            client.submit(study.spec()).cancel()
            answers = {path: answer(client, path) for path in paths(client)}
            job, upload = client.submit(study.spec()), client.upload(study.traits, "samples", wait=False)
            coweave({}, "backup", target, "--data-dir", folder)
    record = {"answers": answers, "queued_job": job.id, "unread_upload": upload.id}
    (target / ANSWERS).write_text(json.dumps(record, indent=1) + "\n")


if __name__ == "__main__":
    main()
