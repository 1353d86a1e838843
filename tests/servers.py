"""Throwaway PostgreSQL, Redis and SeaweedFS on loopback, started with the commands of docker-compose.yml."""

import contextlib
import itertools
import os
import random
import re
import secrets
import shutil
import socket
import subprocess
import tempfile
import time
from pathlib import Path

import httpx2
import psutil
import psycopg
import redis
import yaml

COMPOSE_FILE = Path(__file__).parents[1] / "docker-compose.yml"
COMPOSE = yaml.safe_load(COMPOSE_FILE.read_text())["services"]
HOST = "127.0.0.1"
#: SeaweedFS puts each gRPC port this far above its HTTP port.
GRPC = 10_000
_taken = set()


def program(name):
    # Debian keeps PostgreSQL's server programs off the PATH.
    folders = [os.environ["PATH"], *map(str, sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True))]
    return shutil.which(name, path=os.pathsep.join(folders))


def missing_programs():
    return [name for name in ("initdb", "redis-server", "weed") if not program(name)]


def free_port():
    """Below the range of outgoing connections, one of which could take it while its server restarts."""
    while True:
        port = random.SystemRandom().randrange(12_000, 22_000)
        with contextlib.suppress(OSError), socket.create_server((HOST, port)):
            socket.create_server((HOST, port + GRPC)).close()
            if port not in _taken:
                _taken.add(port)
                return port


def kill_family(process):
    """SIGKILL for a `Popen` and all that it started, as when its machine is lost."""
    if process.poll() is None:
        parent = psutil.Process(process.pid)
        parent.suspend()
        family = parent.children(recursive=True)
        for member in (parent, *family):
            with contextlib.suppress(psutil.NoSuchProcess):
                member.kill()
    process.wait()


class Server:
    """Keeps its port and its files when it is killed and started again."""

    user = None

    def __init__(self, folder, password):
        self.folder, self.password, self.port = folder, password, free_port()
        self.process = None
        folder.mkdir()

    def compose_command(self, service):
        return [
            re.sub(r"\$\{.*?\}", self.password, part.replace("$$", "$"))
            for part in COMPOSE[service]["command"]
        ]

    def environment(self):
        return {"PATH": os.environ["PATH"], "HOME": str(self.folder)}

    def start(self):
        with self.folder.with_suffix(".log").open("ab") as log:
            self.process = subprocess.Popen(
                self.command(),
                cwd=self.folder,
                env=self.environment(),
                user=self.user,
                stdout=log,
                stderr=log,
            )

    def wait(self):
        deadline = time.monotonic() + 120
        while True:
            try:
                return self.ping()
            except (psycopg.Error, redis.RedisError, httpx2.HTTPError) as error:
                if self.process.poll() is not None or time.monotonic() > deadline:
                    raise RuntimeError(self.folder.with_suffix(".log").read_text()[-3000:]) from error
                time.sleep(0.05)

    def kill(self):
        if self.process:
            kill_family(self.process)

    @contextlib.contextmanager
    def down(self):
        self.kill()
        try:
            yield
        finally:
            self.start()
            self.wait()


class Postgres(Server):
    user = "nobody" if os.getuid() == 0 else None  # it refuses to run as root

    def __init__(self, folder, password):
        super().__init__(folder, password)
        (folder / "password").write_text(password)
        if self.user:
            for path in (folder, folder / "password"):
                shutil.chown(path, self.user)
        options = "-D data -U coweave -A scram-sha-256 -E UTF8 --pwfile password --no-sync --no-locale"
        # A collation like the image's, in which text does not sort by its bytes.
        collation = "--locale-provider icu --icu-locale en-US"
        command = [program("initdb"), *options.split(), *collation.split()]
        subprocess.run(command, cwd=folder, user=self.user, check=True, stdout=subprocess.DEVNULL)

    def command(self):
        # Without fsync, a killed server still loses nothing: only a power cut would.
        ours = f"-D data -p {self.port} -h {HOST} -c unix_socket_directories= -c fsync=off"
        ours += " -c timezone=Asia/Tokyo"
        return [program("postgres"), *self.compose_command("database")[1:], *ours.split()]

    def url(self, name):
        return f"postgresql://coweave:{self.password}@{HOST}:{self.port}/{name}"

    def execute(self, statement):
        with psycopg.connect(self.url("postgres"), autocommit=True) as connection:
            connection.execute(statement)

    def ping(self):
        self.execute("SELECT 1")

    def close(self):
        """A clean end, which frees the shared memory."""
        if self.process and self.process.poll() is None:
            self.process.send_signal(3)
            self.process.wait()


class Redis(Server):
    def command(self):
        return [
            *self.compose_command("broker"),
            *f"--port {self.port} --bind {HOST} --databases 2000".split(),
        ]

    def url(self, number):
        return f"redis://:{self.password}@{HOST}:{self.port}/{number}"

    def ping(self):
        with redis.Redis.from_url(self.url(0)) as connection:
            connection.ping()

    def kill(self):
        """Also loses the data."""
        super().kill()
        shutil.rmtree(self.folder)
        self.folder.mkdir()


class Seaweed(Server):
    def __init__(self, folder, password):
        super().__init__(folder, password)
        self.ports = {"s3": self.port} | {part: free_port() for part in ("master", "volume", "filer")}
        self.endpoint = f"http://{HOST}:{self.port}"

    def environment(self):
        return super().environment() | {
            "AWS_ACCESS_KEY_ID": "coweave",
            "AWS_SECRET_ACCESS_KEY": self.password,
        }

    def command(self):
        ours = [f"-dir={self.folder}", f"-s3.ip.bind={HOST}", "-master.volumeSizeLimitMB=256"]
        ours += [f"-{part}.port={port}" for part, port in self.ports.items()]
        ours += [f"-{part}.localSocket={self.folder}/{part}.sock" for part in ("s3", "filer")]
        return ["weed", *self.compose_command("store"), *ours]

    def ping(self):
        httpx2.get(f"{self.endpoint}/healthz", trust_env=False).raise_for_status()

    def close(self):
        self.kill()
        for part, port in self.ports.items():  # no option moves these
            Path(f"/tmp/seaweedfs-{part}-grpc-{port + GRPC}.sock").unlink(missing_ok=True)

    def make_bucket(self):
        (script,) = self.compose_command("bucket")
        script = script.replace(":9333", f":{self.ports['master']}")
        command = [*COMPOSE["bucket"]["entrypoint"], script]
        subprocess.run(
            command, cwd=self.folder, env=self.environment(), check=True, capture_output=True, timeout=120
        )


class Servers(contextlib.AbstractContextManager):
    def __init__(self):
        self._numbers = itertools.count(1)
        with contextlib.ExitStack() as stack:
            # Not under pytest's folder, which PostgreSQL's user could not enter.
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="coweave-servers-")))
            folder.chmod(0o711)

            def started(kind):
                server = kind(folder / kind.__name__.lower(), secrets.token_hex(12))
                stack.callback(getattr(server, "close", server.kill))
                server.start()
                return server

            self.store, self.broker, self.database = map(started, (Seaweed, Redis, Postgres))
            for server in (self.database, self.broker, self.store):
                server.wait()
            self.store.make_bucket()
            self._stack = stack.pop_all()

    def __exit__(self, *_):
        self._stack.close()

    def new_settings(self):
        """The variables of a facility with an empty database, queue and prefix of its own."""
        number = next(self._numbers)
        self.database.execute(f"CREATE DATABASE facility{number}")
        return {
            "COWEAVE_DATABASE_URL": self.database.url(f"facility{number}"),
            "COWEAVE_BROKER_URL": self.broker.url(number),
            "COWEAVE_STORAGE_URL": f"s3://coweave/facility{number}",
            "AWS_ENDPOINT_URL": self.store.endpoint,
            "AWS_ACCESS_KEY_ID": "coweave",
            "AWS_SECRET_ACCESS_KEY": self.store.password,
        }
