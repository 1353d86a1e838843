"""`coweave run`."""

from pathlib import Path

import typer

from coweave_analysis.errors import InputError
from coweave_analysis.export import TableFormat
from coweave_analysis.local import RESULT_FILE, run_files
from coweave_analysis.progress import Run
from coweave_analysis.readers.options import ReadOptions
from coweave_analysis.validation import read_json, read_options, read_spec
from coweave_cli.messages import BAD_INPUT, read_settings, show_warnings, stop
from coweave_client.progress import progress_bar


def run(spec_file: Path, out: Path, read: list[str], format: TableFormat) -> None:
    memory_limit = read_settings().memory_limit
    try:
        spec = read_spec(read_json(spec_file.read_bytes()))
        options = _reading_options(read)
        with progress_bar("reading") as show:
            document = run_files(
                spec,
                out,
                memory_limit=memory_limit,
                folder=spec_file.parent,
                options=options,
                format=format,
                run=Run(show),
            )
            show("done", 1.0)
    except InputError as error:
        stop(f"{error.message} ({error.code}{f', at {error.field}' if error.field else ''})", BAD_INPUT)
    except OSError as error:
        stop(str(error))
    show_warnings(document["warnings"])
    typer.echo(f"Wrote {', '.join([*document['files'], RESULT_FILE])} to {out}")


def _reading_options(assignments: list[str]) -> dict[str, ReadOptions]:
    by_field: dict[str, dict[str, str]] = {}
    for assignment in assignments:
        path, equals, value = assignment.partition("=")
        field, _, option = path.rpartition(".")
        if not (field and equals):
            raise InputError(
                f"--read takes FIELD.OPTION=VALUE, such as samples.id_column=Mice, not {assignment!r}."
            )
        by_field.setdefault(field, {})[option] = value
    return {field: read_options(ReadOptions, given) for field, given in by_field.items()}
