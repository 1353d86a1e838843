"""`coweave serve`: the gateway in this process, and a worker in another."""

import logging
import os
import socket
import subprocess
import sys
import threading
from pathlib import Path

import typer
import uvicorn

from coweave_cli.data_folder import open_data_folder
from coweave_cli.launch import end_process
from coweave_cli.messages import read_settings, stop
from coweave_client.connection import URL_FILE
from coweave_store.store import Store
from coweave_worker.process import configure_logging, on_stop_signal, terminate_when_stdin_closes
from coweave_worker.recovery import recover

_HOST = "127.0.0.1"
_GRACE_SECONDS = 5

log = logging.getLogger(__name__)


def serve(data_dir: Path, port: int, *, stop_with_stdin: bool) -> None:
    settings = read_settings(data_dir=data_dir.resolve())
    configure_logging()
    on_stop_signal(sys.exit)
    if stop_with_stdin:
        terminate_when_stdin_closes()
    try:
        with open_data_folder(settings) as store, _listen(port) as listener:
            supervisor = Supervisor(store)
            try:
                supervisor.start()
                _run_gateway(store, listener, supervisor)
            finally:
                on_stop_signal(lambda: None)
                (settings.data_dir / URL_FILE).unlink(missing_ok=True)
                supervisor.stop()
                supervisor.join()
    except OSError as error:
        stop(str(error))
    if supervisor.gave_up:
        stop("The worker cannot run; the log above says why.")


def _listen(port: int) -> socket.socket:
    try:
        listener = socket.create_server((_HOST, port), backlog=2048)
    except OSError as error:
        stop(f"Cannot listen on port {port}: {os.strerror(error.errno or 0)}. Choose another with --port.")
    # Connections inherit this. Without it, each answer on a kept connection waits 40 ms for an ACK.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _run_gateway(store: Store, listener: socket.socket, supervisor: "Supervisor") -> None:
    # Imported only now, so that the gateway and the worker load their code side by side.
    from coweave_service.app import build_app

    app = build_app(store.settings)

    class Server(uvicorn.Server):
        async def on_tick(self, counter: int) -> bool:
            app.state.closing = await super().on_tick(counter) or supervisor.gave_up
            if app.state.closing:
                supervisor.stop()
            return app.state.closing

    url = f"http://{_HOST}:{listener.getsockname()[1]}"
    (store.settings.data_dir / URL_FILE).write_text(f"{url}\n")
    typer.echo(f"Coweave is listening on {url}")
    config = uvicorn.Config(
        app,
        log_config=None,
        access_log=False,
        timeout_keep_alive=75,
        timeout_graceful_shutdown=_GRACE_SECONDS,
    )
    Server(config).run([listener])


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
        command = [sys.executable, "-P", "-m", "coweave_worker"]
        with subprocess.Popen(command, stdin=subprocess.PIPE, env=environment) as worker:
            while worker.poll() is None and not self._stopping.wait(0.2):
                pass
            end_process(worker, 2 * _GRACE_SECONDS)
        return worker.returncode
