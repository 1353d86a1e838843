"""Jobs under fire: `python -m tests.facility.fault_run [JOBS [ROUNDS [SEED]]]`.

Two gateways and two workers take jobs while each part of the facility is killed and started again. Every
accepted job must end once, with the tables and summary of an undisturbed run, and its webhook must arrive.
"""

import contextlib
import itertools
import json
import random
import sys
import tempfile
import time
from collections import Counter, defaultdict
from concurrent.futures import Future, ThreadPoolExecutor
from datetime import UTC, datetime
from pathlib import Path

import httpx2
from sqlalchemy import func, select
from standardwebhooks import Webhook

from coweave_store.models import DEFAULT_PROJECT, Job, JobEvent, Project, Task
from tests.deployments import run_service
from tests.servers import Servers
from tests.serving import eventually, upload_study
from tests.worker.receiver import receiver

PARTS = ("worker", "gateway", "broker", "database", "store")
LEASE_SECONDS = 5
#: How long a part stays dead. For the two that hold state, that is longer than a lease.
OUTAGE_SECONDS = {"broker": 2, "database": 7, "store": 7}
_PATIENCE = 300


class Lims:
    """A caller that repeats each call, on one gateway after another, as the API's manual tells it to."""

    def __init__(self, service):
        self.http, self.urls = service.client.http, [node.url for node in service.gateways]
        self.answers = Counter()

    def call(self, method, path, name=None, **options):
        headers = {"Idempotency-Key": name} if name else {}
        deadline = time.monotonic() + _PATIENCE
        urls = itertools.cycle(random.sample(self.urls, len(self.urls)))
        while True:
            assert time.monotonic() < deadline, f"{method} {path} was never answered"
            try:
                response = self.http.request(method, next(urls) + path, headers=headers, **options)
            except httpx2.TransportError:
                self.answers["no answer"] += 1
            else:
                self.answers[response.status_code] += 1
                if response.is_success:
                    return response
                assert response.status_code in (409, 503) and "retry-after" in response.headers, response.text
            time.sleep(0.5)

    def result(self, job_id):
        deadline = time.monotonic() + _PATIENCE
        while (job := self.call("GET", f"/v1/jobs/{job_id}?wait=30").json())["finished_at"] is None:
            assert time.monotonic() < deadline, f"{job_id} never ended"
        assert job["status"] == "succeeded", job["error"]
        tables = {name: self.call("GET", f"/v1/jobs/{job_id}/tables/{name}").text for name in job["tables"]}
        return job["summary"], tables


def recipes(study, count):
    """Specs that each give another result."""
    for number in range(count):
        causal = {"kind": "causal_wgcna", "phenotype": "weight", "resamples": 200} if number % 2 else {}
        yield study.spec(**causal, seed=number, network={"power": 4 + number // 2})


def strike(part, service, servers, rng):
    if part == "worker":
        with service.store.database.read() as session:
            holders = " ".join(filter(None, session.scalars(select(Task.worker))))
        busy = [node for node in service.workers if f":{node.process.pid}:" in holders]
        rng.choice(busy or service.workers).restart()
    elif part == "gateway":
        rng.choice(service.gateways).restart()
    else:
        with getattr(servers, part).down():
            time.sleep(OUTAGE_SECONDS[part])


def replace_ended(service):
    """Stands in for a supervisor: a node that starts during an outage refuses to run."""
    for node in (*service.gateways, *service.workers):
        if (status := node.process.poll()) is not None:
            assert status == 1, f"a {node.role} ended with status {status}"
            node.restart()
            yield node.role


def count_jobs(service, *statuses):
    with service.store.database.read() as session:
        return session.scalar(select(func.count()).where(Job.status.in_(statuses)))


def fault_run(servers, folder, n_jobs, rounds, seed=0):
    """Raises `AssertionError` on any breach, and otherwise returns what happened."""
    rng = random.Random(seed)
    faults = [part for _ in range(rounds) for part in rng.sample(PARTS, len(PARTS))]
    with contextlib.ExitStack() as stack:
        listener = stack.enter_context(receiver())
        variables = servers.new_settings() | {
            "COWEAVE_LEASE_SECONDS": str(LEASE_SECONDS),
            "COWEAVE_WEBHOOK_HOSTS": f"127.0.0.1:{listener.server_port}",
            "COWEAVE_WEBHOOK_NETWORKS": "127.0.0.1/32",
            "OPENBLAS_NUM_THREADS": "1",
        }
        service = stack.enter_context(run_service(folder, variables, gateways=2, workers=2))
        lims, study = Lims(service), upload_study(service.client, n_features=300)
        specs, matrix = list(recipes(study, max(2, n_jobs // 10))), study.frame.to_csv()
        expected = [lims.result(job.id) for job in list(map(service.client.submit, specs))]
        assert all(a != b for a, b in itertools.combinations(expected, 2))

        def submit(number):
            spec = specs[number % len(specs)] | {"webhook_url": f"{listener.url}/{number}"}
            if number % 3 == 0:
                upload = lims.call("POST", "/v1/datasets?kind=matrix", f"upload-{number}", content=matrix)
                spec["matrix"] = upload.json()["id"]
            return lims.call("POST", "/v1/jobs", f"job-{number}", json=spec).json()["id"]

        started = struck_at = time.monotonic()
        submissions, in_flight, refused = [], [], []

        def is_busy_or_done():
            refused.extend(replace_ended(service))
            for submission in filter(Future.done, submissions):
                submission.result()  # raises if a call got a wrong answer
            ended = count_jobs(service, "succeeded", "failed")
            # Blows may overlap, but the facility gets no further behind than about one batch.
            left = len(specs) + len(submissions) - ended
            return not left or (left <= 1.5 * n_jobs / len(faults) and count_jobs(service, "running"))

        pool = stack.enter_context(ThreadPoolExecutor(n_jobs))
        for step, part in enumerate(faults):
            numbers = range(n_jobs * step // len(faults), n_jobs * (step + 1) // len(faults))
            half = (len(numbers) + 1) // 2
            # Half of each batch is at work when the blow falls, and half is being sent.
            submissions += [pool.submit(submit, number) for number in numbers[:half]]
            while not is_busy_or_done():
                assert time.monotonic() - struck_at < _PATIENCE, "the facility did not recover"
                time.sleep(0.05)
            submissions += [pool.submit(submit, number) for number in numbers[half:]]
            time.sleep(rng.uniform(0, 0.15))
            in_flight.append(count_jobs(service, "queued", "running"))
            strike(part, service, servers, rng)
            struck_at = time.monotonic()
        refused.extend(replace_ended(service))
        ids = [submission.result() for submission in submissions]
        for number, job_id in enumerate(ids):
            assert lims.result(job_id) == expected[number % len(specs)], f"{job_id} has another result"
        attempts = check_endings(service, ids, len(specs))
        n_webhooks = check_webhooks(service, ids, listener.received)
        return {
            "jobs": len(ids),
            "seconds": round(time.monotonic() - started),
            "kills": dict(Counter(faults)),
            "unfinished jobs at each kill": in_flight,
            "starts refused during an outage": len(refused),
            "jobs by attempts": dict(sorted(attempts.items())),
            "webhooks received": n_webhooks,
            "answers": dict(lims.answers),
        }


def check_endings(service, ids, n_others):
    with service.store.database.read() as session:
        attempts = dict(session.execute(select(Job.id, Job.attempts)).all())
        ended = JobEvent.status.not_in(("queued", "running"))
        endings = Counter(session.scalars(select(JobEvent.job_id).where(ended)))
    assert len(attempts) == len(set(ids)) + n_others == len(ids) + n_others, "a repeated call made two jobs"
    assert endings == dict.fromkeys(attempts, 1), "a job did not end exactly once"
    return Counter(attempts[job_id] for job_id in ids)


def check_webhooks(service, ids, received):
    def whole():
        """A worker can be killed between a message's headers and its body."""
        return [
            (r.headers, r.body) for r in list(received) if len(r.body) == int(r.headers["content-length"])
        ]

    eventually(lambda: {json.loads(body)["data"]["id"] for _, body in whole()} == set(ids))
    with service.store.database.read() as session:
        verifier = Webhook(session.get(Project, DEFAULT_PROJECT).webhook_secret)
    messages = defaultdict(set)
    for headers, body in whole():
        payload = json.loads(body)
        # `verify` would refuse a message for its age, in a run that takes over five minutes.
        sent = datetime.fromtimestamp(int(headers["webhook-timestamp"]), UTC)
        assert verifier.sign(headers["webhook-id"], sent, body.decode()) in headers["webhook-signature"]
        assert payload["type"] == "job.succeeded"
        messages[payload["data"]["id"]].add(headers["webhook-id"])
    assert {len(names) for names in messages.values()} == {1}, "a job's end was announced under two ids"
    return len(whole())


def main(n_jobs=200, rounds=4, seed=0):
    with Servers() as servers, tempfile.TemporaryDirectory(prefix="coweave-faults-") as folder:
        try:
            report = fault_run(servers, Path(folder), n_jobs, rounds, seed)
        except BaseException:
            print(Path(folder, "service.log").read_text(), file=sys.stderr)
            raise
    print("Every job ended once with the undisturbed result, and every webhook arrived.")
    for name, value in report.items():
        print(f"{name}: {value}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
