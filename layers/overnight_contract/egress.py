"""The hosts that a sandbox may reach: `example.com`, `*.example.com`, either with an optional `:port`."""

import re
from collections.abc import Iterable
from typing import Annotated

from pydantic import AfterValidator, StringConstraints

_PATTERN = re.compile(r"(?P<host>(\*\.)?[a-z0-9_-]+(\.[a-z0-9_-]+)*)(:(?P<port>\d{1,5}))?")


def _usable(pattern: str) -> str:
    if not _PATTERN.fullmatch(pattern):
        raise ValueError(
            "must be a host with no scheme or path, such as example.com, *.example.com or example.com:8443"
        )
    return pattern


HostPattern = Annotated[
    str, StringConstraints(strip_whitespace=True, to_lower=True, max_length=260), AfterValidator(_usable)
]


def is_allowed(patterns: Iterable[str], host: str, port: int) -> bool:
    host = host.lower().removesuffix(".")
    for pattern in patterns:
        name, _, only_port = pattern.partition(":")
        named = host.endswith(name[1:]) if name.startswith("*.") else host == name
        if named and (not only_port or int(only_port) == port):
            return True
    return False


def covers(patterns: Iterable[str], pattern: str) -> bool:
    """Whether the patterns allow all that one other does. No pattern names port -1, which so stands for any."""
    host, _, port = pattern.partition(":")
    return is_allowed(patterns, host, int(port or -1))
