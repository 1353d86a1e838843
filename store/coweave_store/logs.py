"""The log of the gateway and the worker: one JSON object a line, with no keys and no data."""

import json
import logging
import re
import traceback
from collections.abc import Iterator
from contextvars import ContextVar
from datetime import UTC, datetime

#: The request that is being answered.
request_id: ContextVar[str | None] = ContextVar("request_id", default=None)

#: API keys, signing secrets, tokens, and the password in a URL.
_SECRETS = re.compile(r"\b(?:cwk_|whsec_|eyJ)[\w.+/=-]{16,}|(?<=://)[^\s/@\"]*:[^\s/@\"]+(?=@)")
#: Errors that are about the machine and its servers. Any other's message may quote a user's data.
_QUOTABLE = {"OSError", "OperationalError", "StorageUnavailableError", "HTTPError", "RedisError"}


class JsonLines(logging.Formatter):
    """A record's `fields`, given through `extra`, become keys of its line."""

    def format(self, record: logging.LogRecord) -> str:
        line = {
            "at": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage(),
            **getattr(record, "fields", {}),
        }
        if current := request_id.get():
            line["request_id"] = current
        if record.exc_info and record.exc_info[1]:
            line["errors"] = list(_errors(record.exc_info[1]))
        return _SECRETS.sub("[hidden]", json.dumps(line, default=str))


def cause_of(error: BaseException) -> str:
    """An error's type and, if it cannot hold data, the first line of its message."""
    kinds = {kind.__name__ for kind in type(error).__mro__}
    first_line = str(error).partition("\n")[0][:500] if kinds & _QUOTABLE else None
    return f"{type(error).__name__}: {first_line}" if first_line else type(error).__name__


def _errors(error: BaseException, depth: int = 4) -> Iterator[dict[str, object]]:
    frames = traceback.extract_tb(error.__traceback__, limit=-15)
    yield {"error": cause_of(error), "frames": [f"{f.filename}:{f.lineno} {f.name}" for f in frames]}
    earlier = error.exceptions[0] if isinstance(error, BaseExceptionGroup) else error.__cause__
    if earlier and depth:
        yield from _errors(earlier, depth - 1)


def configure_logging() -> None:
    """Log to standard error."""
    handler = logging.StreamHandler()
    handler.setFormatter(JsonLines())
    logging.basicConfig(level=logging.WARNING, handlers=[handler])
    logging.captureWarnings(True)
    for name in ("coweave_cli", "coweave_service", "coweave_store", "coweave_worker"):
        logging.getLogger(name).setLevel(logging.INFO)
