"""The operator's first API key."""

import os
import re
from pathlib import Path

import typer

from coweave_cli.messages import BAD_INPUT, stop
from coweave_store import keys
from coweave_store.objects import flush
from coweave_store.store import Store


def adopt_given_key(store: Store) -> bool:
    """Make COWEAVE_API_KEY the first key, in place of any earlier one. True if that was a change."""
    if not (secret := store.settings.api_key) or not (given := secret.get_secret_value().strip()):
        return False
    if not re.fullmatch(r"[!-~]+", given):
        stop("COWEAVE_API_KEY must be ASCII without spaces, since it is sent in a header.", BAD_INPUT)
    with store.database.lock("migration"), store.database.write() as session:
        if keys.is_valid(session, given):
            return False
        keys.set_admin_key(session, given)
        adopted = keys.is_valid(session, given)
    outcome = "is now the first key, in place of any earlier one" if adopted else "was revoked or has expired"
    typer.echo(f"COWEAVE_API_KEY {outcome}.", err=True)
    return adopted


def has_admin_key(store: Store) -> bool:
    with store.database.read() as session:
        return keys.has_admin_key(session)


def settle_key_file(store: Store, key_file: Path) -> None:
    """A key in the environment replaces the saved one. Without either, make one and save it."""
    if adopt_given_key(store):
        key_file.unlink(missing_ok=True)
    elif not has_admin_key(store):
        key = keys.new_key()
        key_file.unlink(missing_ok=True)
        with os.fdopen(os.open(key_file, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "w") as file:
            file.write(f"{key}\n")
        flush(key_file)
        flush(key_file.parent)
        with store.database.write() as session:
            keys.set_admin_key(session, key)
        typer.echo(f"Made an API key, and saved it in {key_file}", err=True)
