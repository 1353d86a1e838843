"""Computing in a child process that can be killed at any moment.

Children are forked from a server that has imported the numerical code and does nothing else. So a child
starts in milliseconds, inherits no connection or thread, and leaves no memory behind.
"""

import multiprocessing
import os
import signal
import threading
import time
from contextlib import suppress
from multiprocessing import forkserver
from multiprocessing.connection import Connection, wait
from pathlib import Path
from types import TracebackType
from typing import Self

import psutil

from coweave_worker.line import Line
from coweave_worker.orders import (
    OUT_OF_MEMORY,
    Failure,
    Order,
    Progress,
    ShardRequest,
    Success,
    internal_error,
)

_CONTEXT = multiprocessing.get_context("forkserver")
# Starting one process polls all the others, and two threads that poll one process lose its exit code.
_PROCESSES = threading.Lock()
_ORPHANED = 255
#: Finding a child's own children reads the whole process table.
_CENSUS_SECONDS = 0.5


def start_fork_server() -> None:
    """Begin loading the numerical code, without waiting for it."""
    _CONTEXT.set_forkserver_preload(["coweave_worker.preload"])
    forkserver.ensure_running()


def await_fork_server() -> str:
    """Return the worker's build, once children can start. The first time ever, that includes compiling."""
    with Child(None) as child:
        if not isinstance(answer := child.receive(None), Success):
            raise ChildProcessError("The numerical code cannot run")
    return answer.provenance["build"]


class Child:
    """A process that carries out one order, and is gone when the `with` block ends."""

    def __init__(self, order: Order | None, *, background: bool = False) -> None:
        self._pipe, their_end = _CONTEXT.Pipe()
        self._process = _CONTEXT.Process(target=_child_main, args=(order, their_end, background))
        with their_end, _PROCESSES:
            self._process.start()
        assert self._process.pid
        self._pid = self._process.pid
        self._offspring: list[psutil.Process] = []
        self._counted_at = time.monotonic()
        # Unlike the process object, this may be used by any thread at any time.
        self._handle: psutil.Process | None = None
        with suppress(psutil.NoSuchProcess):
            self._handle = psutil.Process(self._pid)
        self._killed = False

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        self.kill()
        self._exit_code()
        with _PROCESSES:
            self._process.close()
        self._pipe.close()

    def kill(self) -> None:
        """Also ends the processes that it started."""
        self._killed = True
        with suppress(psutil.NoSuchProcess):
            if self._handle:
                self._handle.kill()
        # No new process can be given the id of a group that still has a member.
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._pid, signal.SIGKILL)

    def memory_bytes(self) -> int:
        """What it and its offspring hold that the kernel cannot drop, as it can the pages of files."""
        total = 0
        with suppress(psutil.NoSuchProcess):
            if self._handle and time.monotonic() - self._counted_at > _CENSUS_SECONDS:
                self._offspring, self._counted_at = self._handle.children(recursive=True), time.monotonic()
        for process in filter(None, [self._handle, *self._offspring]):
            with suppress(psutil.NoSuchProcess):
                memory = process.memory_info()
                total += memory.rss - getattr(memory, "shared", 0)
        return total

    def reply(self, answer: object) -> None:
        with suppress(OSError):  # `receive` tells that it has gone
            self._pipe.send(answer)

    def receive(self, timeout: float | None) -> Progress | ShardRequest | Success | Failure | None:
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
        time.sleep(0 if self._killed else 0.5)
        return OUT_OF_MEMORY if code == -signal.SIGKILL else internal_error(f"exit status {code}")

    def _exit_code(self) -> int | None:
        wait([self._process.sentinel])
        with _PROCESSES:
            return self._process.exitcode


def _child_main(order: Order | None, pipe: Connection, background: bool) -> None:
    from coweave_worker.compute import build, carry_out

    os.setpgid(0, 0)
    threading.Thread(target=_exit_with_worker, daemon=True).start()
    if background:
        os.nice(5)  # leaves the gateway, uploads and small jobs responsive on busy cores
    with suppress(OSError):  # should the kernel have to kill, better a job than the worker or a database
        Path("/proc/self/oom_score_adj").write_text("500")
    pipe.send(carry_out(order, Line(pipe)) if order else Success(None, {}, provenance={"build": build()}))


def _exit_with_worker() -> None:
    if worker := multiprocessing.parent_process():
        worker.join()
        os.killpg(0, signal.SIGKILL)
