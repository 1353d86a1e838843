"""Finding a service, and talking HTTP to it."""

import os
import random
import re
import time
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import httpx2

from coweave_client.errors import ApiError, CoweaveError, Unreachable

#: The files in which `coweave serve` leaves its address and its key, and the one that it keeps locked.
URL_FILE, KEY_FILE, LOCK_FILE = "url", "api-key", "serve.lock"
_LOOPBACK = ("127.0.0.1", "localhost", "::1")
RETRY_SECONDS, _FIRST_CONTACT_SECONDS = 120.0, 2.0
#: A stalled body, the rate limit, and a service or proxy that is away.
_PASSING = (408, 429, 502, 503, 504)

T = TypeVar("T")


def find_service(
    url: str | None, key: str | None, data_dir: str | os.PathLike[str] | None
) -> tuple[str, str]:
    """An address and a key. A data folder's key is only ever paired with that folder's address."""
    if not url and not data_dir:
        url = os.environ.get("COWEAVE_URL")
    folder = Path(data_dir or os.environ.get("COWEAVE_DATA_DIR") or "coweave-data")
    local_url = None if _has_stopped(folder) else _read(folder / URL_FILE)
    url = (url or local_url or "").rstrip("/")
    if not url:
        raise Unreachable(
            f"No service is running on {folder}. Run `coweave serve`, or give url= or COWEAVE_URL.",
            "unreachable",
        )
    local_key = _read(folder / KEY_FILE) if url == local_url else None
    key = key or local_key or os.environ.get("COWEAVE_API_KEY")
    if not key:
        raise CoweaveError(f"There is no API key for {url}. Give key= or COWEAVE_API_KEY.", "unauthorized")
    if not re.fullmatch(r"[!-~]+", key.strip()):
        raise CoweaveError("The API key must be one word of ASCII characters.", "unauthorized")
    return url, key.strip()


def _has_stopped(folder: Path) -> bool:
    """A killed service leaves its address behind, and whatever listens there next must not get the key."""
    try:
        with (folder / LOCK_FILE).open() as lock:
            import fcntl  # only here, because the SDK also runs on Windows

            fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError:
        return False
    return True


def _read(path: Path) -> str | None:
    try:
        return path.read_text().strip()
    except OSError:
        return None


class Connection:
    def __init__(
        self, url: str, key: str, *, project: str | None = None, retry_seconds: float = RETRY_SECONDS
    ) -> None:
        self.url = url
        self.http = httpx2.Client(
            base_url=url,
            headers={"Authorization": f"Bearer {key}", **({"Coweave-Project": project} if project else {})},
            timeout=httpx2.Timeout(600, connect=10),
            # A proxy cannot reach this machine's own ports.
            trust_env=httpx2.URL(url).host not in _LOOPBACK,
        )
        self.retry_seconds = retry_seconds
        self._reached = False

    def call(self, method: str, path: str, **options: Any) -> Any:
        """The answer's JSON, or None if it has no body."""
        return self.send(method, path, _json, **options)

    def send(
        self,
        method: str,
        path: str,
        read: Callable[[httpx2.Response], T],
        *,
        idempotency_key: str | None = None,
        retry_seconds: float | None = None,
        **options: Any,
    ) -> T | None:
        """Make a call and `read` its answer, again and again while the service is busy or away.

        A POST carries one Idempotency-Key through all its tries, so it takes effect once.
        """
        if method == "POST":
            key = {"Idempotency-Key": idempotency_key or str(uuid.uuid4())}
            options["headers"] = key | options.get("headers", {})
        patience = self.retry_seconds if retry_seconds is None else retry_seconds
        file: Any = options.get("content") if hasattr(options.get("content"), "read") else None
        failing_since, pause = None, 0.2
        while True:
            try:
                return self._try(method, path, read, options)
            except (Unreachable, ApiError) as error:
                if failing_since and method == "DELETE" and error.code == "not_found":
                    return None  # an earlier try got through
                failing_since = failing_since or time.monotonic()
                wait = max(getattr(error, "retry_after", 0), pause) * random.uniform(1, 1.3)
                # An address that has never answered is more likely wrong than restarting.
                limit = patience if self._reached else min(patience, _FIRST_CONTACT_SECONDS)
                in_time = time.monotonic() + wait - failing_since <= limit
                if not (may_pass(error) and in_time) or (file and not file.seekable()):
                    raise
            time.sleep(wait)
            pause = min(2 * pause, 5.0)
            if file:
                file.seek(0)

    def _try(
        self, method: str, path: str, read: Callable[[httpx2.Response], T], options: dict[str, Any]
    ) -> T:
        try:
            with self.http.stream(method, path, **options) as response:
                self._reached = True
                if not response.is_success:
                    response.read()
                    raise _api_error(response)
                return read(response)
        except httpx2.TransportError as error:
            self._reached |= isinstance(
                error, httpx2.ReadError | httpx2.WriteError | httpx2.RemoteProtocolError
            )
            raise Unreachable(f"The service at {self.url} did not answer: {error}", "unreachable") from error


def may_pass(error: Unreachable | ApiError) -> bool:
    """Whether the same call may succeed later."""
    return isinstance(error, Unreachable) or error.status in _PASSING or error.code == "in_flight"


def _json(response: httpx2.Response) -> Any:
    return response.json() if response.read() else None


def _api_error(response: httpx2.Response) -> ApiError:
    problem: dict[str, Any] = {
        "detail": f"HTTP {response.status_code}: {response.text[:200]}",
        "code": "http_error",
    }
    if response.headers.get("content-type", "").startswith("application/problem+json"):
        problem |= response.json()
    field = next((fault.get("field") for fault in problem.get("errors", [])), None)
    error = ApiError(problem["detail"], problem["code"], field)
    error.status, error.problem = response.status_code, problem
    if (seconds := response.headers.get("retry-after", "")).isdecimal():
        error.retry_after = int(seconds)
    return error
