"""`coweave serve`: the gateway in this process, and a worker in another."""

import logging
import os
import subprocess
import sys
import threading
from pathlib import Path

from coweave_cli.data_folder import open_data_folder
from coweave_cli.gateway import GRACE_SECONDS, listen, run_gateway, url_of
from coweave_cli.launch import end_process
from coweave_cli.messages import BAD_INPUT, read_settings, stop
from coweave_client.connection import URL_FILE
from coweave_store.logs import configure_logging
from coweave_store.store import Store
from coweave_worker.process import on_stop_signal, terminate_when_stdin_closes
from coweave_worker.recovery import recover

log = logging.getLogger(__name__)


def serve(data_dir: Path, port: int, *, stop_with_stdin: bool) -> None:
    settings = read_settings(data_dir=data_dir.resolve())
    if settings.is_facility:
        stop(
            "COWEAVE_DATABASE_URL names a facility. Run `coweave api` and `coweave worker` on it, or unset "
            "the three URLs to serve a data folder.",
            BAD_INPUT,
        )
    configure_logging()
    on_stop_signal(sys.exit)
    if stop_with_stdin:
        terminate_when_stdin_closes()
    try:
        with open_data_folder(settings) as store, listen("127.0.0.1", port) as listener:
            supervisor = Supervisor(store)
            try:
                supervisor.start()
                (settings.data_dir / URL_FILE).write_text(f"{url_of(listener)}\n")
                run_gateway(
                    settings, listener, must_close=lambda: supervisor.gave_up, on_closing=supervisor.stop
                )
            finally:
                on_stop_signal(lambda: None)
                (settings.data_dir / URL_FILE).unlink(missing_ok=True)
                supervisor.stop()
                supervisor.join()
    except OSError as error:
        stop(str(error))
    if supervisor.gave_up:
        stop("The worker cannot run; the log above says why.")


class Supervisor(threading.Thread):
    """Keeps one worker running. One that was killed is replaced; one that fails by itself is not."""

    def __init__(self, store: Store) -> None:
        super().__init__(name="supervisor")
        self.gave_up = False
        self._store = store
        self._stopping = threading.Event()

    def stop(self) -> None:
        self._stopping.set()

    def run(self) -> None:
        try:
            while (code := self._run_worker()) <= 0 and not self._stopping.wait(0.5):
                log.warning("The worker ended with status %s; starting another", code)
        finally:
            self.gave_up = not self._stopping.is_set()

    def _run_worker(self) -> int:
        recover(self._store)
        environment = os.environ | {
            "COWEAVE_DATA_DIR": str(self._store.settings.data_dir),
            "COWEAVE_API_KEY": "",
        }
        # -P keeps files in the current folder from being imported in place of libraries.
        command = [sys.executable, "-P", "-m", "coweave_worker", "--stop-with-stdin"]
        with subprocess.Popen(command, stdin=subprocess.PIPE, env=environment) as worker:
            while worker.poll() is None and not self._stopping.wait(0.2):
                pass
            end_process(worker, 2 * GRACE_SECONDS)
        return worker.returncode
