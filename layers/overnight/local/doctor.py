"""Checks that this machine can run local mode."""

import shutil
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Literal

from overnight.local import machine
from overnight.local.errors import StartupError
from overnight.local.postgres import installed_postgres
from overnight_contract.protocol import Posture
from overnight_host import programs

_ENOUGH_BYTES = 2_000_000_000
_ON_FIRST_START = "not installed yet; `overnight up` will install it"


@dataclass(frozen=True)
class Finding:
    name: str
    status: Literal["ok", "warning", "failed"]
    detail: str


def examine(home: Path, free_port: int | None, progress: programs.Progress) -> Iterator[Finding]:
    def sandbox() -> str:
        machine.check_sandbox(Posture.BUBBLEWRAP, [], progress)
        return "bubblewrap makes a sandbox with no network"

    yield _try("git", machine.check_git)
    yield _try("sandbox", sandbox)
    runtime = f"Claude Code {programs.CLAUDE_CODE_VERSION}"
    yield Finding("runtime", "ok", runtime if programs.installed_claude_code() else f"{runtime}: {_ON_FIRST_START}")
    yield Finding("postgres", "ok", str(installed_postgres() or _ON_FIRST_START))
    ssh = shutil.which("ssh")
    yield Finding("ssh", "ok" if ssh else "warning", ssh or "not on PATH; install it to use ssh repositories")
    free = min(_free_bytes(folder) for folder in (home, programs.cache_folder()))
    enough = free >= _ENOUGH_BYTES
    yield Finding(
        "disk", "ok" if enough else "warning", f"{free / 1e9:.1f} GB free" + ("" if enough else "; free 2 GB")
    )
    if free_port is not None:
        yield _try("port", partial(_port, free_port))


def _port(port: int) -> str:
    with machine.listen(port):
        return f"{port} is free"


def _try(name: str, check: Callable[[], str]) -> Finding:
    try:
        return Finding(name, "ok", check())
    except StartupError as error:
        return Finding(name, "failed", str(error))


def _free_bytes(path: Path) -> int:
    return shutil.disk_usage(
        next(folder for folder in (path.absolute(), *path.absolute().parents) if folder.exists())
    ).free
