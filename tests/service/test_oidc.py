import json
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer

import jwt
import pytest
from cryptography.hazmat.primitives.asymmetric import rsa

from coweave_service import oidc
from tests.service.labs import another_gateway, new_lab
from tests.serving import problem

KEYS = {name: rsa.generate_private_key(65537, 2048) for name in ("first", "second")}


class Issuer(BaseHTTPRequestHandler):
    def do_GET(self):
        server = self.server
        server.asked.append(self.path)
        keys = [
            jwt.algorithms.RSAAlgorithm.to_jwk(KEYS[name].public_key(), as_dict=True) | {"kid": name}
            for name in server.published
        ]
        answer = (
            {"keys": keys}
            if self.path == "/keys"
            else {"issuer": server.url, "jwks_uri": f"{server.url}/keys"}
        )
        self.send_response(200 if keys else 500)
        self.end_headers()
        self.wfile.write(json.dumps(answer).encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def issuer():
    with HTTPServer(("127.0.0.1", 0), Issuer) as server:
        server.url, server.asked, server.published = f"http://127.0.0.1:{server.server_port}", [], ["first"]
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


@pytest.fixture
def gateway(service, issuer):
    with another_gateway(service, oidc_issuer=issuer.url, oidc_audience="coweave") as running:
        yield running


def bearer(issuer, subject, kid="first", key=None, algorithm="RS256", **changes):
    claims = {"iss": issuer.url, "aud": "coweave", "sub": subject, "exp": time.time() + 300} | changes
    given = {name: value for name, value in claims.items() if value is not None}
    key = None if algorithm == "none" else key or KEYS[kid]
    return {"Authorization": f"Bearer {jwt.encode(given, key, algorithm, {'kid': kid})}"}


def admit(gateway, lab, subject, role):
    fields = {"subject": subject, "name": "Ada", "role": role}
    return gateway.post(f"/v1/projects/{lab.id}/members", json=fields, headers=lab.headers()).json()


def test_a_subject_has_its_role_in_each_project(service, gateway, issuer, lab):
    token = bearer(issuer, lab.id)
    problem(gateway.get("/v1/me", headers=token), 403, "forbidden")
    member = admit(gateway, lab, lab.id, "read")
    assert gateway.get("/v1/me", headers=token).json()["id"] == member["id"]
    problem(gateway.post("/v1/jobs", headers=token), 403, "forbidden")
    with new_lab(service) as other:
        admit(gateway, other, lab.id, "write")
    problem(gateway.get("/v1/me", headers=token), 422, "project_required")
    assert gateway.get("/v1/me", headers=token | {"Coweave-Project": other.id}).json()["role"] == "write"
    gateway.delete(f"/v1/projects/{lab.id}/members/{member['id']}", headers=lab.headers())
    problem(gateway.get("/v1/me", headers=token | {"Coweave-Project": lab.id}), 404)


def test_only_the_issuers_current_tokens_for_this_service_count(gateway, issuer, lab):
    admit(gateway, lab, lab.id, "read")
    for wrong in (
        {"aud": "another"},
        {"aud": None},
        {"iss": f"{issuer.url}/other"},
        {"exp": time.time() - 100},
        {"exp": None},
        {"sub": "a\0b"},
        {"key": KEYS["second"]},
        {"algorithm": "none"},
        {"algorithm": "HS256", "key": "s" * 32},
    ):
        problem(gateway.get("/v1/me", headers=bearer(issuer, lab.id, **wrong)), 401)


def test_keys_are_fetched_sparingly_and_follow_a_rotation(gateway, issuer, lab, monkeypatch):
    admit(gateway, lab, lab.id, "read")
    old, new = (bearer(issuer, lab.id, name) for name in KEYS)
    assert [gateway.get("/v1/me", headers=new).status_code for _ in range(5)] == [401] * 5
    assert issuer.asked.count("/keys") == 1
    monkeypatch.setattr(oidc, "_PAUSE_SECONDS", 0)
    issuer.published = []
    problem(gateway.get("/v1/me", headers=new), 503, "unavailable")
    assert gateway.get("/v1/me", headers=old).is_success
    issuer.published = ["second"]
    assert gateway.get("/v1/me", headers=new).is_success
