"""Connections to Redis: one that stays open and delivers nothing, and one to the wrong server."""

import contextlib
import select
import socket
import subprocess
import sys
import threading

import pytest
from kombu.exceptions import OperationalError
from redis import RedisError

from coweave_store.broker import WORK, Broker
from tests.servers import Redis, free_port
from tests.serving import PATIENCE

CONSUMER = """
import sys
from coweave_store.broker import WORK, Broker
from coweave_store.consumer import WatchfulConsumer

WatchfulConsumer.silence_seconds = 2
broker = Broker(sys.argv[1])
broker.celery.set_default()

@broker.celery.task(name=WORK, shared=False)
def work(name):
    print(name, flush=True)

broker.consume(threads=1)
"""


class Relay:
    """Passes connections on to a port. Those that are open can be made to swallow all, as a firewall may."""

    def __init__(self, port):
        self.listener, self.sockets, self.deaf = socket.create_server(("127.0.0.1", 0)), [], set()
        threading.Thread(target=self._accept, args=[port], daemon=True).start()

    def _accept(self, port):
        with contextlib.suppress(OSError):
            while True:
                pair = self.listener.accept()[0], socket.create_connection(("127.0.0.1", port))
                self.sockets += pair
                for ends in (pair, pair[::-1]):
                    threading.Thread(target=self._pump, args=ends, daemon=True).start()

    def _pump(self, source, target):
        with contextlib.suppress(OSError):
            while data := source.recv(65536):
                if source not in self.deaf:
                    target.sendall(data)

    def close(self):
        for each in (self.listener, *self.sockets):
            with contextlib.suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)
            each.close()


def is_heard(word, broker, consumer):
    """Repeat a word until the consumer prints it, or ends."""
    while consumer.poll() is None:
        broker.publish(WORK, word)
        ready = select.select([consumer.stdout], [], [], 0.2)[0]
        if ready and word.encode() in consumer.stdout.read1():
            return True
    return False


def test_a_consumer_that_hears_nothing_reconnects(servers):
    url = servers.new_settings()["COWEAVE_BROKER_URL"]
    broker = Broker(url)
    with contextlib.closing(Relay(servers.broker.port)) as relay, contextlib.closing(broker.celery):
        relayed = url.replace(f":{servers.broker.port}/", f":{relay.listener.getsockname()[1]}/")
        with subprocess.Popen([sys.executable, "-c", CONSUMER, relayed], stdout=subprocess.PIPE) as consumer:
            (limit := threading.Timer(PATIENCE, consumer.kill)).start()
            try:
                assert is_heard("before", broker, consumer)
                relay.deaf.update(relay.sockets)
                assert is_heard("after", broker, consumer)
            finally:
                limit.cancel()
                consumer.kill()


def test_tls_takes_only_a_certificate_that_can_be_checked(servers, tmp_path):
    port, certificate = free_port(), tmp_path / "cert.pem"
    request = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*request.split(), "-keyout", certificate, "-out", certificate], check=True)

    class WithTls(Redis):
        def command(self):
            tls = f"--tls-port {port} --tls-auth-clients no".split()
            return [*super().command(), *tls, "--tls-cert-file", certificate, "--tls-key-file", certificate]

    server, url = WithTls(tmp_path / "redis", "secret"), f"rediss://:secret@127.0.0.1:{port}/0"
    server.start()
    try:
        server.wait()
        Broker(f"{url}?ssl_ca_certs={certificate}").check()
        with pytest.raises((OperationalError, RedisError), match="CERTIFICATE_VERIFY_FAILED"):
            Broker(url).check()
    finally:
        server.kill()
