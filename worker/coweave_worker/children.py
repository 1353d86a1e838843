"""Computing in a child process that can be killed at any moment.

Children are forked from a server that has imported the numerical code and does nothing else. So a child
starts in milliseconds, inherits no connection or thread, and leaves no memory behind.
"""

import multiprocessing
import os
import signal
import threading
import time
from multiprocessing import forkserver
from multiprocessing.connection import Connection, wait
from types import TracebackType
from typing import Self

from coweave_worker.orders import OUT_OF_MEMORY, Failure, Order, Progress, Success, internal_error

_CONTEXT = multiprocessing.get_context("forkserver")
# Starting one process polls all the others, and two threads that poll one process lose its exit code.
_PROCESSES = threading.Lock()
_REPORT_SECONDS = 0.5
_ORPHANED = 255


def start_fork_server() -> None:
    """Begin loading the numerical code, without waiting for it."""
    _CONTEXT.set_forkserver_preload(["coweave_worker.preload"])
    forkserver.ensure_running()


def await_fork_server() -> None:
    """Return once children can start. The first time ever, that includes compiling."""
    with Child(None) as child:
        child.receive(None)


class Child:
    """A process that carries out one order, and is gone when the `with` block ends."""

    def __init__(self, order: Order | None, *, background: bool = False) -> None:
        self._pipe, their_end = _CONTEXT.Pipe(duplex=False)
        self._process = _CONTEXT.Process(target=_child_main, args=(order, their_end, background))
        with their_end, _PROCESSES:
            self._process.start()

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        self._process.kill()
        self._exit_code()
        with _PROCESSES:
            self._process.close()
        self._pipe.close()

    def receive(self, timeout: float | None) -> Progress | Success | Failure | None:
        """The child's next message, or None if there is none in time."""
        if not self._pipe.poll(timeout):
            return None
        try:
            return self._pipe.recv()
        except (EOFError, OSError):
            code = self._exit_code()
        if code == _ORPHANED:
            raise ChildProcessError("The child was lost together with the fork server")
        # If the whole service is being killed, one process at a time, this job should be tried again.
        time.sleep(0.5)
        return OUT_OF_MEMORY if code == -signal.SIGKILL else internal_error(f"exit status {code}")

    def _exit_code(self) -> int | None:
        wait([self._process.sentinel])
        with _PROCESSES:
            return self._process.exitcode


def _child_main(order: Order | None, pipe: Connection, background: bool) -> None:
    from coweave_worker.compute import carry_out

    threading.Thread(target=_exit_with_worker, daemon=True).start()
    if background:
        os.nice(5)  # leaves the gateway, uploads and small jobs responsive on busy cores
    pipe.send(order and carry_out(order, _Reporter(pipe)))


def _exit_with_worker() -> None:
    if worker := multiprocessing.parent_process():
        worker.join()
        os._exit(1)


class _Reporter:
    """Sends each new stage, and progress within a stage twice a second. Threads may share it."""

    def __init__(self, pipe: Connection) -> None:
        self._pipe = pipe
        self._lock = threading.Lock()
        self._stage = ""
        self._sent_at = 0.0

    def __call__(self, stage: str, fraction: float) -> None:
        with self._lock:
            if stage != self._stage or time.monotonic() - self._sent_at >= _REPORT_SECONDS:
                self._stage, self._sent_at = stage, time.monotonic()
                self._pipe.send(Progress(stage, float(fraction)))
