"""The `coweave` command. Each subcommand imports what it needs only when it runs, so that --help is quick."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from coweave_cli import admin

app = typer.Typer(
    help="Co-expression networks and causal mediation.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

DataDir = Annotated[
    Path,
    typer.Option(
        envvar="COWEAVE_DATA_DIR", file_okay=False, help="Where the embedded service keeps all data."
    ),
]
StopWithStdin = Annotated[bool, typer.Option("--stop-with-stdin", hidden=True)]
app.add_typer(admin.app, name="admin")


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        typer.echo(f"coweave {version('coweave')}")
        raise typer.Exit


@app.callback()
def options(
    version: Annotated[
        bool,
        typer.Option("--version", help="Show the version and exit.", callback=_print_version, is_eager=True),
    ] = False,
) -> None:
    pass


@app.command()
def serve(
    data_dir: DataDir = Path("coweave-data"),
    port: Annotated[
        int, typer.Option(min=0, max=65535, help="The port on 127.0.0.1; 0 takes a free one.")
    ] = 8000,
    stop_with_stdin: StopWithStdin = False,
) -> None:
    """Run the service, with its worker, until Ctrl-C or SIGTERM."""
    from coweave_cli.serve import serve

    serve(data_dir, port, stop_with_stdin=stop_with_stdin)


@app.command()
def migrate() -> None:
    """Create the database's tables, or bring them up to this version."""
    from coweave_cli.facility import migrate

    migrate()


@app.command()
def api(
    host: Annotated[str, typer.Option(help="The address to listen on; 0.0.0.0 for all.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes a free one.")] = 8000,
    stop_with_stdin: StopWithStdin = False,
) -> None:
    """Run one of a facility's gateways, on PostgreSQL, Redis and S3."""
    from coweave_cli.facility import api

    api(host, port, stop_with_stdin=stop_with_stdin)


@app.command()
def worker(
    probe: Annotated[
        bool,
        typer.Option("--probe", help="Only tell, by exit status, whether a worker on this host is well."),
    ] = False,
    stop_with_stdin: StopWithStdin = False,
) -> None:
    """Run one of a facility's workers."""
    from coweave_cli.facility import probe_worker, worker

    if probe:
        probe_worker()
    else:
        worker(stop_with_stdin=stop_with_stdin)


@app.command()
def backup(
    folder: Annotated[Path, typer.Argument(file_okay=False, help="A new or empty folder.")],
    data_dir: DataDir = Path("coweave-data"),
) -> None:
    """Save the database and the stored files of either deployment. The service may go on running."""
    from coweave_cli.backup import backup

    backup(folder, data_dir)


@app.command()
def restore(
    folder: Annotated[Path, typer.Argument(exists=True, file_okay=False, help="Made by `coweave backup`.")],
    data_dir: DataDir = Path("coweave-data"),
) -> None:
    """Load a backup into a new data folder, or into a facility's new database."""
    from coweave_cli.backup import restore

    restore(folder, data_dir)


@app.command()
def run(
    spec: Annotated[
        Path,
        typer.Argument(
            exists=True, dir_okay=False, help="A job spec in JSON, with file paths in place of data set ids."
        ),
    ],
    out: Annotated[Path, typer.Option(file_okay=False, help="The folder for the tables and result.json.")],
    read: Annotated[
        list[str] | None,
        typer.Option(
            metavar="FIELD.OPTION=VALUE",
            help="A reading option for one of the files, such as samples.id_column=Mice. May be repeated.",
        ),
    ] = None,
    format: Annotated[
        Literal["csv", "tsv", "json", "parquet", "xlsx"], typer.Option(help="The format of the tables.")
    ] = "csv",
) -> None:
    """Run a job on local files, with no service."""
    from coweave_cli.run import run

    run(spec, out, read or [], format)


@app.command()
def demo(seed: Annotated[int, typer.Option(min=0, help="Seeds the simulated study.")] = 0) -> None:
    """Analyse a simulated study with known causes, end to end."""
    from coweave_cli.demo import demo

    demo(seed)
