"""Who may call, and how much they may send."""

import time
from collections.abc import AsyncIterator
from typing import Annotated

from fastapi import Depends, Request
from fastapi.concurrency import run_in_threadpool
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer

from coweave_service.problems import Refusal
from coweave_store import keys
from coweave_store.store import Store

_BEARER = HTTPBearer(scheme_name="key", description="An API key.", auto_error=False)
#: Looking the key up for every call would be a third of the cost of a status call.
_TRUST_SECONDS = 1.0


async def _store(request: Request) -> Store:
    return request.app.state.store


AppStore = Annotated[Store, Depends(_store)]


class KeyCheck:
    """A dependency that refuses a call without a valid key."""

    def __init__(self) -> None:
        self._trusted_until: dict[str, float] = {}

    async def __call__(
        self, request: Request, given: Annotated[HTTPAuthorizationCredentials | None, Depends(_BEARER)]
    ) -> None:
        if not given:
            raise _unauthorized("Send an API key in the header 'Authorization: Bearer KEY'.")
        key = given.credentials
        if self._trusted_until.get(key, 0.0) > time.monotonic():
            return
        if not await run_in_threadpool(_is_valid, request.app.state.store, key):
            raise _unauthorized("The API key is not valid.")
        self._trusted_until[key] = time.monotonic() + _TRUST_SECONDS


def _is_valid(store: Store, key: str) -> bool:
    with store.database.read() as session:
        return keys.is_valid(session, key)


def _unauthorized(detail: str) -> Refusal:
    return Refusal(401, "unauthorized", detail, headers={"WWW-Authenticate": "Bearer"})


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
