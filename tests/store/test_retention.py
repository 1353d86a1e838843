from datetime import timedelta

from coweave_store import retention, tasks
from coweave_store.models import DEFAULT_PROJECT, AuditEntry, Dataset, Heartbeat, Job, JobEvent, new_id, now
from coweave_store.settings import Settings
from coweave_worker.upkeep import Housekeeper
from tests.store.queueing import column, do, enqueue, succeed


def stored(store, model, days, **fields):
    """A finished job or data set of that age, with a file."""
    name, then = new_id(model.id_prefix), now() - timedelta(days)
    store.objects.put(f"outputs/{name}/main/file", b"bytes")
    if model is Job:
        own = {"status": "succeeded", "finished_at": then, "progress": 1, "spec": {}, "provenance": {}}
    else:
        own = {"status": "ready", "size_bytes": 5, "sha256": ""}
    place = {"id": name, "project_id": DEFAULT_PROJECT, "location": f"outputs/{name}/main"}
    record = model(kind="any", **{"created_at": then} | place | own | fields)
    do(store, lambda session: session.add(record))
    return name


def left(store):
    """The records that are left, which must be just those that have a file."""
    records = {record for record in column(store, Job) + column(store, Dataset) if record.location}
    assert {key.split("/")[1] for key in store.objects.sizes("outputs")} == {r.id for r in records}
    return {record.id for record in records}


def test_nothing_expires_by_default(store):
    assert Settings().retention_days is None
    old = {stored(store, Job, 9000), stored(store, Dataset, 9000)}
    Housekeeper(store).tidy()
    assert left(store) == old


def test_old_records_go_with_their_bytes_unless_they_are_shared_or_in_use(store):
    store.settings = store.settings.model_copy(update={"retention_days": 30})
    old = {stored(store, Job, 31), stored(store, Dataset, 31)}
    used = {stored(store, Job, 31), stored(store, Dataset, 31)}
    ended_lately = stored(store, Job, 29, created_at=now() - timedelta(40))
    kept = {ended_lately, stored(store, Dataset, 29), stored(store, Dataset, 31, shared=True)}
    claim = do(store, tasks.claim, enqueue(store, inputs=dict.fromkeys(used, "")), 30)
    housekeeper = Housekeeper(store)
    housekeeper.tidy()
    assert left(store) == used | kept
    assert set(column(store, AuditEntry.target)) == old
    succeed(store, claim)
    housekeeper.tidy()
    assert left(store) == kept


def test_pruning_keeps_a_jobs_last_event_and_recent_workers(store):
    old, recent = enqueue(store), enqueue(store)
    for job in (old, recent):
        succeed(store, do(store, tasks.claim, job, 30))
    with store.database.write() as session:
        session.get(Job, old).finished_at -= timedelta(8)
        session.add_all(Heartbeat(worker=str(days), seen_at=now() - timedelta(days)) for days in (0, 2))
    do(store, retention.prune)
    assert [event.status for event in column(store, JobEvent) if event.job_id == old] == ["succeeded"]
    assert column(store, JobEvent.job_id).count(recent) == 3
    assert column(store, Heartbeat.worker) == ["0"]
