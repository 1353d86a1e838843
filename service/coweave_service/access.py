"""Who may call, and how much they may send."""

from collections.abc import AsyncIterator
from typing import Annotated

from fastapi import Depends, Request
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer

from coweave_service.problems import Refusal
from coweave_store import keys
from coweave_store.store import Store

_BEARER = HTTPBearer(scheme_name="key", description="An API key.", auto_error=False)


async def _store(request: Request) -> Store:
    return request.app.state.store


AppStore = Annotated[Store, Depends(_store)]


def require_key(
    store: AppStore, given: Annotated[HTTPAuthorizationCredentials | None, Depends(_BEARER)]
) -> None:
    if given:
        with store.database.read() as session:
            if keys.is_valid(session, given.credentials):
                return
    detail = (
        "The API key is not valid." if given else "Send an API key in the header 'Authorization: Bearer KEY'."
    )
    raise Refusal(401, "unauthorized", detail, headers={"WWW-Authenticate": "Bearer"})


async def body_chunks(request: Request, limit: int, way_out: str) -> AsyncIterator[bytes]:
    """The request's body, up to a limit.

    Routes read their bodies through this and declare none, because FastAPI would read a declared body
    before it has checked the key.
    """
    too_large = Refusal(413, "too_large", f"The body is larger than the limit of {limit:,} bytes. {way_out}")
    if int(request.headers.get("content-length", 0)) > limit:
        raise too_large
    size = 0
    async for chunk in request.stream():
        size += len(chunk)
        if size > limit:
            raise too_large
        yield chunk
