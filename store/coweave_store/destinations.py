"""Where a webhook may go. Nothing here looks a name up or connects."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address, ip_network

Address = IPv4Address | IPv6Address
Network = IPv4Network | IPv6Network

# Stricter than any URL parser, so that no two of them can disagree about the host.
_HOST = r"(?P<host>[a-z0-9_](?:[a-z0-9_.-]*[a-z0-9])?|\[[0-9a-f:.]+\](?!\.))\.?(?::(?P<port>[0-9]{1,5}))?"
_URL = rf"(?P<scheme>https?)://{_HOST}(?P<target>[/?][a-z0-9._~:/?@!$&'()*+,;=%\[\]-]*)?"
_FLAGS = re.ASCII | re.IGNORECASE
#: IPv6 ranges that count as global, yet lead to an IPv4 or site-local address: NAT64, 6to4, site-local.
_DETOURS = [ip_network(text) for text in ("64:ff9b::/96", "2002::/16", "fec0::/10")]


class ForbiddenDestination(ValueError):
    """The message says why, and is fit to show to whoever gave the URL."""


@dataclass(frozen=True)
class Destination:
    scheme: str
    #: A name in lower case, or an address without brackets.
    host: str
    port: int
    #: The path and the query.
    target: str

    @property
    def address(self) -> Address | None:
        """The host, if it is an address."""
        with suppress(ValueError):
            return ip_address(self.host)
        return None

    @property
    def authority(self) -> str:
        """As in a Host header."""
        host = f"[{self.host}]" if ":" in self.host else self.host
        return host if self.port == _default_port(self.scheme) else f"{host}:{self.port}"


def parse_host(entry: str) -> tuple[str, int | None]:
    """An entry of the allowlist: a host, and the one port that it allows, if it names one."""
    if not (match := re.fullmatch(_HOST, entry, _FLAGS)):
        raise ValueError(f"{entry!r} is not a host or host:port, such as lims.example.org:8443 or [fd00::5]")
    return _host_and_port(match)


def check_url(url: str, allowed_hosts: Sequence[str]) -> Destination:
    """Where `url` leads, if its host is on the operator's allowlist. Raises `ForbiddenDestination`."""
    if not allowed_hosts:
        raise ForbiddenDestination(
            "This service sends no webhooks. Leave webhook_url out, or ask the operator to add the "
            "receiver's host to COWEAVE_WEBHOOK_HOSTS."
        )
    destination = _parse_url(url)
    if not {(destination.host, None), (destination.host, destination.port)} & set(
        map(parse_host, allowed_hosts)
    ):
        raise ForbiddenDestination(
            f"Webhooks may not go to {destination.authority[:200]!r}. Ask the operator to add it to "
            "COWEAVE_WEBHOOK_HOSTS."
        )
    return destination


def is_allowed(address: Address, networks: Sequence[Network]) -> bool:
    """Whether a listed host may be at `address`: a public one, or an internal one in `networks`."""
    if isinstance(address, IPv6Address) and address.ipv4_mapped:
        address = address.ipv4_mapped
    if address.is_link_local or address.is_multicast or address.is_unspecified:
        return False
    public = address.is_global and not address.is_reserved and not any(address in net for net in _DETOURS)
    return public or any(address in network for network in networks)


def _parse_url(url: str) -> Destination:
    with suppress(ValueError):
        if match := re.fullmatch(_URL, url, _FLAGS):
            scheme, (host, port), target = match["scheme"].lower(), _host_and_port(match), match["target"]
            target = target if target and target.startswith("/") else f"/{target or ''}"
            return Destination(scheme, host, port or _default_port(scheme), target)
    raise ForbiddenDestination(
        "webhook_url must look like https://lims.example.org/path?query: http or https, no user name or "
        "#fragment, and other characters than those of a URL percent-encoded."
    )


def _host_and_port(match: re.Match[str]) -> tuple[str, int | None]:
    host, port = match["host"].lower(), int(match["port"]) if match["port"] else None
    if port is not None and not 0 < port < 2**16:
        raise ValueError(f"{port} is not a port")
    return str(IPv6Address(host[1:-1])) if host.startswith("[") else host, port


def _default_port(scheme: str) -> int:
    return 443 if scheme == "https" else 80
