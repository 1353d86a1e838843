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
        stop(" ".join(map(_fault, error.errors())), BAD_INPUT)


def _fault(error: Mapping[str, Any]) -> str:
    message = error["msg"].removeprefix("Value error, ").rstrip(".")
    return f"COWEAVE_{str(error['loc'][0]).upper()}: {message}." if error["loc"] else f"{message}."
