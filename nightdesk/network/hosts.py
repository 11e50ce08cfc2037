"""Hosts and ports in web addresses, and which names in a Host header a server on this machine answers to."""

import re
import socket
from contextlib import suppress
from functools import lru_cache
from ipaddress import ip_address
from urllib.parse import urlsplit

DEFAULT_PORTS = {"http": 80, "https": 443}


def host_of(address: str) -> str | None:
    """The host of a URL or of `host:port`, as a browser spells it."""
    try:
        host = (urlsplit(address if "://" in address else f"//{address}").hostname or "").encode("idna").decode()
    except ValueError:
        return None
    return host.removesuffix(".") if re.fullmatch(r"[\w:-]+(\.[\w:-]+)*\.?", host) else None


def is_loopback_url(url: str) -> bool:
    """Whether `url` addresses this machine, and so must not go through the proxy in HTTP_PROXY or ALL_PROXY."""
    host = host_of(url) or ""
    with suppress(OSError):
        host = socket.inet_ntoa(socket.inet_aton(host))  # expands short forms such as 127.1
    try:
        address = ip_address(host)
    except ValueError:
        return host in ("localhost", "localhost.localdomain", "ip6-localhost") or host.endswith(".localhost")
    return address.is_loopback or address.is_unspecified


@lru_cache(maxsize=64)
def answers_to(header: str, hosts: frozenset[str]) -> bool:
    """DNS rebinding needs a name that its owner can repoint, so an IP address is always safe."""
    host = host_of(header) or ""
    try:
        ip_address(host)
    except ValueError:
        return host in hosts or host == "localhost" or host.endswith(".localhost")
    return True
