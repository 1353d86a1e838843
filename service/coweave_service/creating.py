"""A call that creates something: its body, and its Idempotency-Key."""

import asyncio
import hashlib
import json
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import Annotated, Any

from fastapi import Header, Request, Response
from fastapi.concurrency import run_in_threadpool
from pydantic import BaseModel
from sqlalchemy.orm import Session

from coweave_analysis.errors import InputError
from coweave_analysis.validation import Model, read_json, read_options
from coweave_service.callers import Caller
from coweave_service.problems import Refusal, tolerating_outages, unauthorized
from coweave_store import idempotency, keys
from coweave_store.models import IdempotencyKey
from coweave_store.store import Store

RepeatKey = Annotated[
    str | None,
    Header(
        alias="Idempotency-Key",
        pattern=r"^[ -~]{1,255}$",
        description=f"Makes the call safe to repeat for {idempotency.KEPT_HOURS} hours. Use a UUID.",
    ),
]
#: How long an upload may stand still, or a JSON body take. It is well below the life of a reservation.
_STALL_SECONDS = 120
_MAX_SMALL_BODY = 64 * 2**10


class Body:
    """A request's body, up to a limit, with its size and checksum so far.

    Routes read their bodies through this and declare none, because FastAPI would read a declared body
    before it has checked the key.
    """

    def __init__(self, request: Request, limit: int, way_out: str) -> None:
        self._stream, self._limit, self._way_out = request.stream(), limit, way_out
        self.announced = int(request.headers.get("content-length", 0))
        self.size = 0
        self.digest = hashlib.sha256()
        self._require_within_limit(self.announced)

    async def chunks(self) -> AsyncIterator[bytes]:
        """What has not been read yet."""
        while chunk := await self._next():
            self.size += len(chunk)
            self._require_within_limit(self.size)
            self.digest.update(chunk)
            yield chunk

    async def read(self) -> bytes:
        async with _in_time():
            return b"".join([chunk async for chunk in self.chunks()])

    async def _next(self) -> bytes:
        async with _in_time():
            return await anext(self._stream, b"")

    def _require_within_limit(self, size: int) -> None:
        if size > self._limit:
            detail = f"The body is larger than the limit of {self._limit:,} bytes. {self._way_out}"
            raise Refusal(413, "too_large", detail)


@asynccontextmanager
async def _in_time() -> AsyncIterator[None]:
    try:
        async with asyncio.timeout(_STALL_SECONDS):
            yield
    except TimeoutError:
        detail = f"The body did not arrive within {_STALL_SECONDS} s. Send it again."
        raise Refusal(408, "incomplete_body", detail, headers={"Connection": "close"}) from None


def small_body(request: Request) -> Body:
    return Body(request, _MAX_SMALL_BODY, "Send only the fields that /openapi.json lists.")


async def read_fields(body: Body, model: type[Model]) -> Model:
    content = await body.read()
    try:
        return read_options(model, read_json(content))
    except InputError as error:
        raise Refusal.of(error, in_body=True) from None


def takes(model: type[BaseModel]) -> dict[str, Any]:
    """The `openapi_extra` of a route that uses `read_fields`."""
    content = {"application/json": {"schema": model.model_json_schema()}}
    return {"requestBody": {"required": True, "content": content}}


class Creation:
    def __init__(
        self, request: Request, response: Response, body: Body, hold: idempotency.Hold | None
    ) -> None:
        self._request, self._response, self._body, self._hold = request, response, body, hold
        self._store: Store = request.app.state.store
        self.earlier: IdempotencyKey | None = None

    async def replay(self) -> str | None:
        """The id of what an earlier request with this key created. It uses up what is left of the body."""
        if not self.earlier:
            return None
        async for _ in self._body.chunks():
            pass
        if self.earlier.request_sha256 != self._fingerprint():
            detail = "This Idempotency-Key was used for a different request. Give each request its own."
            raise Refusal(422, "idempotency_key_reused", detail)
        self._response.headers["Idempotent-Replayed"] = "true"
        return self.earlier.created_id

    def commit(self, create: Callable[[Session], str]) -> str:
        """Create something, and save its id with the key in the same transaction."""
        with self._store.database.write() as session:
            # A body can take long to arrive, and a key that was revoked meanwhile must create nothing.
            if not keys.has_access(session, self._request.state.caller.id):
                raise unauthorized("The key or the membership was revoked while the call was arriving.")
            created_id = create(session)
            if self._hold:
                idempotency.settle(session, self._hold, self._fingerprint(), created_id)
        return created_id

    async def once(self, create: Callable[[Session], str]) -> str:
        """The id of what this request created, now or when it was first sent."""
        return await self.replay() or await run_in_threadpool(self.commit, create)

    def _fingerprint(self) -> str:
        # A retry may wait for a different time.
        query = sorted(pair for pair in self._request.query_params.multi_items() if pair[0] != "wait")
        parts = [self._request.url.path, query, self._body.digest.hexdigest()]
        return hashlib.sha256(json.dumps(parts).encode()).hexdigest()


@asynccontextmanager
async def creating(
    request: Request, response: Response, caller: Caller, key: str | None, body: Body
) -> AsyncIterator[Creation]:
    """Hold the caller's key, if it sent one. A request that fails frees the key for another try."""
    hold = idempotency.Hold(caller.id, key) if key else None
    creation = Creation(request, response, body, hold)
    if not hold:
        yield creation
        return

    def apply(step: Callable[[Session, idempotency.Hold], Any]) -> Any:
        with request.app.state.store.database.write() as session:
            return step(session, hold)

    creation.earlier = await run_in_threadpool(apply, idempotency.take)
    try:
        yield creation
    except Exception:
        with tolerating_outages():
            await run_in_threadpool(apply, idempotency.give_up)
        raise
