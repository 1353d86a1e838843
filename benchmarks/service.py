"""What the service adds to the computation: `python -m benchmarks.service [embedded] [facility]`.

There is no peer to compare with. The facility's servers share this machine's cores.
"""

import asyncio
import contextlib
import hashlib
import statistics
import sys
import tempfile
import time
from pathlib import Path

import httpx2
import numpy as np
import psutil
from rich.console import Console
from rich.table import Table

from tests.deployments import DEPLOYMENTS, run_service
from tests.servers import Servers
from tests.serving import fork_server_of, is_gone, simulate, upload_study, worker_paused

CLIENTS, CALLS = 50, 30
UPLOAD_MB = 2000


def timed(function):
    started = time.perf_counter()
    value = function()
    return time.perf_counter() - started, value


def trivial_job(client, study):
    return statistics.median(timed(lambda: client.submit(study.spec()).wait())[0] for _ in range(5))


def added_to_a_network(client, path):
    """Upload to downloaded modules, less the job's own stages. Reading the file counts as added."""

    def analyse():
        job = client.submit(kind="wgcna", matrix=client.upload(path, "matrix"), network={"power": 6}).wait()
        job.table("modules")
        return sum(job.timings.values())

    return statistics.median(total - computing for total, computing in (timed(analyse) for _ in range(3)))


async def status_calls(client, job):
    """Seconds per call, for clients that each ask about twice a second."""
    url = httpx2.URL(client.url)
    key = client.http.headers["authorization"]
    request = f"GET /v1/jobs/{job.id} HTTP/1.1\r\nHost: x\r\nAuthorization: {key}\r\n\r\n"

    # Bare sockets, because an HTTP library would cost this process more CPU than the gateway uses.
    async def poll(rng):
        reader, writer = await asyncio.open_connection(url.host, url.port)
        seconds = []
        for pause in rng.uniform(0, 1, CALLS):
            await asyncio.sleep(pause)
            started = time.perf_counter()
            writer.write(request.encode())
            head = await reader.readuntil(b"\r\n\r\n")
            assert head.startswith(b"HTTP/1.1 200")
            await reader.readexactly(int(head.partition(b"content-length:")[2].split()[0]))
            seconds.append(time.perf_counter() - started)
        writer.close()
        return seconds

    return np.ravel(await asyncio.gather(*map(poll, np.random.default_rng(0).spawn(CLIENTS))))


def cancel(service, jobs):
    children = fork_server_of(service).children()
    assert children, "the jobs ended before the measurements did"
    for job in jobs:
        job.cancel()
    while not all(map(is_gone, children)):
        time.sleep(0.01)


def large_upload(service):
    """The worker is frozen meanwhile, so that this measures the gateway and the store alone."""
    gateway, digest, sizes = psutil.Process(service.process.pid), hashlib.sha256(), []
    block = np.random.default_rng(0).bytes(10**6)

    def body():
        for _ in range(UPLOAD_MB):
            sizes.append(gateway.memory_info().rss / 1e6)
            digest.update(block)
            yield block

    with worker_paused(service):
        seconds, response = timed(
            lambda: service.client.http.post("/v1/datasets?kind=matrix", content=body())
        )
        dataset = response.raise_for_status().json()
        assert dataset["sha256"] == digest.hexdigest()
        assert sum(service.store.objects.sizes(f"uploads/{dataset['id']}").values()) == UPLOAD_MB * 10**6
        service.client.dataset(dataset["id"]).delete()
    yield "2 GB upload (s)", seconds, None
    yield "Gateway's memory before it (MB)", sizes[0], None
    yield "Growth over the first tenth (MB)", max(sizes[: UPLOAD_MB // 10]) - sizes[0], None
    yield "Growth over all of it (MB)", max(sizes) - sizes[0], 100


def measure(folder, variables):
    simulate(5000, 128)[0].to_csv(folder / "matrix.csv")
    started = time.perf_counter()
    with run_service(folder / "service", variables) as service:
        yield "Start, until ready (s)", time.perf_counter() - started, None
        client = service.client
        small, large = upload_study(client), upload_study(client, n_features=15_000, n_samples=100)
        yield "Trivial job, idle (s)", trivial_job(client, small), 1
        yield "Added to a 5,000 x 128 network (s)", added_to_a_network(client, folder / "matrix.csv"), 1

        busy = [client.submit(large.spec()) for _ in range(4 * psutil.cpu_count())]
        yield "Trivial job, all cores busy (s)", trivial_job(client, small), 1
        calls = 1000 * asyncio.run(status_calls(client, busy[-1]))
        yield f"Status call, {CLIENTS} clients, all cores busy: median (ms)", np.median(calls), None
        yield "The same: 99th percentile (ms)", np.quantile(calls, 0.99), 100
        unfinished = [job for job in reversed(busy) if not job.refresh().finished]
        yield "Cancel, until the processes are gone (s)", timed(lambda: cancel(service, unfinished))[0], 2
        yield from large_upload(service)


def main(deployments):
    for deployment in deployments:
        table = Table("Measure", "Found", "Target", title=f"Service, {deployment}")
        with contextlib.ExitStack() as stack:
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            variables = stack.enter_context(Servers()).new_settings() if deployment == "facility" else {}
            for name, found, target in measure(folder, variables):
                verdict = "" if target is None else f"{target:g} {'met' if found <= target else 'MISSED'}"
                table.add_row(name, f"{found:.3g}", verdict)
        Console(width=140).print(table)


if __name__ == "__main__":
    if not set(sys.argv[1:]) <= set(DEPLOYMENTS):
        sys.exit(__doc__)
    main(sys.argv[1:] or DEPLOYMENTS)
