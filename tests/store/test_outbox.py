"""From the end of a job to its receiver, on listeners of the test's own."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from sqlalchemy import update

from coweave_store import outbox, tasks
from coweave_store.models import Job, Webhook
from coweave_worker.courier import Courier
from tests.serving import eventually
from tests.store.queueing import column, do, enqueue, succeed
from tests.worker.receiver import receiver


@pytest.fixture
def courier(store):
    quick = {"webhook_hosts": ("127.0.0.1",), "webhook_retry_seconds": 0.01, "webhook_timeout_seconds": 300}
    store.settings = store.settings.model_copy(update=quick)
    return Courier(store)


def ended_job(store, url, **spec):
    job = enqueue(store, webhook_url=url, **spec)
    succeed(store, do(store, tasks.claim, job, 30))
    return job


def state(store, job):
    with store.database.read() as session:
        return session.get(Job, job).webhook


def deliver_until(courier, condition):
    eventually(lambda: courier.start_due() or condition())


def test_the_row_is_written_with_the_ending_or_not_at_all(store):
    succeed(store, do(store, tasks.claim, enqueue(store), 30))
    job = enqueue(store, webhook_url="https://lims.test", labels={"order": "7"})
    claim = do(store, tasks.claim, job, 30)
    with pytest.raises(ZeroDivisionError):
        do(store, lambda session: [tasks.finish(session, claim).move("succeeded"), session.flush(), 1 / 0])
    do(store, tasks.abandon, claim, 2)
    assert column(store, Webhook) == [] and state(store, job) is None
    do(store, tasks.abandon, do(store, tasks.claim, job, 30), 2)
    (row,) = column(store, Webhook)
    assert row.payload["type"] == "job.failed" and row.payload["data"]["error"]["code"] == "interrupted"
    assert (row.payload["data"]["id"], row.payload["data"]["labels"]) == (job, {"order": "7"})
    assert state(store, job) == {"id": row.id, "status": "pending", "attempts": 0}


@pytest.mark.parametrize(("last", "status"), [(200, "delivered"), (410, "failed")])
def test_tries_keep_their_id_and_body_until_one_is_taken_or_gone(store, courier, last, status):
    with receiver(500, lambda handler: None, 404, last) as server:
        job = ended_job(store, server.url)
        deliver_until(courier, lambda: not column(store, Webhook))
    shown = state(store, job)
    assert (shown["status"], shown["attempts"], shown["http_status"]) == (status, 4, last)
    assert [(got.headers["webhook-id"], got.body) for got in server.received] == [
        (shown["id"], server.received[0].body)
    ] * 4


def test_a_receiver_can_ask_for_a_pause(store, courier):
    with receiver(lambda handler: handler.answer(429, retry_after="3000")) as server:
        job = ended_job(store, server.url)
        deliver_until(courier, lambda: state(store, job)["attempts"])
    shown = state(store, job)
    assert shown["status"] == "pending" and "429" in shown["error"]
    assert shown["next_attempt_at"] > shown["last_attempt_at"] and do(store, outbox.due) == []


def test_the_tries_come_to_an_end(store, courier):
    with receiver(500) as server:
        job = ended_job(store, server.url)
        do(store, lambda session: session.execute(update(Webhook).values(attempts=outbox.MAX_ATTEMPTS - 1)))
        deliver_until(courier, lambda: not column(store, Webhook))
    assert state(store, job)["status"] == "failed"


def test_pauses_double_and_span_days():
    pauses = [outbox.pause_after(attempt, 5) for attempt in range(1, outbox.MAX_ATTEMPTS)]
    assert 5 <= pauses[0] <= 6 and 10 <= pauses[1] <= 12 and 2.5 < sum(pauses) / 86_400 < 3.5


def test_a_try_whose_worker_died_is_made_again_even_if_the_job_is_gone(store, courier):
    with receiver() as server:
        job = ended_job(store, server.url)
        assert do(store, outbox.start, state(store, job)["id"], -1) == 1
        do(store, lambda session: session.delete(session.get(Job, job)))
        deliver_until(courier, lambda: not column(store, Webhook))
    assert [json.loads(got.body)["data"]["id"] for got in server.received] == [job]


def test_workers_share_the_outbox_without_repeats(store, courier):
    with receiver() as server, ThreadPoolExecutor(3) as pool:
        jobs = [ended_job(store, server.url) for _ in range(10)]
        list(pool.map(lambda _: deliver_until(Courier(store), lambda: not column(store, Webhook)), range(3)))
    assert sorted(json.loads(got.body)["data"]["id"] for got in server.received) == jobs


def test_a_stalled_receiver_with_a_backlog_delays_no_other(store, courier):
    with receiver(*[lambda handler: handler.server.closing.wait()] * 20) as slow, receiver() as prompt:
        for number in range(20):
            ended_job(store, f"{slow.url}/{number}")
        job = ended_job(store, prompt.url)
        deliver_until(courier, lambda: state(store, job)["status"] == "delivered")
        assert len(slow.received) <= 4
    eventually(lambda: not courier._under_way)
