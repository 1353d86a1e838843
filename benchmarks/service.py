"""What the service adds to the computation: `python -m benchmarks.service`. There is no peer to compare."""

import asyncio
import statistics
import tempfile
import time
from pathlib import Path

import httpx2
import numpy as np
import psutil
from rich.console import Console
from rich.table import Table

from coweave_cli.launch import launch
from tests.serving import fork_server_of, is_gone, simulate, upload_study

CLIENTS, CALLS = 50, 30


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


def measure(folder):
    simulate(5000, 128)[0].to_csv(folder / "matrix.csv")
    started = time.perf_counter()
    with launch(folder / "service") as service:
        yield "Start, until ready", time.perf_counter() - started, None
        client = service.client
        small, large = upload_study(client), upload_study(client, n_features=15_000, n_samples=100)
        yield "Trivial job, idle", trivial_job(client, small), 1
        yield "Added to a 5,000 x 128 network", added_to_a_network(client, folder / "matrix.csv"), 1

        busy = [client.submit(large.spec()) for _ in range(4 * psutil.cpu_count())]
        yield "Trivial job, all cores busy", trivial_job(client, small), 1
        calls = asyncio.run(status_calls(client, busy[-1]))
        yield f"Status call, {CLIENTS} clients, all cores busy: median", np.median(calls), None
        yield "The same: 99th percentile", np.quantile(calls, 0.99), 0.1
        unfinished = [job for job in reversed(busy) if not job.refresh().finished]
        yield "Cancel, until the processes are gone", timed(lambda: cancel(service, unfinished))[0], 2


def main():
    table = Table("Measure", "Seconds", "Target", title="Service")
    with tempfile.TemporaryDirectory() as folder:
        for name, seconds, target in measure(Path(folder)):
            verdict = "" if target is None else f"{target:g} s {'met' if seconds <= target else 'MISSED'}"
            table.add_row(name, f"{seconds:.3f}", verdict)
    Console(width=140).print(table)


if __name__ == "__main__":
    main()
