"""`coweave migrate`, `coweave api` and `coweave worker`."""

import fcntl
import itertools
import os
import shutil
import socket
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import typer
from sqlalchemy.exc import DBAPIError

from coweave_cli.data_folder import open_data_folder
from coweave_cli.first_key import adopt_given_key, has_admin_key
from coweave_cli.gateway import listen, run_gateway
from coweave_cli.messages import BAD_INPUT, read_settings, stop
from coweave_migrations.schema import SchemaError, require_current, revisions, upgrade
from coweave_store.logs import configure_logging
from coweave_store.outages import StorageUnavailableError, brief
from coweave_store.settings import Settings
from coweave_store.store import Store
from coweave_worker.process import on_stop_signal, terminate_when_stdin_closes

#: Long enough for most uploads in progress, and shorter than the 30 s that orchestrators usually allow.
_GRACE_SECONDS = 25


@contextmanager
def explaining_failures() -> Iterator[None]:
    """End the command with one line that names the setting to look at."""
    try:
        yield
    except DBAPIError as error:
        stop(f"The database cannot be used (COWEAVE_DATABASE_URL, or the data folder): {brief(error)}")
    except StorageUnavailableError as error:
        stop(
            "The object store cannot be used. Check that the bucket of COWEAVE_STORAGE_URL exists, and check "
            f"AWS_ENDPOINT_URL, AWS_REGION and the two keys: {brief(error)}"
        )
    except (SchemaError, OSError) as error:
        stop(str(error))


def migrate() -> None:
    settings = read_settings()
    with explaining_failures():
        if not settings.is_facility:
            with open_data_folder(settings):
                typer.echo(f"The database in {settings.data_dir} is up to date.")
            return
        with closing(Store(settings)) as store:
            before, head = revisions(store.database)
            upgrade(store.database)
            typer.echo(f"The database is {'already' if before == head else 'now'} at revision {head}.")
            adopt_given_key(store)
            if not has_admin_key(store):
                typer.echo("There is no admin key yet. Run this again with one in COWEAVE_API_KEY.", err=True)


def api(host: str, port: int, *, stop_with_stdin: bool) -> None:
    on_stop_signal(sys.exit)
    with _prepared("api") as store:
        if not has_admin_key(store):
            adopt_given_key(store)
    configure_logging()
    if stop_with_stdin:
        terminate_when_stdin_closes()
    with listen(host, port) as listener:
        run_gateway(store.settings, listener, grace_seconds=_GRACE_SECONDS)


def worker(*, stop_with_stdin: bool) -> None:
    on_stop_signal(sys.exit)
    with _prepared("worker") as store:
        variables = os.environ | {"COWEAVE_DATA_DIR": str(store.settings.data_dir), "COWEAVE_API_KEY": ""}
    # Each job's process would import the main script again, so the worker starts from an empty one.
    command = [sys.executable, "-P", "-m", "coweave_worker", *["--stop-with-stdin"] * stop_with_stdin]
    os.execve(sys.executable, command, variables)


def probe_worker() -> None:
    with explaining_failures(), closing(Store(_facility_settings("worker"))) as store:
        if not store.has_worker(host=socket.gethostname()):
            stop("No message has lately reached a worker on this host.")


def _facility_settings(command: str) -> Settings:
    settings = read_settings()
    if not settings.is_facility:
        stop(
            f"`coweave {command}` needs COWEAVE_DATABASE_URL, COWEAVE_BROKER_URL and COWEAVE_STORAGE_URL. "
            "To run on one machine without servers, use `coweave serve`.",
            BAD_INPUT,
        )
    return settings


@contextmanager
def _prepared(command: str) -> Iterator[Store]:
    """The store, with a working folder of its own, once each of its parts has answered."""
    settings = _facility_settings(command)
    os.umask(0o077)
    with explaining_failures():
        folder = _take_working_folder(settings.data_dir.resolve(), command)
        with closing(Store(settings.model_copy(update={"data_dir": folder}))) as store:
            require_current(store.database)
            store.objects.check()
            try:
                store.broker.check()
            except Exception as error:
                stop(f"The broker cannot be used (COWEAVE_BROKER_URL): {brief(error)}")
            yield store


def _take_working_folder(parent: Path, command: str) -> Path:
    """The first numbered folder that no live process holds, cleared of what a killed one left."""
    parent.mkdir(parents=True, exist_ok=True)
    for number in itertools.count(1):
        folder = parent / f"{command}-{number}"
        lock = os.open(f"{folder}.lock", os.O_WRONLY | os.O_CREAT, 0o600)
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            break
        except BlockingIOError:
            os.close(lock)
    os.set_inheritable(lock, True)  # held until the process ends, through `execve` too
    shutil.rmtree(folder / "scratch", ignore_errors=True)
    return folder
