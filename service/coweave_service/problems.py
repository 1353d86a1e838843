"""Every error as an RFC 9457 problem document."""

import logging
import uuid
from collections.abc import Mapping, Sequence
from http import HTTPStatus

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel, Field
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from coweave_analysis.errors import InputError
from coweave_analysis.validation import FieldErrors, explain

MEDIA_TYPE = "application/problem+json"
_STATUS_OF_CODE = {"not_found": 404, "not_ready": 409}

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
            request_id=uuid.uuid4().hex,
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
        headers = {"Retry-After": "2"} if error.code == "not_ready" else None
        status = _STATUS_OF_CODE.get(error.code, 422)
        return cls(status, error.code, error.message, errors=faults, headers=headers)


def _pointer(field: str) -> str:
    return "#/" + field.replace("~", "~0").replace("/", "~1").replace(".", "/")


def answer_errors_as_problems(app: FastAPI) -> None:
    for kind in (Refusal, InputError, RequestValidationError, HTTPException, ClientDisconnect, Exception):
        app.add_exception_handler(kind, _answer)


async def _answer(request: Request, error: Exception) -> Response:
    refusal = _refusal(request, error)
    problem = refusal.problem
    level = logging.ERROR if problem.status == 500 else logging.INFO
    if request.url.path != "/readyz":
        log.log(
            level,
            "%s %.200r: %s, request %s",
            request.method,
            request.url.path,
            problem.code,
            problem.request_id,
        )
    return Response(problem.model_dump_json(), problem.status, refusal.headers, MEDIA_TYPE)


def _refusal(request: Request, error: Exception) -> Refusal:
    match error:
        case Refusal():
            return error
        case InputError():
            return Refusal.of(error)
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
    detail = "The service failed unexpectedly. Try again; the operator can find the cause by request_id."
    # The server drops the connection once it has logged the traceback.
    return Refusal(500, "internal_error", detail, headers={"Connection": "close"})
