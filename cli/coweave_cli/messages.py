"""What the commands say to the user."""

from collections.abc import Iterable, Mapping
from typing import Any, NoReturn

import typer
from pydantic import ValidationError

from coweave_store.settings import Settings

#: Exit codes: the work failed; the input was at fault.
FAILED, BAD_INPUT = 1, 2


def stop(message: str, code: int = FAILED) -> NoReturn:
    typer.echo(f"Error: {message}", err=True)
    raise typer.Exit(code)


def show_warnings(warnings: Iterable[Mapping[str, str]]) -> None:
    for warning in warnings:
        typer.echo(f"Warning ({warning['code']}): {warning['message']} {warning['next_step']}", err=True)


def read_settings(**given: Any) -> Settings:
    try:
        return Settings(**given)
    except ValidationError as error:
        stop(" ".join(f"COWEAVE_{str(e['loc'][0]).upper()}: {e['msg']}." for e in error.errors()), BAD_INPUT)
