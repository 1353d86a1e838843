import json
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
from sqlalchemy import select

from coweave_client import Client
from coweave_service.housekeeping import tidy
from coweave_store import idempotency, quotas
from coweave_store.errors import Refused
from coweave_store.models import IdempotencyKey, Transfer, new_id, now
from tests.deployments import coweave
from tests.service.labs import GENE_SETS, TABLE, another_gateway, new_lab
from tests.serving import PATIENCE, eventually, problem, stored_files, upload_study, worker_paused

ONCE = {"Idempotency-Key": "order 17"}


def test_keys_are_revocable_and_grant_no_more_than_their_maker_has(service, lab, anonymous):
    http, keys = lab.client.http, f"/v1/projects/{lab.id}/keys"
    problem(http.post(keys, json={"name": "a", "role": "facility_admin"}), 403, "forbidden")
    above = service.client.call("POST", keys, json={"name": "a", "role": "facility_admin"})
    problem(http.delete(f"{keys}/{above['id']}"), 403, "forbidden")
    problem(http.delete(f"{keys}/{lab.keys['admin']['id']}"), 409, "in_use")
    assert anonymous.get("/v1/me", headers=lab.headers("read")).json()["role"] == "read"
    http.delete(f"{keys}/{lab.keys['read']['id']}")
    problem(anonymous.get("/v1/me", headers=lab.headers("read")), 401)
    brief = http.post(keys, json={"name": "a", "role": "read", "expires_in_days": 1e-11}).json()
    problem(anonymous.get("/v1/me", headers={"Authorization": f"Bearer {brief['key']}"}), 401)
    assert "cwk_" not in http.get(keys).text + http.get("/v1/audit").text


def test_a_key_that_is_revoked_while_its_call_arrives_creates_nothing(http, lab, anonymous):
    keys = f"/v1/projects/{lab.id}/keys"
    leaving = http.post(keys, json={"name": "leaving", "role": "admin"}).json()

    def body():
        yield b'{"name": "late", '
        time.sleep(0.3)
        http.delete(f"{keys}/{leaving['id']}").raise_for_status()
        yield b'"role": "admin"}'

    problem(anonymous.post(keys, content=body(), headers={"Authorization": f"Bearer {leaving['key']}"}), 401)
    assert "late" not in [key["name"] for key in http.get(keys).json()["items"]]


def test_an_upload_that_was_dropped_cannot_renew_its_reservation(service, lab):
    with pytest.raises(Refused, match="stood still"), service.store.database.write() as session:
        quotas.reserve(session, lab.id, new_id("ds"), 1, 1, renewing=True)


def test_the_operator_makes_and_revokes_a_key_without_one(service, lab):
    variables = service.environment | {"COWEAVE_DATA_DIR": str(service.data_dir)}
    project = coweave(variables, "admin", "create-project", f"x{lab.id[4:]}").stdout.strip()
    assert service.client.call("GET", f"/v1/projects/{project}")["max_requests_per_minute"] == 6000
    assert lab.keys["read"]["id"] in coweave(variables, "admin", "list-keys").stdout
    key = coweave(variables, "admin", "create-key", "Ada", "--role", "read", "--project", lab.id).stdout
    with Client(service.client.url, key) as client:
        coweave(variables, "admin", "revoke-key", client.call("GET", "/v1/me")["id"])
        eventually(lambda: client.http.get("/v1/me").status_code == 401)


def test_the_audit_log_outlives_data_and_project(http, lab):
    created = lab.upload()
    path = f"/v1/datasets/{created.json()['id']}"
    lab.client.http.get(f"{path}/content")
    problem(http.delete(f"/v1/projects/{lab.id}"), 409, "in_use")
    lab.client.http.delete(path)
    assert http.delete(f"/v1/projects/{lab.id}").status_code == 204
    entries = http.get("/v1/audit", params={"project": lab.id, "actor": lab.keys["admin"]["id"]}).json()[
        "items"
    ]
    assert [entry["action"] for entry in entries] == ["dataset.delete", "dataset.download", "dataset.create"]
    assert entries[-1]["request_id"] == created.headers["x-request-id"]


def test_storage_counts_results_and_deleting_frees_it(service, lab):
    before = stored_files(service, "outputs")
    study = upload_study(lab.client)
    job = lab.client.submit(study.spec(labels={"lims": "7", "a": "b"})).wait(timeout=PATIENCE)
    assert [found.id for found in lab.client.jobs(labels={"lims": "7", "a": "b"}, kind="wgcna")] == [job.id]
    assert not list(lab.client.jobs(labels={"lims": "8", "a": "b"}))
    assert job.provenance["submitted_by"] == lab.keys["admin"]["id"]
    sizes = {key: n for key, n in service.store.objects.sizes("outputs").items() if key not in before}
    assert lab.used() == sum(sizes.values()) > job.stored_bytes > 0
    service.client.call("PATCH", f"/v1/projects/{lab.id}", json={"max_storage_bytes": lab.used()})
    problem(lab.client.http.post("/v1/jobs", json=study.spec()), 403, "quota_exceeded")
    for record in (job, *lab.client.datasets(kind="matrix"), *lab.client.datasets(kind="samples")):
        record.delete()
    assert lab.used() == 0 and not sizes.keys() & stored_files(service)


def test_the_quota_holds_while_uploads_stream_side_by_side(service):
    with new_lab(service, max_storage_bytes=2500) as lab, worker_paused(service):
        problem(lab.upload(b"x" * 2501), 403, "quota_exceeded")
        problem(lab.upload(iter([b"x" * 1000] * 9)), 403, "quota_exceeded")
        assert lab.used() == 0
        with ThreadPoolExecutor(6) as pool:
            statuses = pool.map(lambda _: lab.upload(b"x" * 1000, wait=0).status_code, range(6))
        assert sorted(statuses) == [202] * 2 + [403] * 4


def test_an_abandoned_upload_is_dropped(service, lab):
    upload = new_id("ds")
    with service.store.database.write() as session:
        quotas.reserve(session, lab.id, upload, 5, 5)
        session.get(Transfer, upload).expires_at = now() - timedelta(seconds=1)
    service.store.objects.put(f"uploads/{upload}/raw", b"12345")
    tidy(service.store)
    eventually(lambda: not stored_files(service, f"uploads/{upload}"))
    assert lab.used() == 0


def test_a_submission_and_a_deletion_never_both_win(service, lab):
    tables = [lab.upload().json()["id"] for _ in range(6)]
    with worker_paused(service), ThreadPoolExecutor(1) as pool:
        for number, table in enumerate(tables):
            using = pool.submit(lab.upload, kind="matrix", samples=table, wait=0)
            time.sleep(0.008 * number)
            deleting = lab.client.http.delete(f"/v1/datasets/{table}")
            assert (using.result().status_code, deleting.status_code) in [(202, 409), (404, 204)]


def test_the_rate_limit_is_shared_by_gateways(service, anonymous):
    with new_lab(service, max_requests_per_minute=4) as lab, another_gateway(service) as second:
        answers = [gateway.get("/v1/jobs", headers=lab.headers()) for gateway in [anonymous, second] * 3]
    assert [answer.status_code for answer in answers] == [200] * 4 + [429] * 2
    problem(answers[-1], 429, "rate_limited")
    assert 1 < int(answers[-1].headers["retry-after"]) <= 15


def test_shared_gene_sets_can_be_read_by_all_and_changed_by_none(client, lab, small_study, tmp_path):
    (tmp_path / "sets.gmt").write_bytes(GENE_SETS)
    sets = client.upload(tmp_path / "sets.gmt", "gene_sets", labels={"for": lab.id}).share()
    (seen,) = lab.client.datasets(labels={"for": lab.id})
    assert len(seen.content()) and lab.used() == 0
    problem(lab.client.http.delete(f"/v1/datasets/{sets.id}"), 403, "forbidden")
    problem(client.http.put(f"/v1/datasets/{small_study.matrix}/sharing"), 422, "wrong_kind")
    sets.share(False)
    problem(lab.client.http.get(f"/v1/datasets/{sets.id}"), 404)


def test_a_repeated_upload_or_job_is_made_once(lab, anonymous):
    problem(lab.upload(b"", ONCE), 422, "empty_file")
    with ThreadPoolExecutor(4) as pool:
        racing = list(pool.map(lambda _: lab.upload(TABLE, ONCE).status_code, range(4)))
    (made,) = lab.client.datasets(kind="samples")
    again = lab.upload(TABLE, ONCE, wait=0)
    assert set(racing) <= {202, 409}
    assert (again.json()["id"], again.headers["idempotent-replayed"]) == (made.id, "true")
    problem(lab.upload(TABLE + b"d,4\n", ONCE), 422, "idempotency_key_reused")
    assert lab.upload(TABLE, ONCE | lab.headers("write")).json()["id"] != made.id
    spec = upload_study(lab.client).spec()
    assert len({lab.client.submit(spec, idempotency_key="a").wait().id for _ in range(2)}) == 1


def test_a_key_in_flight_gives_409_and_a_secret_is_never_replayed(service, lab):
    with service.store.database.write() as session:
        idempotency.take(session, idempotency.Hold(lab.keys["admin"]["id"], "busy"))
    problem(lab.upload(TABLE, {"Idempotency-Key": "busy"}), 409, "in_flight")
    path, fields = f"/v1/projects/{lab.id}/keys", {"name": "a", "role": "read"}
    first, again = (lab.client.http.post(path, json=fields, headers=ONCE).json() for _ in range(2))
    assert first["key"] and again == first | {"key": None}
    with service.store.database.read() as session:
        assert first["key"] not in str(session.execute(select(IdempotencyKey.__table__)).all())


def test_webhooks_need_the_allowlist_and_their_secret_rotates(http, lab, small_study):
    refused = http.post("/v1/jobs", json=small_study.spec(webhook_url="http://127.0.0.1/hook"))
    assert problem(refused, 422, "webhook_not_allowed")["errors"][0]["pointer"] == "#/webhook_url"
    path = f"/v1/projects/{lab.id}/webhook-secret"
    old = lab.client.call("GET", path)
    new, again = (lab.client.call("POST", f"{path}/rotate", idempotency_key="a") for _ in range(2))
    assert old != new == again == lab.client.call("GET", path)


def test_logs_and_metrics_hold_no_key_or_data(service, lab, anonymous):
    response = lab.upload(filename="patient-smith.csv")
    lab.client.http.get(f"/v1/datasets/{response.json()['id']}")
    metrics = anonymous.get("/metrics").text
    assert 'route="/v1/datasets/{id}"' in metrics and 'coweave_queue_depth{lane="uploads"}' in metrics
    assert lab.id not in metrics and response.json()["id"] not in metrics
    log = service.log.read_text()
    line = json.loads(next(line for line in log.splitlines() if response.headers["x-request-id"] in line))
    assert (line["route"], line["status"], line["project"]) == ("/v1/datasets", 202, lab.id)
    assert "smith" not in log and lab.keys["admin"]["key"] not in log
    assert {"id", "name", "type", "organization", "version"} <= anonymous.get("/service-info").json().keys()


@pytest.mark.parametrize("path", ["/v1/jobs?stauts=failed", "/v1/me?wait=1"])
def test_an_unknown_parameter_is_refused(http, path):
    problem(http.get(path), 422, "unknown_field")
