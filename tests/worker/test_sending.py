"""One try at a webhook. Every connection goes to a listener of the test's own, and no name is looked up."""

import datetime
import ssl
from ipaddress import ip_address

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from standardwebhooks import Webhook as Verifier
from standardwebhooks import WebhookVerificationError

from coweave_store.destinations import ForbiddenDestination, check_url
from coweave_store.models import Webhook, new_webhook_secret
from coweave_store.settings import Settings
from coweave_worker import sending
from tests.worker.receiver import receiver

SECRET = new_webhook_secret()
PAYLOAD = {"type": "job.succeeded", "data": {"name": "Müller's \N{MOUSE}"}}
ALLOWED = {"webhook_hosts": "127.0.0.1 lims.test", "webhook_networks": "127.0.0.1/32"}


@pytest.fixture(autouse=True)
def lookups(monkeypatch):
    asked = []
    monkeypatch.setattr(sending, "resolve", lambda host: asked.append(host) or [ip_address("127.0.0.1")])
    return asked


def send(url, secrets=(SECRET,), **settings):
    return sending.send(
        Webhook(id="msg_1", url=url, payload=PAYLOAD), secrets, Settings(**ALLOWED | settings)
    )


def test_the_reference_library_verifies_it_with_either_secret_of_a_rotation():
    older = new_webhook_secret()
    with receiver() as server:
        assert send(f"{server.url}/hook?lab=a%20b", [SECRET, older]).status == "delivered"
    (got,) = server.received
    assert got.path == "/hook?lab=a%20b"
    assert [Verifier(secret).verify(got.body, got.headers) for secret in (SECRET, older)] == [PAYLOAD] * 2
    for secret, body in ((new_webhook_secret(), got.body), (SECRET, got.body + b" ")):
        with pytest.raises(WebhookVerificationError):
            Verifier(secret).verify(body, got.headers)


def test_a_name_is_resolved_at_each_try_and_its_checked_address_is_used(lookups):
    with receiver() as server:
        host = f"lims.test:{server.server_port}"
        assert [send(f"http://{host}/").status for _ in range(2)] == ["delivered"] * 2
    assert lookups == ["lims.test"] * 2 and server.received[0].headers["host"] == host


def test_a_host_that_is_no_longer_listed_is_refused_before_any_lookup(lookups):
    with receiver() as server:
        answer = send(f"http://lims.test:{server.server_port}/", webhook_hosts="other.test")
    assert "COWEAVE_WEBHOOK_HOSTS" in answer.error and not lookups and not server.received


def test_a_listed_name_at_an_unlisted_internal_address_is_not_connected_to():
    with receiver() as server:
        answer = send(f"http://lims.test:{server.server_port}/", webhook_networks="")
    assert "COWEAVE_WEBHOOK_NETWORKS" in answer.error and not server.received


def test_one_forbidden_address_refuses_the_host(monkeypatch):
    monkeypatch.setattr(sending, "resolve", lambda _: [ip_address("127.0.0.1"), ip_address("10.0.0.1")])
    with pytest.raises(ForbiddenDestination):
        sending.checked_addresses(check_url("http://lims.test", ["lims.test"]), Settings(**ALLOWED))


def test_redirects_and_proxy_variables_lead_nowhere(monkeypatch):
    with receiver() as other, receiver(lambda handler: handler.answer(307, location=other.url)) as server:
        for name in ("http_proxy", "all_proxy", "HTTP_PROXY", "ALL_PROXY"):
            monkeypatch.setenv(name, other.url)
        for name in ("no_proxy", "NO_PROXY"):
            monkeypatch.delenv(name, raising=False)
        answer = send(server.url)
    assert (answer.status, answer.http_status, len(server.received), other.received) == (
        "pending",
        307,
        1,
        [],
    )


def test_an_answer_that_drips_is_cut_off():
    def drip(handler):
        handler.wfile.write(b"HTTP/1.1 200 OK\r\nx: ")
        while not handler.server.closing.wait(0.02):
            handler.wfile.write(b"a")

    with receiver(drip) as server:
        assert "within 0.3 s" in send(server.url, webhook_timeout_seconds=0.3).error


@pytest.mark.parametrize(("start", "status"), [(b"\r\n", "delivered"), (b"x: ", "pending")])
def test_an_endless_body_or_header_is_not_read(start, status):
    def flood(handler):
        handler.wfile.write(b"HTTP/1.1 200 OK\r\n" + start)
        while not handler.server.closing.is_set():
            handler.wfile.write(b"a" * 2**16)

    with receiver(flood) as server:
        answer = send(server.url)
    assert answer.status == status and "within" not in str(answer.error)


def test_tls_is_verified_against_the_name_and_not_the_address(tmp_path, monkeypatch):
    key, name = ec.generate_private_key(ec.SECP256R1()), x509.Name.from_rfc4514_string("CN=lims.test")
    today, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(1)
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, today - day, today + day)
    builder = builder.add_extension(x509.SubjectAlternativeName([x509.DNSName("lims.test")]), critical=False)
    pem, path = serialization.Encoding.PEM, tmp_path / "lims.pem"
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    path.write_bytes(private + builder.sign(key, hashes.SHA256()).public_bytes(pem))
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(path)
    with receiver(tls=tls) as server:
        assert "certificate" in send(f"https://lims.test:{server.server_port}").error
        monkeypatch.setenv("SSL_CERT_FILE", str(path))
        monkeypatch.setattr(sending, "_trust", sending._trust.__wrapped__)
        assert "certificate" in send(f"https://127.0.0.1:{server.server_port}").error
        assert send(f"https://lims.test:{server.server_port}").status == "delivered"
    assert len(server.received) == 1
