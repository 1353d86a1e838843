"""Starting and stopping a real `coweave serve`, for the demo, the tests and the benchmarks."""

import os
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from coweave_client import Client

COMMAND = (sys.executable, "-P", "-m", "coweave_cli")
#: The first start after an install compiles the numerical code.
_START_SECONDS = 600


@dataclass(frozen=True)
class Service:
    process: subprocess.Popen[bytes]
    client: Client
    data_dir: Path
    log: Path


class LaunchError(RuntimeError):
    """The service did not become ready."""


@contextmanager
def launch(
    data_dir: Path, *, environment: Mapping[str, str] | None = None, command: Sequence[str] = COMMAND
) -> Iterator[Service]:
    """A ready service on a free port. It stops when the block ends, or when this process does."""
    data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
    log = data_dir / "serve.log"
    # The caller's own key and servers are for some other service.
    unset = {f"COWEAVE_{name}": "" for name in ("API_KEY", "DATABASE_URL", "BROKER_URL", "STORAGE_URL")}
    variables = {**os.environ, **unset, **(environment or {})}
    arguments = [*command, "serve", "--data-dir", str(data_dir), "--port", "0", "--stop-with-stdin"]
    pipe = subprocess.PIPE
    with (
        log.open("ab") as errors,
        subprocess.Popen(arguments, 0, None, pipe, pipe, errors, env=variables) as process,
    ):
        try:
            # The service prints one line, once it is listening.
            if not (process.stdout and process.stdout.readline()):
                raise LaunchError(f"The service did not start:\n{log.read_text()[-4000:]}")
            with Client(data_dir=data_dir, key=variables["COWEAVE_API_KEY"] or None) as client:
                deadline = time.monotonic() + _START_SECONDS
                while not client.is_ready():
                    if process.poll() is not None or time.monotonic() > deadline:
                        raise LaunchError(f"The service did not become ready:\n{log.read_text()[-4000:]}")
                    time.sleep(0.05)
                yield Service(process, client, data_dir, log)
        finally:
            end_process(process, 30)


def end_process(process: subprocess.Popen[bytes], grace_seconds: float) -> None:
    process.terminate()
    try:
        process.wait(grace_seconds)
    except subprocess.TimeoutExpired:
        process.kill()
        process.wait()
