"""One mediation job on one worker and on two, each with one thread. Needs the servers of the tests."""

import tempfile
from pathlib import Path

import psutil

from coweave_store.models import Heartbeat
from tests.deployments import Node, run_service
from tests.servers import Servers
from tests.serving import eventually, simulate
from tests.store.queueing import column

SETTINGS = {"COWEAVE_JOB_SLOTS": "1", "OPENBLAS_NUM_THREADS": "1"}
FEATURES, SAMPLES, RESAMPLES, REPEATS = 3000, 200, 2000, 2


def processor_seconds(node):
    """Of a worker, and of the children that have ended."""
    worker = psutil.Process(node.process.pid)
    return sum(sum(process.cpu_times()[:4]) for process in (worker, *worker.children()))


def measure(client, spec, workers):
    before = [processor_seconds(node) for node in workers]
    jobs = [client.submit(spec).wait() for _ in range(REPEATS)]
    used = [round((processor_seconds(n) - b) / REPEATS, 1) for n, b in zip(workers, before, strict=True)]
    seconds = min(job.timings["mediation"] for job in jobs)
    whole = min(sum(job.timings.values()) for job in jobs)
    print(f"Mediation {seconds:.1f} s, all stages {whole:.1f} s, CPU seconds by worker {used}", flush=True)
    return seconds, jobs[0].table("mediation")


def main():
    frame, traits = simulate(FEATURES, SAMPLES)
    traits["sick"] = (frame.mean() > frame.mean().median()).map({True: "yes", False: "no"}).to_numpy()
    with Servers() as servers, tempfile.TemporaryDirectory() as folder:
        variables = servers.new_settings() | SETTINGS
        with run_service(Path(folder), variables) as service:
            client = service.client
            inputs = {
                "matrix": client.upload(frame, "matrix").id,
                "samples": client.upload(traits, "samples").id,
            }
            spec = {"kind": "causal_wgcna", "phenotype": "sick", "resamples": RESAMPLES, **inputs}
            spec["network"] = {"power": 6}
            alone, expected = measure(client, spec, service.workers)
            second = Node("worker", Path(folder, "second"), variables, service.log)
            try:
                eventually(lambda: len(column(service.store, Heartbeat.worker)) == 2)
                shared, table = measure(client, spec, [*service.workers, second])
            finally:
                second.stop()
    print(
        f"{len(table):,} mediators, {alone / shared:.2f} times as fast, same table: {table.equals(expected)}"
    )


if __name__ == "__main__":
    main()
