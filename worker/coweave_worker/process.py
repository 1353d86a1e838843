"""The worker as a process."""

import os
import signal
import sys
import threading
from collections.abc import Callable
from contextlib import suppress

import psutil

from coweave_store.logs import configure_logging
from coweave_worker.children import await_fork_server, start_fork_server


def terminate_when_stdin_closes() -> None:
    """Tie this process to the one that holds its standard input, however that one ends."""

    def watch() -> None:
        while os.read(sys.stdin.fileno(), 4096):
            pass
        os.kill(os.getpid(), signal.SIGTERM)

    threading.Thread(target=watch, daemon=True).start()


def on_stop_signal(handler: Callable[[], object]) -> None:
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: handler())


def main() -> None:
    """Work on the store that the environment names, until a signal comes."""
    configure_logging()
    on_stop_signal(sys.exit)
    if "--stop-with-stdin" in sys.argv:
        terminate_when_stdin_closes()
    try:
        start_fork_server()
        # Imported only now, so that the two processes load their code side by side.
        from coweave_store.settings import Settings
        from coweave_store.store import Store
        from coweave_worker.worker import Worker

        stopping = threading.Event()
        store = Store(Settings())
        worker = Worker(store, stopping, build=await_fork_server())
        # Setting an event inside a signal handler can deadlock with the wait that it interrupts.
        on_stop_signal(lambda: threading.Thread(target=stopping.set).start())
        worker.run()
    finally:
        on_stop_signal(lambda: None)
        # A fork server that is still compiling would notice our exit only afterwards.
        for process in psutil.Process().children():
            with suppress(psutil.Error):
                if "forkserver" in process.cmdline()[-1]:
                    process.kill()
