"""Projects with keys, and further gateways, on a running service."""

import contextlib
import uuid
from dataclasses import dataclass

from starlette.testclient import TestClient

from coweave_client import Client
from coweave_service.app import build_app

TABLE = b"sample,age\na,1\nb,2\nc,3\n"
GENE_SETS = b"one\tfirst\tg3\tg4\tg5\n"


@dataclass
class Lab:
    id: str
    keys: dict
    #: With the admin's key.
    client: Client

    def headers(self, role="admin"):
        return {"Authorization": f"Bearer {self.keys[role]['key']}"}

    def upload(self, content=TABLE, headers=None, **query):
        query = {"kind": "samples", "wait": 60} | query
        return self.client.http.post("/v1/datasets", params=query, content=content, headers=headers)

    def used(self):
        return self.client.call("GET", "/v1/me")["project"]["storage_bytes"]


@contextlib.contextmanager
def new_lab(service, **quotas):
    call = service.client.call
    project = call("POST", "/v1/projects", json={"name": uuid.uuid4().hex, **quotas})["id"]
    keys = {
        role: call("POST", f"/v1/projects/{project}/keys", json={"name": role, "role": role})
        for role in ("read", "write", "admin")
    }
    with Client(service.client.url, keys["admin"]["key"]) as client:
        yield Lab(project, keys, client)


def another_gateway(service, **settings):
    """One more gateway on the service's data, inside this process."""
    return TestClient(build_app(service.store.settings.model_copy(update=settings)))
