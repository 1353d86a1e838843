"""What the benchmarks share: running R beside us on the same BLAS kernel, and printing ratios."""

import json
import os
import platform
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path

import numpy  # noqa: F401  (loads the BLAS whose kernel R is given)
from rich.console import Console
from rich.table import Table
from threadpoolctl import threadpool_info


@dataclass
class Finished:
    """A process that ran: the JSON on its last line, its wall time and its peak memory."""

    output: dict
    seconds: float
    peak_gb: float


def blas():
    return next(library for library in threadpool_info() if library["user_api"] == "blas")


def run_process(command, folder, **environment):
    started = time.perf_counter()
    with subprocess.Popen(
        [str(part) for part in command], cwd=folder, env=os.environ | environment, stdout=subprocess.PIPE
    ) as process:
        printed = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"{command} failed")
    return Finished(
        json.loads(printed.splitlines()[-1]), time.perf_counter() - started, usage.ru_maxrss / 1e6
    )


def run_r(script, folder, *arguments):
    """Run a script of this folder that ends by printing a line of JSON, on our BLAS kernel and threads."""
    ours = blas()
    kernel = {"OPENBLAS_CORETYPE": ours["architecture"]} if "architecture" in ours else {}
    command = ["Rscript", Path(__file__).parent / script, *arguments]
    return run_process(command, folder, OPENBLAS_NUM_THREADS=str(ours["num_threads"]), **kernel)


def best_of(repeats, function):
    """The shortest wall time of a call, in seconds."""
    times = []
    for _ in range(repeats):
        started = time.perf_counter()
        function()
        times.append(time.perf_counter() - started)
    return min(times)


def print_ratios(title, rows):
    """Each row is (work, R's seconds, our seconds, target ratio or None, remark)."""
    ours = blas()
    machine = f"{platform.machine()}, {ours['num_threads']} threads, {ours.get('architecture')} BLAS kernel"
    table = Table("Work", "R (s)", "Coweave (s)", "Ratio", "Target", "", title=title, caption=machine)
    for work, theirs, seconds, target, remark in rows:
        ratio = theirs / seconds
        verdict = "" if target is None else f"{target:g}x {'met' if ratio >= target else 'MISSED'}"
        table.add_row(work, f"{theirs:.4g}", f"{seconds:.4g}", f"{ratio:.1f}x", verdict, remark)
    Console(width=140).print(table)
