"""One try at delivering a webhook, signed as Standard Webhooks 1.0 describes."""

import asyncio
import base64
import functools
import hmac
import json
import socket
import ssl
import time
from collections.abc import Sequence
from contextlib import suppress
from ipaddress import ip_address, ip_network

import httpx2

from coweave_store.destinations import Address, Destination, ForbiddenDestination, check_url, is_allowed
from coweave_store.models import Webhook
from coweave_store.outbox import Answer
from coweave_store.settings import Settings


def send(webhook: Webhook, secrets: Sequence[str], settings: Settings) -> Answer:
    """What goes wrong is told to the job's owner, so it names no address and quotes no answer."""
    try:
        destination = check_url(webhook.url, settings.webhook_hosts)
        addresses = checked_addresses(destination, settings)
        body = json.dumps(webhook.payload, separators=(",", ":")).encode()
        headers = signed_headers(webhook.id, body, secrets)
        return asyncio.run(_post(destination, addresses, headers, body, settings.webhook_timeout_seconds))
    except ForbiddenDestination as error:
        reason = str(error)
    except (socket.gaierror, UnicodeError):
        reason = "The host's name could not be resolved."
    except (TimeoutError, httpx2.TimeoutException):
        reason = f"The receiver did not answer within {settings.webhook_timeout_seconds:g} s."
    except (httpx2.HTTPError, OSError) as error:
        untrusted = "CERTIFICATE_VERIFY_FAILED" in str(error)
        reason = "The receiver's certificate is not trusted." if untrusted else "The connection failed."
    return Answer("pending", error=reason)


def signed_headers(message_id: str, body: bytes, secrets: Sequence[str]) -> dict[str, str]:
    timestamp = str(int(time.time()))
    signed = b".".join([message_id.encode(), timestamp.encode(), body])
    digests = (hmac.digest(base64.b64decode(s.removeprefix("whsec_")), signed, "sha256") for s in secrets)
    return {
        "content-type": "application/json",
        "user-agent": "Coweave",
        "webhook-id": message_id,
        "webhook-timestamp": timestamp,
        "webhook-signature": " ".join(f"v1,{base64.b64encode(digest).decode()}" for digest in digests),
    }


def checked_addresses(destination: Destination, settings: Settings) -> list[Address]:
    """Where a listed host is now. One forbidden address refuses them all."""
    addresses = [destination.address] if destination.address else resolve(destination.host)
    # An address on the allowlist needs no network beside it.
    networks = [ip_network(destination.address)] if destination.address else settings.webhook_networks
    if not all(is_allowed(address, networks) for address in addresses):
        raise ForbiddenDestination(
            "The host is at an address that webhooks may not go to. If it is internal, ask the operator to "
            "add its network to COWEAVE_WEBHOOK_NETWORKS."
        )
    return addresses


def resolve(host: str) -> list[Address]:
    found = socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)
    return list(dict.fromkeys(ip_address(entry[4][0]) for entry in found))


async def _post(
    destination: Destination,
    addresses: Sequence[Address],
    headers: dict[str, str],
    body: bytes,
    seconds: float,
) -> Answer:
    timeout = httpx2.Timeout(None, connect=seconds / len(addresses))
    # One deadline for it all: a receiver that drips its answer would outlast any timeout on single reads.
    async with (
        asyncio.timeout(seconds),
        httpx2.AsyncClient(
            verify=_trust(), trust_env=False, follow_redirects=False, timeout=timeout
        ) as client,
    ):

        async def post_to(address: Address) -> Answer:
            origin = httpx2.URL(scheme=destination.scheme, host=str(address), port=destination.port)
            async with client.stream(
                "POST",
                origin.copy_with(raw_path=destination.target.encode()),
                content=body,
                headers=headers | {"host": destination.authority},
                extensions={"sni_hostname": destination.host},
            ) as response:
                return _answer(response)  # the body is never read

        for address in addresses[:-1]:
            with suppress(httpx2.ConnectError, httpx2.ConnectTimeout):
                return await post_to(address)
        return await post_to(addresses[-1])


def _answer(response: httpx2.Response) -> Answer:
    code = response.status_code
    if response.is_success:
        return Answer("delivered", code)
    if code == 410:
        return Answer("failed", code, "The receiver answered 410 Gone, which ends the tries.")
    asked = response.headers.get("retry-after", "")
    note = " Redirects are not followed." if response.is_redirect else ""
    pause = float(asked) if asked.isascii() and asked.isdigit() else 0
    return Answer("pending", code, f"The receiver answered {code}.{note}", pause)


@functools.cache
def _trust() -> ssl.SSLContext:
    """The system's certificates, or those of SSL_CERT_FILE."""
    return ssl.create_default_context()
