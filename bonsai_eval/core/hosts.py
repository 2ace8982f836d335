"""Hosts, as `network` lists them and as commands ask for them."""

import ipaddress
import re
from collections.abc import Iterable

LOCALHOST = "localhost"
MAX_HOSTS = 100
_HOST = r"(?:\[(?P<ipv6>[0-9a-fA-F:.]+)\]|(?P<name>[^\s:/@*\[\]]{1,254}))(?::(?P<port>[0-9]{1,9}))?"
# A last label that is a number would be read as an address, as in `127.1` or `0x7f000001`.
_NAME = r"(?:(?!-)[\w-]{1,63}(?<!-)\.)*(?![0-9]+$|0x[0-9a-f]*$|-)[\w-]{1,63}(?<!-)"


def split_host(text: str) -> tuple[str, int | None]:
    """The host, in its one spelling, and the port of `HOST` or `HOST:PORT`. Raises ValueError."""
    if not (found := re.fullmatch(_HOST, text)):
        if "*" in text:
            raise ValueError("has a wildcard; list each host by its whole name")
        raise ValueError("must be HOST or HOST:PORT, with no scheme or path, and an IPv6 address in brackets")
    port = int(found["port"]) if found["port"] else None
    if port is not None and not 0 < port < 2**16:
        raise ValueError("must have a port from 1 to 65535")
    host = (found["ipv6"] or found["name"]).lower().removesuffix(".")
    if address := address_of(host):
        return LOCALHOST if str(address) in ("127.0.0.1", "::1") else str(address), port
    if not re.fullmatch(_NAME, host, re.ASCII):
        raise ValueError(
            "is not a host's name or address" + ("" if host.isascii() else "; use its xn-- form")
        )
    return host, port


def host_text(host: str, port: int | None) -> str:
    return (f"[{host}]" if ":" in host else host) + (f":{port}" if port else "")


def address_of(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return None
    return getattr(address, "ipv4_mapped", None) or address


def host_list(entries: Iterable[str]) -> list[str]:
    """The entries checked, sorted and in one spelling, so that equal lists have equal digests."""
    hosts = set()
    for entry in entries:
        try:
            host, port = split_host(entry)
        except ValueError as error:
            raise ValueError(f"`{entry[:300]}` {error}") from None
        address = address_of(host)
        if address and address.is_unspecified:
            raise ValueError(f"`{entry}` is no host; write a service on this machine as localhost:PORT")
        if not port and (host == LOCALHOST or (address and address.is_loopback)):
            raise ValueError(f"`{entry}` needs the service's port, as in localhost:5432")
        hosts.add(host_text(host, port))
    if len(hosts) > MAX_HOSTS:
        raise ValueError(f"has {len(hosts):,} hosts, over the limit of {MAX_HOSTS}")
    return sorted(hosts)
