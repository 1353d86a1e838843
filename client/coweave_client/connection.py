"""Finding a service, and talking HTTP to it."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import httpx2

from coweave_client.errors import ApiError, CoweaveError, Unreachable

#: The files in which `coweave serve` leaves its address and its key, inside its data folder.
URL_FILE, KEY_FILE = "url", "api-key"
_LOOPBACK = ("127.0.0.1", "localhost", "::1")


def find_service(
    url: str | None, key: str | None, data_dir: str | os.PathLike[str] | None
) -> tuple[str, str]:
    """An address and a key. A data folder's key is only ever paired with that folder's address."""
    if not url and not data_dir:
        url = os.environ.get("COWEAVE_URL")
    folder = Path(data_dir or os.environ.get("COWEAVE_DATA_DIR") or "coweave-data")
    local_url = _read(folder / URL_FILE)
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
    return url, key.strip()


def _read(path: Path) -> str | None:
    try:
        return path.read_text().strip()
    except OSError:
        return None


class Connection:
    def __init__(self, url: str, key: str) -> None:
        self.url = url
        self.http = httpx2.Client(
            base_url=url,
            headers={"Authorization": f"Bearer {key}"},
            timeout=httpx2.Timeout(600, connect=10),
            # A proxy cannot reach this machine's own ports.
            trust_env=httpx2.URL(url).host not in _LOOPBACK,
        )

    @contextmanager
    def stream(self, method: str, path: str, **options: Any) -> Iterator[httpx2.Response]:
        try:
            with self.http.stream(method, path, **options) as response:
                if not response.is_success:
                    response.read()
                    raise _api_error(response)
                yield response
        except httpx2.TransportError as error:
            raise Unreachable(f"The service at {self.url} did not answer: {error}", "unreachable") from error

    def call(self, method: str, path: str, **options: Any) -> Any:
        """The answer's JSON, or None if it has no body."""
        with self.stream(method, path, **options) as response:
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
    return error
