"""Real services of either deployment, for tests and benchmarks."""

import contextlib
import os
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path

from coweave_cli.launch import COMMAND, end_process, launch
from coweave_client import Client
from coweave_store.keys import new_key
from coweave_store.settings import Settings
from coweave_store.store import Store
from tests.servers import free_port, kill_family

DEPLOYMENTS = ("embedded", "facility")

# Nothing here may find its way to the developer's own servers or cloud account.
for _name in list(os.environ):
    if _name.startswith("AWS_") or (_name.startswith("COWEAVE_") and _name.endswith("_URL")):
        del os.environ[_name]


def open_store(variables, data_dir):
    """A store on what the environment `variables` name."""
    given = {name.removeprefix("COWEAVE_").lower(): value for name, value in variables.items()}
    fields = ("database_url", "broker_url", "storage_url", "lease_seconds", "max_attempts")
    wanted = {name: value for name, value in given.items() if name in fields or name.startswith("aws_")}
    return Store(Settings(data_dir=data_dir, **wanted))


def coweave(variables, *arguments, check=True):
    """Run a command to its end."""
    command = [*COMMAND, *map(str, arguments)]
    done = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True, timeout=120)
    assert "Traceback" not in done.stderr and not (check and done.returncode), done.stderr
    return done


class Node:
    """`coweave api` or `coweave worker` with a disk of its own, as on a host of its own."""

    def __init__(self, role, folder, variables, log):
        self.role, self.folder, self.log = role, folder, log
        self.variables = os.environ | variables | {"COWEAVE_DATA_DIR": str(folder), "COWEAVE_API_KEY": ""}
        self.variables["COWEAVE_DATABASE_URL"] += f"?application_name={role}"
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.start()

    def start(self):
        options = ["--port", str(self.port)] if self.role == "api" else []
        with self.log.open("ab") as log:
            command = [*COMMAND, self.role, *options, "--stop-with-stdin"]
            self.process = subprocess.Popen(command, 0, None, subprocess.PIPE, log, log, env=self.variables)

    def kill(self):
        kill_family(self.process)
        self.process.stdin.close()

    def restart(self):
        self.kill()
        self.start()

    def stop(self):
        end_process(self.process, 30)
        self.process.stdin.close()


@dataclass
class Service:
    deployment: str
    client: Client
    store: Store
    #: Holds `url` and `api-key` for the SDK in either deployment.
    data_dir: Path
    log: Path
    environment: dict
    #: `coweave serve`, or the first gateway as it was first started.
    process: subprocess.Popen
    gateways: tuple = ()
    workers: tuple = ()


@contextlib.contextmanager
def run_service(folder, variables, *, gateways=1, workers=1):
    """A ready service: a facility if `variables` name its servers, else the embedded one."""
    if "COWEAVE_DATABASE_URL" not in variables:
        with (
            launch(folder, environment=variables) as s,
            contextlib.closing(open_store(variables, folder)) as store,
        ):
            yield Service("embedded", s.client, store, folder, s.log, variables, s.process)
        return
    folder.mkdir(parents=True, exist_ok=True)
    key, log = variables.get("COWEAVE_API_KEY") or new_key(), folder / "service.log"
    coweave(variables | {"COWEAVE_API_KEY": key, "COWEAVE_DATA_DIR": str(folder)}, "migrate")
    with contextlib.ExitStack() as stack:
        roles = ["api"] * gateways + ["worker"] * workers
        nodes = []
        for number, role in enumerate(roles):
            nodes.append(Node(role, folder / f"host-{number}", variables, log))
            stack.callback(nodes[-1].stop)
        stack.callback(lambda: [node.process.terminate() for node in nodes])
        (folder / "url").write_text(nodes[0].url)
        (folder / "api-key").write_text(key)
        clients = [stack.enter_context(Client(node.url, key)) for node in nodes[:gateways]]
        deadline = time.monotonic() + 240
        while not all(client.is_ready() for client in clients):
            alive = all(node.process.poll() is None for node in nodes)
            assert alive and time.monotonic() < deadline, log.read_text()[-4000:]
            time.sleep(0.1)
        store = stack.enter_context(contextlib.closing(open_store(variables, folder)))
        by_role = tuple(nodes[:gateways]), tuple(nodes[gateways:])
        yield Service("facility", clients[0], store, folder, log, variables, nodes[0].process, *by_role)
