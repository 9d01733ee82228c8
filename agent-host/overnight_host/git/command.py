"""Runs git with none of the machine's configuration, credentials or hooks."""

import asyncio
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from overnight_host.children import Launch, spawn

AUTHOR_NAME = "Overnight"
AUTHOR_EMAIL = "overnight@overnight.invalid"

# How this machine reaches the network and whom it trusts there. None of these is a credential for a repository.
INHERITED_VARIABLES = (
    "PATH",
    "GIT_SSL_CAINFO",
    "SSL_CERT_FILE",
    "SSL_CERT_DIR",
    "https_proxy",
    "HTTPS_PROXY",
    "http_proxy",
    "no_proxy",
    "NO_PROXY",
)
_SHA256_LENGTH = 64
_CONFIG = (
    "core.hooksPath=/dev/null",
    "gc.auto=0",
    "maintenance.auto=false",
    "http.lowSpeedLimit=1",
    "http.lowSpeedTime=120",
)


@dataclass(frozen=True)
class Finished:
    code: int
    stdout: bytes
    stderr: str

    @property
    def text(self) -> str:
        return os.fsdecode(self.stdout).removesuffix("\n")

    @property
    def names(self) -> list[str]:
        """For output that ends each name with NUL. File names need not be UTF-8, and these encode back as they were."""
        return [os.fsdecode(name) for name in self.stdout.split(b"\0")[:-1]]


class GitError(Exception):
    pass


def object_format(commit: str) -> str:
    """The option that makes a repository which can hold this commit."""
    return "--object-format=" + ("sha256" if len(commit) == _SHA256_LENGTH else "sha1")


async def git(
    folder: Path,
    *args: str | Path,
    env: Mapping[str, str] | None = None,
    stdin: bytes = b"",
    check: bool = True,
    patience_s: float = 0,
) -> Finished:
    environment = {
        **{name: os.environ[name] for name in INHERITED_VARIABLES if name in os.environ},
        "HOME": os.devnull,
        "LC_ALL": "C",
        "GIT_CONFIG_NOSYSTEM": "1",
        "GIT_CONFIG_GLOBAL": os.devnull,
        "GIT_ATTR_NOSYSTEM": "1",
        "GIT_TERMINAL_PROMPT": "0",
        "GIT_ALLOW_PROTOCOL": "file:http:https:ssh",
        "GIT_LITERAL_PATHSPECS": "1",
        # The steward's folder may be inside someone's checkout.
        "GIT_CEILING_DIRECTORIES": str(folder.parent),
        "GIT_AUTHOR_NAME": AUTHOR_NAME,
        "GIT_AUTHOR_EMAIL": AUTHOR_EMAIL,
        "GIT_COMMITTER_NAME": AUTHOR_NAME,
        "GIT_COMMITTER_EMAIL": AUTHOR_EMAIL,
        **(env or {}),
    }
    argv = ["git", *(part for setting in _CONFIG for part in ("-c", setting)), *args]
    async with spawn(Launch(argv, environment, folder), stdin=stdin, patience_s=patience_s) as child:
        stdout, stderr, code = await asyncio.gather(child.stdout.read(), child.stderr.read(), child.wait())
    finished = Finished(code, stdout, stderr.decode(errors="replace").strip())
    if check and code:
        raise GitError(f"git {args[0]} failed: {finished.stderr}")
    return finished
