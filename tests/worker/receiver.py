"""A webhook receiver on loopback."""

import contextlib
import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@dataclass
class Received:
    path: str
    headers: dict
    body: bytes


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        headers = {name.lower(): value for name, value in self.headers.items()}
        self.server.received.append(
            Received(self.path, headers, self.rfile.read(int(headers["content-length"])))
        )
        answer = self.server.answers.pop(0) if self.server.answers else 204
        with contextlib.suppress(OSError):
            if callable(answer):
                answer(self)
            else:
                self.answer(answer)

    def answer(self, status, **headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def receiver(*answers, tls=None):
    """Answers with each status, or calls each function with the handler, in turn; and then with 204."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        server.received, server.answers, server.closing = [], list(answers), threading.Event()
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.closing.set()
            server.shutdown()
