"""The rules for webhooks' addresses, as pure functions: nothing here is looked up or connected to."""

from ipaddress import ip_address, ip_network

import pytest
from pydantic import ValidationError

from coweave_store.destinations import Destination, ForbiddenDestination, check_url, is_allowed
from coweave_store.settings import Settings

HOSTS = ["LIMS.example.org", "other.example.org:8443", "[fd00::5]"]


def test_by_default_no_host_is_allowed():
    with pytest.raises(ForbiddenDestination, match="COWEAVE_WEBHOOK_HOSTS"):
        check_url("https://lims.example.org/", Settings().webhook_hosts)


@pytest.mark.parametrize(
    ("url", "parts", "authority"),
    [
        ("https://lims.example.org", ("https", "lims.example.org", 443, "/"), "lims.example.org"),
        (
            "HTTP://Lims.Example.org.:81?a=%20",
            ("http", "lims.example.org", 81, "/?a=%20"),
            "lims.example.org:81",
        ),
        (
            "https://other.example.org:8443/a",
            ("https", "other.example.org", 8443, "/a"),
            "other.example.org:8443",
        ),
        ("http://[FD00:0::5]/a@b", ("http", "fd00::5", 80, "/a@b"), "[fd00::5]"),
    ],
)
def test_a_listed_host_is_accepted(url, parts, authority):
    assert check_url(url, HOSTS) == Destination(*parts)
    assert check_url(url, HOSTS).authority == authority


@pytest.mark.parametrize(
    "url",
    [
        "https://lims.example.org.example.net/",
        "https://a.lims.example.org/",
        "https://other.example.org/",
        "https://lims.example.org@example.net/",
        "https://user:password@lims.example.org/",
        "https://example.net\\@lims.example.org/",
        "https://example.net#lims.example.org",
        "https://lims.example.org/\r\nHost: example.net",
        "https://lims.example.org/\n",
        "https://lim\u017f.example.org/",
        "https://lims.example.org:0/",
        "http://[fd00::5]./",
        "https://lims.example.org:65536/",
        "ftp://lims.example.org/",
        "lims.example.org",
        "http://[:::]/",
    ],
)
def test_anything_else_is_refused_by_name(url):
    with pytest.raises(ForbiddenDestination):
        check_url(url, HOSTS)


@pytest.mark.parametrize(
    ("address", "by_default", "in_a_listed_network"),
    [
        *((public, True, True) for public in ("93.184.215.14", "2606:2800::1", "::ffff:93.184.215.14")),
        *(
            (internal, False, True)
            for internal in ("10.1.2.3", "192.168.0.1", "100.64.0.1", "fd00::5", "fec0::1")
        ),
        *(
            (own, False, True)
            for own in ("127.0.0.1", "::1", "::ffff:127.0.0.1", "64:ff9b::a00:1", "2002:a00:1::")
        ),
        *(
            (never, False, False)
            for never in ("169.254.1.1", "::ffff:169.254.1.1", "fe80::1", "224.0.0.1", "::")
        ),
        ("0.0.0.0", False, False),
    ],
)
def test_internal_addresses_need_their_network_listed(address, by_default, in_a_listed_network):
    assert is_allowed(ip_address(address), []) == by_default
    assert (
        is_allowed(ip_address(address), [ip_network("0.0.0.0/0"), ip_network("::/0")]) == in_a_listed_network
    )
    assert is_allowed(ip_address(address), [ip_network("172.16.0.0/12")]) == by_default


@pytest.mark.parametrize("entry", ["https://lims.example.org", "*.example.org", "10.0.0.0/8", "a:99999"])
def test_a_mistyped_allowlist_is_refused_at_the_start(monkeypatch, entry):
    monkeypatch.setenv("COWEAVE_WEBHOOK_HOSTS", f"lims.example.org, {entry}")
    with pytest.raises(ValidationError, match="webhook_hosts"):
        Settings()
