"""`coweave admin`: projects and keys straight in the database, for an operator who has no key yet."""

import getpass
import re
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import TYPE_CHECKING, Annotated, Literal

import typer

if TYPE_CHECKING:
    from sqlalchemy.orm import Session

    from coweave_store.audit import Actor

app = typer.Typer(
    help="Manage projects and keys in the database that the environment names.", no_args_is_help=True
)


@contextmanager
def _transaction() -> Iterator[tuple["Session", "Actor"]]:
    from coweave_cli.facility import explaining_failures
    from coweave_cli.messages import BAD_INPUT, read_settings, stop
    from coweave_migrations.schema import require_current
    from coweave_store.audit import Actor
    from coweave_store.errors import Refused
    from coweave_store.layout import DATABASE_FILE
    from coweave_store.store import Store

    settings = read_settings()
    if not (settings.is_facility or (settings.data_dir / DATABASE_FILE).exists()):
        stop(f"{settings.data_dir} has no database. Set COWEAVE_DATA_DIR or COWEAVE_DATABASE_URL.", BAD_INPUT)
    try:
        user = getpass.getuser()
    except (KeyError, OSError):  # a container's user may have no name
        user = "operator"
    with explaining_failures(), closing(Store(settings)) as store:
        require_current(store.database)
        try:
            with store.database.write() as session:
                yield session, Actor("cli", user)
        except Refused as error:
            stop(str(error), BAD_INPUT)


@app.command()
def create_project(name: str) -> None:
    """Make a project, and print its id."""
    from coweave_store import projects

    if not re.fullmatch(projects.NAME_PATTERN, name):
        raise typer.BadParameter("A name is up to 63 lower-case letters, digits and hyphens.")
    with _transaction() as (session, actor):
        project = projects.create(session, actor, name, max_requests_per_minute=projects.CALLS_PER_MINUTE)
    typer.echo(project.id)


@app.command()
def create_key(
    name: Annotated[str, typer.Argument(help="Who has the key, for the audit log.")],
    role: Annotated[Literal["read", "write", "admin", "facility_admin"], typer.Option()],
    project: Annotated[str, typer.Option(help="A project's name or id.")] = "default",
) -> None:
    """Make an API key, and print it. It cannot be shown again."""
    from coweave_store import keys, projects

    if not re.fullmatch(keys.NAME_PATTERN, name):
        raise typer.BadParameter("A name is one line of up to 200 characters.")
    with _transaction() as (session, actor):
        _, key = keys.issue(session, actor, projects.find(session, project, lock=True).id, name, role)
    typer.echo(key)


@app.command()
def list_keys() -> None:
    """Print the id, project, role and name of each key that is valid."""
    from coweave_store import keys

    with _transaction() as (session, _):
        for key, project in session.execute(keys.usable()):
            typer.echo(f"{key.id}\t{project.name}\t{key.role}\t{key.name}")


@app.command()
def revoke_key(id: Annotated[str, typer.Argument(help="The key's id, from list-keys.")]) -> None:
    """Revoke an API key."""
    from coweave_store import keys
    from coweave_store.models import ApiKey

    with _transaction() as (session, actor):
        if not (record := session.get(ApiKey, id)):
            raise typer.BadParameter("There is no key with that id; `coweave admin list-keys` has them.")
        keys.revoke(session, actor, record)
