"""Running the gateway in this process, for `coweave serve` and `coweave api`."""

import socket
from collections.abc import Callable

import typer
import uvicorn

from coweave_cli.messages import stop
from coweave_store.settings import Settings

#: How long calls in progress get to finish after a signal.
GRACE_SECONDS = 5


def listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family, backlog=2048)
    except OSError as error:
        stop(f"Cannot listen on {host}, port {port}: {error.strerror}. Choose another with --port.")
    # Connections inherit this. Without it, each answer on a kept connection waits 40 ms for an ACK.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def url_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def run_gateway(
    settings: Settings,
    listener: socket.socket,
    *,
    grace_seconds: int = GRACE_SECONDS,
    must_close: Callable[[], bool] = lambda: False,
    on_closing: Callable[[], None] = lambda: None,
) -> None:
    """Serve until a signal comes. Waits and event streams then end at once, and other calls may finish."""
    # Imported only now, so that the gateway and the embedded worker load their code side by side.
    from coweave_service.app import build_app

    app = build_app(settings)

    class Server(uvicorn.Server):
        async def on_tick(self, counter: int) -> bool:
            app.state.closing = await super().on_tick(counter) or must_close()
            if app.state.closing:
                on_closing()
            return app.state.closing

    typer.echo(f"Coweave is listening on {url_of(listener)}")
    config = uvicorn.Config(
        app,
        log_config=None,
        access_log=False,
        timeout_keep_alive=75,
        timeout_graceful_shutdown=grace_seconds,
    )
    Server(config).run([listener])
