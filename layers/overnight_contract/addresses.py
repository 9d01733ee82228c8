"""A tenant's URL must not lead into the deployment's own network, unless a platform admin has allowed its host."""

import ipaddress
import socket
from collections.abc import Sequence
from contextlib import suppress

from overnight_contract.egress import is_allowed

EVERY_HOST = "*"
_NAT64 = ipaddress.ip_network("64:ff9b::/96")


class PrivateAddress(Exception):
    def __init__(self, host: str) -> None:
        super().__init__(
            f"{host} is, or leads to, a private or link-local address."
            " A platform admin can allow it: `overnight platform update --private-host HOST`."
        )


def is_public(address: str) -> bool:
    ip = ipaddress.ip_address(address)
    if isinstance(ip, ipaddress.IPv6Address):
        translated = ipaddress.IPv4Address(int(ip) & 0xFFFFFFFF) if ip in _NAT64 else None
        ip = ip.ipv4_mapped or ip.sixtofour or translated or ip
    return ip.is_global and not ip.is_multicast


def is_excepted(private_hosts: Sequence[str], host: str, port: int) -> bool:
    return EVERY_HOST in private_hosts or is_allowed(private_hosts, host, port)


def is_plainly_private(host: str) -> bool:
    """What can be told with no lookup. inet_aton knows the odd spellings, such as 0x7f.1, that resolvers accept."""
    with suppress(OSError, ValueError):
        host = socket.inet_ntoa(socket.inet_aton(host))
    with suppress(ValueError):
        return not is_public(host)
    return f".{host.lower().removesuffix('.')}".endswith(".localhost")


def _look_up(host: str) -> list[str]:
    return [str(entry[4][0]) for entry in socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)]


def vetted_address(private_hosts: Sequence[str], host: str, port: int) -> str | None:
    """The address to connect to, so that the name can't lead elsewhere afterwards; None if the host is excepted.

    Raises PrivateAddress, or OSError if the name is not found.
    """
    if is_excepted(private_hosts, host, port):
        return None
    if is_plainly_private(host) or not all(map(is_public, addresses := _look_up(host))):
        raise PrivateAddress(host)
    return min(addresses, key=lambda address: ":" in address)  # IPv4 first: a VPC often has nothing else
