"""What a route declares in order to get its caller: `Reader`, `Writer`, `Admin` or `FacilityAdmin`."""

from typing import Annotated

from fastapi import Depends, Request, Security
from fastapi.security import HTTPBearer, SecurityScopes

from coweave_analysis.errors import InputError, listing, suggestion
from coweave_service.callers import PROJECT_HEADER, Caller
from coweave_service.problems import unauthorized
from coweave_store.store import Store


async def _store(request: Request) -> Store:
    return request.app.state.store


AppStore = Annotated[Store, Depends(_store)]


class _Admission(HTTPBearer):
    async def __call__(self, request: Request, needed: SecurityScopes) -> Caller:  # type: ignore[override]
        if not (given := await super().__call__(request)):
            raise unauthorized("Send an API key or a token in the header 'Authorization: Bearer KEY'.")
        # A key that was revoked a moment ago may still read, but changes nothing.
        caller: Caller = await request.app.state.callers.identify(
            given.credentials, request.headers.get(PROJECT_HEADER), afresh=request.method != "GET"
        )
        request.state.caller = caller
        await request.app.state.rate_limit.admit(caller)
        for role in needed.scopes:
            caller.require(role)
        _refuse_unknown_parameters(request)
        return caller


def _refuse_unknown_parameters(request: Request) -> None:
    """A mistyped filter would otherwise list everything."""
    if not request.query_params:
        return
    described = request.app.openapi()["paths"][request.scope["route"].path]
    operation = described.get(request.method.lower()) or described["get"]
    known = [parameter["name"] for parameter in operation["parameters"] if parameter.get("in") == "query"]
    for name in request.query_params:
        if name not in known:
            hint = suggestion(name, known) if known else "This call takes none."
            message = f"There is no parameter {listing([name])}. {hint}"
            raise InputError(message, code="unknown_field", field=name[:200])


_admit = _Admission(
    scheme_name="key",
    description="An API key, or an OpenID Connect token. Each call names the least role that it needs.",
    auto_error=False,
)

Reader = Annotated[Caller, Security(_admit, scopes=["read"])]
Writer = Annotated[Caller, Security(_admit, scopes=["write"])]
Admin = Annotated[Caller, Security(_admit, scopes=["admin"])]
FacilityAdmin = Annotated[Caller, Security(_admit, scopes=["facility_admin"])]
