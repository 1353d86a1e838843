"""Checking bearer tokens from the operator's OpenID Connect issuer."""

import asyncio
import logging
import math
import re
import time

import httpx2
import jwt
from fastapi.concurrency import run_in_threadpool

from coweave_service.problems import Refusal, unauthorized, unavailable
from coweave_store.logs import cause_of
from coweave_store.settings import SECURE_URL, Settings

#: As OpenID Connect has it, a subject is up to 255 ASCII characters.
SUBJECT_PATTERN = r"^[ -~]{1,255}$"
_ALGORITHMS = ["RS256", "RS384", "RS512", "PS256", "PS384", "PS512", "ES256", "ES384", "ES512", "EdDSA"]
_CLOCK_LEEWAY_SECONDS = 30
#: Keys are fetched at most this often, whatever tokens come, and whether or not the issuer answers.
_PAUSE_SECONDS = 10.0
#: Keys are fetched again once they are no longer fresh. They serve through an outage until they are stale.
_FRESH_SECONDS, _STALE_SECONDS = 300.0, 3600.0

log = logging.getLogger(__name__)


class Issuer:
    def __init__(self, settings: Settings) -> None:
        self.url = settings.oidc_issuer or ""
        self._audience = settings.oidc_audience
        self._keys: dict[str | None, jwt.PyJWK] = {}
        self._tried_at = self._fetched_at = -math.inf
        self._fetching = asyncio.Lock()

    async def subject_of(self, token: str) -> str:
        try:
            key = await self._key(jwt.get_unverified_header(token).get("kid"))
            claims = jwt.decode(
                token,
                key,
                _ALGORITHMS,
                issuer=self.url,
                audience=self._audience,
                leeway=_CLOCK_LEEWAY_SECONDS,
                options={"require": ["iss", "aud", "exp", "sub"], "enforce_minimum_key_length": True},
            )
        except jwt.PyJWTError as error:
            raise _invalid(str(error)[:200]) from None
        if not re.fullmatch(SUBJECT_PATTERN, claims["sub"]):
            raise _invalid("Its subject is not up to 255 ASCII characters")
        return claims["sub"]

    async def _key(self, key_id: str | None) -> jwt.PyJWK:
        # One call waits for a routine refresh, while the others carry on with the keys that there are.
        if not self._known(key_id) or (self._age > _FRESH_SECONDS and not self._fetching.locked()):
            await self._refresh()
        if key := self._known(key_id):
            return key
        if self._tried_at > self._fetched_at:
            raise unavailable("The token's issuer does not answer, so it cannot be checked.", _PAUSE_SECONDS)
        raise _invalid("It was not signed with a key of this service's issuer")

    @property
    def _age(self) -> float:
        return time.monotonic() - self._fetched_at

    def _known(self, key_id: str | None) -> jwt.PyJWK | None:
        if key_id is None and len(self._keys) == 1:
            (key_id,) = self._keys
        return self._keys.get(key_id) if self._age < _STALE_SECONDS else None

    async def _refresh(self) -> None:
        async with self._fetching:
            if time.monotonic() - self._tried_at < _PAUSE_SECONDS:
                return
            try:
                self._keys = await run_in_threadpool(self._fetch)
                self._tried_at = self._fetched_at = time.monotonic()
            except (httpx2.HTTPError, jwt.PyJWTError, OSError, ValueError, LookupError, TypeError) as error:
                self._tried_at = time.monotonic()
                log.error("Could not fetch the keys of %s: %s", self.url, cause_of(error))

    def _fetch(self) -> dict[str | None, jwt.PyJWK]:
        # Only an issuer on this machine may use plain HTTP, and no proxy reaches that.
        with httpx2.Client(timeout=5, trust_env=self.url.startswith("https")) as http:
            discovery = f"{self.url.rstrip('/')}/.well-known/openid-configuration"
            described = http.get(discovery).raise_for_status().json()
            if described["issuer"] != self.url:
                raise OSError(f"it calls itself {described['issuer']!r}; set COWEAVE_OIDC_ISSUER to that")
            if not re.fullmatch(SECURE_URL, described["jwks_uri"]):
                raise OSError("its jwks_uri is not an https URL")
            published = jwt.PyJWKSet(http.get(described["jwks_uri"]).raise_for_status().json()["keys"])
        return {key.key_id: key for key in published.keys if key.public_key_use in ("sig", None)}


def _invalid(reason: str) -> Refusal:
    return unauthorized(f"The token is not valid. {reason.rstrip('.')}.")
