"""Every error as an RFC 9457 problem document."""

import logging
import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from http import HTTPStatus

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel, Field
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from coweave_analysis.errors import InputError
from coweave_analysis.validation import FieldErrors, explain
from coweave_store import logs, outages
from coweave_store.errors import Refused

MEDIA_TYPE = "application/problem+json"
_STATUS_OF_CODE = {"quota_exceeded": 403, "not_found": 404, "incomplete_body": 408, "not_ready": 409}
_SOON = {"Retry-After": "2"}

log = logging.getLogger(__name__)


class Fault(BaseModel):
    """One field or parameter at fault."""

    code: str
    detail: str
    field: str = Field(description="A dotted path in the spec, or the name of a parameter.")
    pointer: str | None = Field(description="A JSON pointer into the request's body, for a field of a spec.")


class Problem(BaseModel):
    """An error, as RFC 9457 has it. Programs should read `code` and `errors`, not `detail`."""

    type: str
    title: str
    status: int
    detail: str
    code: str
    errors: list[Fault]
    request_id: str = Field(description="Finds this error in the service's log.")


class Refusal(Exception):
    """Raised to answer with a problem document."""

    def __init__(
        self,
        status: int,
        code: str,
        detail: str,
        *,
        errors: Sequence[Fault] = (),
        headers: Mapping[str, str] | None = None,
    ) -> None:
        super().__init__(detail)
        self.headers = headers
        self.problem = Problem(
            type=f"urn:coweave:problem:{code}",
            title=code.replace("_", " ").capitalize(),
            status=status,
            detail=detail,
            code=code,
            errors=list(errors),
            request_id=logs.request_id.get() or "",
        )

    @classmethod
    def of(cls, error: InputError, *, in_body: bool = False) -> "Refusal":
        faults = [
            Fault(
                code=e.code, detail=e.message, field=e.field, pointer=_pointer(e.field) if in_body else None
            )
            for e in (error.errors if isinstance(error, FieldErrors) else [error])
            if e.field
        ]
        headers = _SOON if error.code == "not_ready" else None
        status = _STATUS_OF_CODE.get(error.code, 422)
        return cls(status, error.code, error.message, errors=faults, headers=headers)


def _pointer(field: str) -> str:
    return "#/" + field.replace("~", "~0").replace("/", "~1").replace(".", "/")


def unauthorized(detail: str) -> Refusal:
    return Refusal(401, "unauthorized", detail, headers={"WWW-Authenticate": "Bearer"})


def unavailable(detail: str, seconds: float = 2) -> Refusal:
    return Refusal(503, "unavailable", detail, headers={"Retry-After": str(math.ceil(seconds))})


@contextmanager
def tolerating_outages() -> Iterator[None]:
    """For a step that can be left out while the database or the object store is down or full."""
    try:
        yield
    except Exception as error:
        if not _outage(error):
            raise


def _outage(error: BaseException) -> Refusal | None:
    if isinstance(error, BaseExceptionGroup):
        return _outage(error.exceptions[0])
    if outages.is_full(error):
        log.error("The disk is full")
        detail = "The service's disk is full. Delete data sets or jobs, or tell the operator."
        return Refusal(507, "disk_full", detail)
    if part := outages.part_that_is_out(error):
        log.warning("The %s does not answer: %s", part, outages.brief(error))
        return unavailable(f"The service's {part} does not answer. Try again shortly.")
    return None


def answer_errors_as_problems(app: FastAPI) -> None:
    """Any other error reaches the `Observer`, which answers in the same way."""
    for kind in (Refusal, Refused, InputError, RequestValidationError, HTTPException, ClientDisconnect):
        app.add_exception_handler(kind, answer)


async def answer(request: Request, error: Exception) -> Response:
    refusal = _refusal(request, error)
    request.state.problem = refusal.problem.code
    return Response(refusal.problem.model_dump_json(), refusal.problem.status, refusal.headers, MEDIA_TYPE)


def _refusal(request: Request, error: Exception) -> Refusal:
    match error:
        case Refusal():
            return error
        case InputError():
            return Refusal.of(error)
        case Refused():
            headers = _SOON if error.code == "in_flight" else None
            return Refusal(_STATUS_OF_CODE.get(error.code, 409), error.code, str(error), headers=headers)
        case RequestValidationError():
            details = [detail | {"loc": detail["loc"][1:2]} for detail in error.errors()]
            return Refusal.of(explain(details, {detail["loc"][0]: None for detail in details}))
        case HTTPException():
            status = HTTPStatus(error.status_code)
            detail = (
                f"{request.method} {request.url.path[:200]}: {status.phrase}. /openapi.json lists the calls."
            )
            return Refusal(status, status.name.lower(), detail, headers=error.headers)
        case ClientDisconnect():
            return Refusal(400, "incomplete_body", "The connection closed before the whole body had arrived.")
    if refusal := _outage(error):
        return refusal
    log.error("A request failed unexpectedly", exc_info=error)
    detail = "The service failed unexpectedly. Try again; the operator can find the cause by request_id."
    return Refusal(500, "internal_error", detail)
